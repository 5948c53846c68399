// SPDX-License-Identifier: BSD-2-Clause
/* The life of an RDM endpoint: opening, binding, enabling, and a close that loses nothing. */
#include "rdm/endpoint.h"

#include <inttypes.h>
#include <poll.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <sys/random.h>

#include "cache/cache.h"
#include "clock.h"
#include "core/unsupported.h"
#include "log.h"
#include "rdm/completion.h"
#include "rdm/rdm.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"
#include "settings.h"
#include "verbs/status.h"

enum {
	LARGEST_QUEUE = 32767,
	SMALLEST_QUEUE = 1023,
	/* 2 MiB: Open MPI opens two endpoints, and an ordinary user may lock 8 MiB. */
	SHARED_BUFFERS = 255,
	FEWEST_SHARED_BUFFERS = 3,
	/* Without a shared queue each link has twice as many buffers as this. */
	PRIVATE_WINDOW = 7,
	DEFAULT_MIN_MULTI_RECV = 64,

};

int ibx_rdm_check_call(const struct ibx_rdm *ep, uint64_t direction)
{
	if (unlikely(!ep->base.enabled))
		return ibx_fail(FI_EOPBADSTATE, EP_DATA, "the endpoint is not enabled yet");
	if (unlikely(ep->poller.watch.broken))
		return ibx_fail(FI_EIO, EP_DATA, "the endpoint's device or queues have failed");
	if (unlikely(!(ep->base.caps & direction)))
		return ibx_fail(FI_EOPNOTSUPP, EP_DATA,
				"the endpoint's caps rule out this direction");
	return 0;
}

/* iWARP drops a connection that finds no buffer, so there each link needs its own. */
static int open_inbox(struct ibx_rdm *ep)
{
	struct ibx_domain *domain = ep->base.domain;
	const struct ibv_device_attr *limits = &domain->device->attr;
	uint32_t count = ibx_min(SHARED_BUFFERS, limits->max_srq_wr);
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = count, .max_sge = 1 } };
	int ret;

	ep->window = PRIVATE_WINDOW;
	if (!limits->max_srq || domain->device->iwarp || count < FEWEST_SHARED_BUFFERS)
		return 0;
	/* With little locked memory the endpoint is slower, and still works. */
	while ((ret = ibx_slab_create(&ep->inbox, domain, count, IBV_ACCESS_LOCAL_WRITE)))
		if ((count /= 2) < FEWEST_SHARED_BUFFERS)
			return ret;
	ep->srq = ibv_create_srq(domain->pd, &attr);
	if (!ep->srq)
		return ibx_errno("ibv_create_srq");
	ep->poller.watch.srq = ep->srq;
	ep->window = (count + 1) / 2;
	ep->sender.credits -= count;
	ep->spent = &ep->inbox->buffers->request;
	return 0;
}

static void close_queues(struct ibx_rdm *ep)
{
	ep->poller.watch.srq = NULL;
	if (ep->srq)
		ibx_result("ibv_destroy_srq", ibv_destroy_srq(ep->srq));
	ibx_slab_destroy(ep->inbox);
	ep->srq = NULL;
	ep->inbox = NULL;
	ep->spent = NULL;
	ibx_pool_close(&ep->pool);
	ibx_sender_release(&ep->sender);

	ibx_poller_close(&ep->poller);
}

/* On a NIC its entries are 64 bytes of locked memory each. It takes about a sixteenth of that. */
static size_t completion_queue_size(void)
{
	size_t size = ibx_round_up_pow2(ibx_min(ibx_lockable_size() / 1024, LARGEST_QUEUE)) - 1;

	return ibx_max(size, SMALLEST_QUEUE);
}

static int enable(struct ibx_rdm *ep)
{
	struct ibx_domain *domain = ep->base.domain;
	int size = ibx_min(completion_queue_size(), domain->device->attr.max_cqe), ret;

	if (ep->base.enabled)
		return 0;
	if (!ep->av)
		return ibx_fail(FI_ENOAV, EP_CTRL, "an RDM endpoint needs a bound address vector");
	if ((ret = ibx_endpoint_check_queues(&ep->base)) ||
	    (ret = ibx_poller_open(&ep->poller, domain->device, size)))
		return ret;
	ibx_rdm_init_source(ep);
	/* One entry is kept for the marker of the link that is being ended. */
	ibx_sender_init(&ep->sender, &ep->poller, size - 1, ibx_endpoint_owed(&ep->base),
			ibx_domain_sink(domain));
	if ((ret = ibx_pool_open(&ep->pool, domain)) || (ret = open_inbox(ep)) ||

	    (ret = ibx_endpoint_attach(&ep->base, &ep->source, FI_TRANSMIT | FI_RECV))) {
		close_queues(ep);
		return ret;
	}
	/* Last, since it cannot be undone. */
	ret = ibx_rdm_listen(ep);
	if (ret) {
		ibx_endpoint_detach(&ep->base, &ep->source, FI_TRANSMIT | FI_RECV);
		close_queues(ep);
		return ret;
	}
	ibx_rdm_replenish(ep);
	ep->base.enabled = true;
	return 0;
}

static struct ibx_link *link_of(struct ibx_hash_node *node)
{
	return (struct ibx_link *)node;
}

/* The peers' operations wait for our answers; the rest of the replies were for our own receives. */
static void keep_answers(struct ibx_hash_node *node, void *unused)
{
	struct ibx_link *link = link_of(node);

	link->plain = IBX_NOTHING_PLAIN;
	IBX_LIST_FOREACH(at, &link->replies) {
		struct ibx_op *op = ibx_container(at, struct ibx_op, queued);

		if (op->header.type != IBX_PACKET_DONE && op->header.type != IBX_PACKET_RESULT) {
			ibx_list_remove(at);
			ibx_op_release(op, FI_ECANCELED, 0);
		}
	}
}

static void drop_requests(struct ibx_hash_node *node, void *unused)
{
	ibx_peer_fail_requests(ibx_container(node, struct ibx_peer, by_address), FI_ECANCELED);
}

/* Counts the links on which something has yet to arrive. The last packet says that we leave. */
static void leave(struct ibx_hash_node *node, void *unfinished)
{
	struct ibx_link *link = link_of(node);

	if (link->state != IBX_LINK_READY || link->sq.stopped)
		return;
	ibx_link_pump(link);
	if (link->left)
		ibx_sq_service(&link->sq);
	else if (ibx_list_is_empty(&link->replies))
		link->left = !ibx_link_send_uncounted(link, IBX_PACKET_LEAVE);
	if (ibx_sq_has_quiet_tail(&link->sq))
		ibx_sq_probe(&link->sq);
	*(size_t *)unfinished += !link->left || ibx_sq_used(&link->sq);
}

static void flush(struct ibx_rdm *ep)
{
	int64_t deadline = ibx_deadline(ibx_settings.peer_timeout);
	struct pollfd events[IBX_SOURCE_FDS];

	for (int i = 0; i < ep->source.fd_count; i++)
		events[i] = (struct pollfd){ .fd = ep->source.fds[i], .events = POLLIN };
	ibx_hash_visit(&ep->known_peers, drop_requests, NULL);
	ibx_hash_visit(&ep->links, keep_answers, NULL);
	for (;;) {
		bool may_sleep = !ep->source.arm(&ep->source);
		int64_t left = deadline - ibx_now();
		size_t unfinished = 0;

		ibx_hash_visit(&ep->links, leave, &unfinished);
		if (!unfinished)
			return;
		if (left <= 0) {
			ibx_warn(EP_CTRL, "closing with data that %zu peers have not taken",
				 unfinished);
			return;
		}
		/* Other endpoints of the domain may be the peers, driven by other threads. */
		ibx_unlock(ep->base.lock);
		poll(events, ep->source.fd_count, may_sleep ? left : 0);
		ibx_lock(ep->base.lock);
	}
}

static void end_link(struct ibx_hash_node *node, void *unused)
{
	ibx_link_end(link_of(node), FI_ECANCELED);
}

static void disable(struct ibx_rdm *ep)
{
	ep->closing = true;
	ibx_endpoint_detach(&ep->base, &ep->source, FI_TRANSMIT | FI_RECV);
	ibx_connection_close(&ep->listener);
	flush(ep);
	ibx_hash_visit(&ep->links, end_link, NULL);
	ibx_receives_free(ep);
	ibx_ops_free(ep);
	close_queues(ep);
	ibx_info(EP_CTRL,
		 "RDM endpoint closed: %" PRIu64 " packets sent, %" PRIu64 " received, %" PRIu64
		 " RMA requests",
		 ep->packets_sent, ep->packets_received, ep->rma_requests);
}

static int endpoint_close(struct fid *fid)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	ibx_lock(ep->base.lock);
	if (ep->base.enabled)
		disable(ep);
	ibx_unlock(ep->base.lock);
	if (ep->av)
		ibx_av_unwatch(ep->av, &ep->view);
	ibx_connection_close(&ep->listener);
	ibx_channel_close(&ep->channel);
	ibx_peers_free(ep);
	ibx_matcher_close(&ep->tagged);
	ibx_matcher_close(&ep->untagged);
	ibx_hash_close(&ep->claims);
	ibx_hash_close(&ep->offers);
	ibx_hash_close(&ep->links);
	ibx_hash_close(&ep->stamps);
	ibx_hash_close(&ep->known_peers);
	ibx_endpoint_release(&ep->base);
	free(ep);
	return 0;
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (!ep->base.enabled && other && other->fclass == FI_CLASS_AV)
		return ibx_av_bind(&ep->av, ep->base.domain, other, &ep->view);
	return ibx_endpoint_bind(fid, other, flags);
}

static int endpoint_control(struct fid *fid, int command, void *arg)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	int ret;

	ibx_lock(ep->base.lock);
	ret = command == FI_ENABLE ? enable(ep) : ibx_endpoint_control(&ep->base, command, arg);
	if (ret == -FI_ENOMEM && command == FI_ENABLE && ibx_cache_yield())
		ret = enable(ep);
	ibx_rdm_derive_send_forms(ep);
	ibx_rdm_derive_receive_flags(ep);
	ibx_unlock(ep->base.lock);
	return ret;
}

/* An operation that is matched or under way is not found, and ends as it would have. */
static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (!context)
		return ibx_fail(FI_EINVAL, EP_DATA, "fi_cancel needs an operation's context");
	ibx_lock(ep->base.lock);
	if (!ibx_receive_cancel(ep, context))
		ibx_request_cancel(ep, context);
	ibx_unlock(ep->base.lock);
	return 0;
}

static int endpoint_getopt(struct fid *fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	return ibx_give_option(((struct ibx_rdm *)fid)->min_multi_recv, value, size);
}

static int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t size)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(size_t))
		return ibx_fail(FI_EINVAL, EP_CTRL, "FI_OPT_MIN_MULTI_RECV is a size_t");
	ibx_lock(ep->base.lock);
	ep->min_multi_recv = *(const size_t *)value;
	ibx_unlock(ep->base.lock);
	return 0;
}

static int cm_setname(struct fid *fid, void *name, size_t size)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	union ibx_address address;
	int ret;

	if (ep->base.enabled)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL,
				"the endpoint's address is already in use");
	ret = ibx_endpoint_source(ep->base.domain, name, size, &address);
	if (ret || (ep->listener.id && !ibx_av_compare(&address, &ep->name)))
		return ret;
	return ibx_rdm_bind(ep, &address);
}

static int cm_getname(struct fid *fid, void *name, size_t *size)
{
	return ibx_address_get(&((struct ibx_rdm *)fid)->name, name, size);
}

static struct fi_ops fid_ops = IBX_FID_OPS(endpoint_close, endpoint_bind, endpoint_control);
static struct fi_ops_ep ep_ops = IBX_EP_OPS(endpoint_cancel, endpoint_getopt, endpoint_setopt);

static struct fi_ops_cm cm_ops = {
	.size = sizeof(cm_ops),
	.setname = cm_setname,
	.getname = cm_getname,
	.getpeer = IBX_ENOSYS,
	.connect = IBX_ENOSYS,
	.listen = IBX_ENOSYS,
	.accept = IBX_ENOSYS,
	.reject = IBX_ENOSYS,
	.shutdown = IBX_ENOSYS,
	.join = IBX_ENOSYS,
};

static int open_parts(struct ibx_rdm *ep, const struct fi_info *info)
{
	int ret;

	if (getentropy(&ep->incarnation, sizeof(ep->incarnation)))
		return ibx_errno("getentropy");
	if ((ret = ibx_matcher_open(&ep->tagged)) || (ret = ibx_matcher_open(&ep->untagged)) ||
	    (ret = ibx_hash_open(&ep->claims, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->offers, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->links, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->stamps, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->known_peers, IBX_HASH_SMALL)) ||
	    (ret = ibx_channel_open(&ep->channel)))
		return ret;
	return cm_setname(&ep->base.fid.fid, info->src_addr, info->src_addrlen);
}

int ibx_rdm_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		 void *context)
{
	struct ibx_rdm *ep = calloc(1, sizeof(*ep));
	int ret;

	if (!ep)
		return -FI_ENOMEM;
	ret = ibx_endpoint_init(&ep->base, (struct ibx_domain *)domain, info, &fid_ops, context);
	if (ret) {
		free(ep);
		return ret;
	}
	ep->base.fid.ops = &ep_ops;
	ep->base.fid.cm = &cm_ops;
	ibx_rdm_set_send_ops(&ep->base);
	ibx_rdm_set_receive_ops(&ep->base);
	ibx_rdm_set_rma_ops(&ep->base);
	ibx_rdm_set_atomic_ops(&ep->base);
	ep->any_source = ep->base.caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;

	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	ibx_list_init(&ep->starved);
	ibx_list_init(&ep->held);
	ibx_list_init(&ep->dialling_later);
	ibx_list_init(&ep->lost);
	ret = open_parts(ep, info);
	if (ret) {
		endpoint_close(&ep->base.fid.fid);
		return ret;
	}
	*opened = &ep->base.fid;
	return 0;
}
