// SPDX-License-Identifier: BSD-2-Clause
/* The life of an RDM endpoint: opening, binding, enabling and closing. */
#include "rdm/endpoint.h"

#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <sys/random.h>

#include "cache/cache.h"
#include "cache/memlock.h"
#include "core/extensions.h"
#include "log.h"
#include "rdm/completion.h"
#include "rdm/rdm.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"
#include "unsupported.h"
#include "verbs/reaper.h"
#include "verbs/status.h"

enum {
	LARGEST_QUEUE = 32767,
	SMALLEST_QUEUE = 511,
	/* On a NIC, in locked memory. */
	QUEUE_ENTRY_SIZE = 64,
	/* 2 MiB. */
	SHARED_BUFFERS = 255,
	/* For a context that only transmits, and so gets only answers. */
	ANSWER_BUFFERS = 31,
	FEWEST_SHARED_BUFFERS = 3,
	/* Without a shared queue each link has twice as many buffers as this. */
	PRIVATE_WINDOW = 7,
	DEFAULT_MIN_MULTI_RECV = 64,
};

int ibx_rdm_check_call(const struct ibx_rdm *ep, uint64_t direction)
{
	if (unlikely(ep->dormant & direction))
		return ibx_fail(FI_EOPBADSTATE, EP_DATA, "the endpoint is not enabled yet");
	if (unlikely(ep->poller.health.broken))
		return ibx_fail(FI_EIO, EP_DATA, "the endpoint's device or queues have failed");
	if (unlikely(!(ep->base.caps & direction)))
		return ibx_fail(FI_EOPNOTSUPP, EP_DATA,
				"the endpoint's caps rule out this direction");
	return 0;
}

/* iWARP drops a connection that finds no buffer, so there each link needs its own. */
static bool has_shared_queue(const struct ibx_device *device)
{
	return device->attr.max_srq && !device->iwarp &&
	       device->attr.max_srq_wr >= FEWEST_SHARED_BUFFERS;
}

/* One less than a power of two, which drivers round up to. */
static size_t count_within(size_t affordable, size_t fewest, size_t most)
{
	return ibx_max(ibx_round_up_pow2(ibx_min(affordable, most) + 2) / 2 - 1, fewest);
}

static int open_inbox(struct ibx_rdm *ep, size_t share)
{
	struct ibx_domain *domain = ep->base.domain;
	uint32_t count = count_within(share / IBX_RDM_EAGER_SIZE, FEWEST_SHARED_BUFFERS,
				      ibx_min(ibx_rdm_listens(ep) ? SHARED_BUFFERS : ANSWER_BUFFERS,
					      domain->device->attr.max_srq_wr));
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = count, .max_sge = 1 } };
	int ret;

	ep->window = PRIVATE_WINDOW;
	if (!has_shared_queue(domain->device))
		return 0;
	/* With little locked memory the endpoint is slower, and still works. */
	while ((ret = ibx_slab_create(&ep->inbox, &ep->base, count)))
		if ((count /= 2) < FEWEST_SHARED_BUFFERS)
			return ret;
	ep->srq = ibv_create_srq(ep->queues.pd, &attr);
	if (!ep->srq)
		return ibx_errno("ibv_create_srq");
	ep->poller.health.srq = ep->srq;
	ep->window = ((ibx_rdm_listens(ep) ? count : SHARED_BUFFERS) + 1) / 2;
	ep->group.free_cqes -= count;
	ep->spent = &ep->inbox->buffers->request;
	return 0;
}

static void close_queues(struct ibx_rdm *ep)
{
	ep->poller.health.srq = NULL;
	if (ep->srq)
		ibx_destroy(IBX_OBJECT_SRQ, ep->srq);
	ibx_slab_destroy(ep->inbox);
	ep->srq = NULL;
	ep->inbox = NULL;
	ep->spent = NULL;
	ibx_pool_close(&ep->pool);
	ibx_sq_group_release(&ep->group);
	ibx_target_remove(ep->base.domain, &ep->target);
	ibx_poller_close(&ep->poller);
}

/* Links with buffers of their own each keep entries, so there the size limits the peers. */
static size_t completion_queue_size(const struct ibx_device *device, size_t share)
{
	size_t room = has_shared_queue(device) ? share / 2 : ibx_lockable_size() / 16;

	return ibx_min(count_within(room / QUEUE_ENTRY_SIZE, SMALLEST_QUEUE, LARGEST_QUEUE),
		       device->attr.max_cqe);
}

static int open_queues(struct ibx_rdm *ep)
{
	struct ibx_domain *domain = ep->base.domain;
	size_t share = ibx_memlock_share();
	int size = completion_queue_size(domain->device, share), ret;
	struct ibx_poller_options options = domain->poller_options;

	options.serialized |= !!ep->scalable;
	ret = ibx_poller_open(&ep->poller, domain->device, size, options);
	if (ret)
		return ret;
	ibx_rdm_init_engine(ep);
	/* One entry is kept for the marker of the link that is being ended. */
	ibx_sq_group_init(&ep->group, &ep->poller, size - 1, ibx_endpoint_owed(&ep->base),
			  ibx_domain_sink(domain), domain->device);
	if ((ret = ibx_pool_open(&ep->pool, &ep->base)) || (ret = open_inbox(ep, share)) ||
	    (ep->base.caps & domain->caps & FI_RMA_EVENT &&
	     (ret = ibx_target_add(domain, &ep->target, &ep->engine))))
		close_queues(ep);
	return ret;
}

static int start(struct ibx_rdm *ep, uint64_t directions)
{
	int ret = open_queues(ep);

	if (ret)
		return ret;
	ret = ibx_endpoint_attach(&ep->base, &ep->engine, directions);
	if (ret)
		goto close_queues;
	/* Listening comes last, since it cannot be undone. */
	if ((ret = ibx_rdm_join_shared(ep)) || (ret = ibx_rdm_listen(ep)))
		goto detach;
	ibx_rdm_replenish(ep);
	ep->base.enabled = true;
	return 0;

detach:
	ibx_rdm_leave_shared(ep);
	ibx_endpoint_detach(&ep->base, &ep->engine, directions);
close_queues:
	close_queues(ep);
	return ret;
}

static int enable(struct ibx_rdm *ep, uint64_t directions)
{
	int ret;

	if (!(ep->dormant & directions))
		return 0;
	if (!ep->av)
		return ibx_fail(FI_ENOAV, EP_CTRL, "an RDM endpoint needs a bound address vector");
	if ((ret = ibx_endpoint_check_queues(&ep->base, directions)) ||
	    (ret = ep->base.enabled ? ibx_endpoint_attach(&ep->base, &ep->engine, directions) :
				      start(ep, directions)))
		return ret;
	ep->group.owed = ibx_endpoint_owed(&ep->base);
	ep->dormant &= ~ibx_rdm_calls_in(directions);
	ibx_peers_reopen(ep);
	return 0;
}

int ibx_rdm_control(struct ibx_rdm *ep, uint64_t directions, int command, void *arg)
{
	int ret;

	ibx_lock(ep->base.lock);
	ret = command == FI_ENABLE ? enable(ep, directions) :
				     ibx_endpoint_control(&ep->base, command, arg);
	if (ret == -FI_ENOMEM && command == FI_ENABLE && ibx_cache_yield())
		ret = enable(ep, directions);
	ibx_rdm_derive_send_forms(ep);
	ibx_rdm_derive_receive_flags(ep);
	ibx_unlock(ep->base.lock);
	return ret;
}

static int endpoint_control(struct fid *fid, int command, void *arg)
{
	return ibx_rdm_control((struct ibx_rdm *)fid, FI_TRANSMIT | FI_RECV, command, arg);
}

static int stop(struct ibx_rdm *ep)
{
	const struct fi_ibx_statistics *statistics = &ep->base.statistics;
	uint64_t attached = ~ep->dormant & (FI_TRANSMIT | FI_RECV);
	int ret;

	if (attached)
		ibx_endpoint_detach(&ep->base, &ep->engine, attached);
	ibx_target_remove(ep->base.domain, &ep->target);
	ibx_connection_close(&ep->listener);
	ret = ibx_rdm_close_links(ep);
	ibx_messages_free(ep);
	ibx_receives_free(ep);
	ibx_rdm_leave_shared(ep);
	close_queues(ep);
	ibx_info(EP_CTRL,
		 "RDM endpoint closed: %" PRIu64 " packets sent, %" PRIu64 " received, %" PRIu64
		 " RMA requests",
		 ep->packets_sent, ep->packets_received,
		 statistics->reads.count + statistics->writes.count);
	return ret;
}

int ibx_rdm_destroy(struct ibx_rdm *ep)
{
	int ret = 0;

	ibx_lock(ep->base.lock);
	ep->closing = true;
	if (ep->base.fid.fid.fclass == FI_CLASS_SRX_CTX)
		ibx_receives_free(ep);
	else if (ep->base.enabled)
		ret = stop(ep);
	ibx_ops_free(ep);
	ibx_peers_forget(ep);
	ibx_shared_leave(&ep->base);
	ibx_unlock(ep->base.lock);
	if (ep->av)
		ibx_av_unbind(ep->av, &ep->view);
	ibx_connection_close(&ep->listener);
	ibx_channel_close(&ep->channel);
	if (ep->scalable)
		ibx_thread_domain_close(&ep->queues);
	ibx_matcher_close(&ep->tagged);
	ibx_matcher_close(&ep->untagged);
	ibx_hash_close(&ep->claims);
	ibx_hash_close(&ep->listed_receives);
	ibx_hash_close(&ep->offers);
	ibx_hash_close(&ep->requests);
	ibx_hash_close(&ep->links);
	ibx_hash_close(&ep->stamps);
	ibx_hash_close(&ep->known_peers);
	ibx_endpoint_release(&ep->base);
	free(ep);
	return ret;
}

static int endpoint_close(struct fid *fid)
{
	return ibx_rdm_destroy((struct ibx_rdm *)fid);
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (!ep->base.enabled && other && other->fclass == FI_CLASS_AV)
		return ibx_av_bind(&ep->av, ep->base.domain, other, &ep->view);
	return ibx_endpoint_bind(fid, other, flags);
}

/* An operation that is matched or under way is not found, and ends as it would have. */
static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid, *reporter;

	if (!context)
		return ibx_fail(FI_EINVAL, EP_DATA, "fi_cancel needs an operation's context");
	ibx_lock(ep->base.lock);
	reporter = (struct ibx_rdm *)ibx_reporter(&ep->base);
	if (reporter && ep->base.enabled && !ibx_receive_cancel(reporter, context))
		ibx_request_cancel(ep, context);
	ibx_unlock(ep->base.lock);
	return reporter ? 0 : -FI_ENOCQ;
}

static int endpoint_getopt(struct fid *fid, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	return ibx_give_option(ibx_rdm_receiver((struct ibx_rdm *)fid)->min_multi_recv, value,
			       size);
}

static int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t size)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;

	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(size_t))
		return ibx_fail(FI_EINVAL, EP_CTRL, "FI_OPT_MIN_MULTI_RECV is a size_t");
	ibx_lock(ep->base.lock);
	ibx_rdm_receiver(ep)->min_multi_recv = *(const size_t *)value;
	ibx_unlock(ep->base.lock);
	return 0;
}

static int cm_setname(struct fid *fid, void *name, size_t size)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	union ibx_address address;
	int ret;

	if (ep->base.enabled || ep->scalable)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL,
				"the endpoint's address is already in use");
	ret = ibx_endpoint_listening_address(ep->base.domain, name, size, &address);
	return ret ? ret : ibx_rdm_bind(ep, &address);
}

static int cm_getname(struct fid *fid, void *name, size_t *size)
{
	return ibx_address_get(&((struct ibx_rdm *)fid)->name, name, size);
}

static struct fi_ops fid_ops =
	IBX_EXTENDED_FID_OPS(endpoint_close, endpoint_bind, endpoint_control, ibx_open_statistics);
struct fi_ops_ep ibx_rdm_ep_ops = IBX_EP_OPS(endpoint_cancel, endpoint_getopt, endpoint_setopt);
static struct fi_ops_cm cm_ops = IBX_NAME_OPS(cm_setname, cm_getname);

int ibx_rdm_open_matching(struct ibx_rdm *ep)
{
	int ret;

	ep->base.fid.ops = &ibx_rdm_ep_ops;
	ibx_rdm_set_receive_ops(&ep->base);
	ep->any_source = ep->base.caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
	ep->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
	ibx_list_init(&ep->loose_receives);
	ibx_list_init(&ep->poller.tasks);
	if ((ret = ibx_matcher_open(&ep->tagged)) || (ret = ibx_matcher_open(&ep->untagged)) ||
	    (ret = ibx_hash_open(&ep->listed_receives, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->claims, IBX_HASH_SMALL)))
		return ret;
	return ibx_hash_open(&ep->known_peers, IBX_HASH_SMALL);
}

static int open_parts(struct ibx_rdm *ep)
{
	int ret;

	ep->base.fid.cm = &cm_ops;
	ibx_rdm_set_send_ops(&ep->base);
	ibx_rdm_set_rma_ops(&ep->base);
	ibx_rdm_set_atomic_ops(&ep->base);
	ep->dormant = ibx_rdm_calls_in(FI_TRANSMIT | FI_RECV);
	ep->queues = ep->base.domain->queues;
	ibx_list_init(&ep->starved);
	ibx_list_init(&ep->held);
	ibx_list_init(&ep->dialling_later);
	ibx_list_init(&ep->lost);
	if (getentropy(&ep->incarnation, sizeof(ep->incarnation)))
		return ibx_errno("getentropy");
	ep->base.resident.key = ep->incarnation;
	if ((ret = ibx_rdm_open_matching(ep)) ||
	    (ret = ibx_hash_open(&ep->offers, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->requests, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->links, IBX_HASH_SMALL)) ||
	    (ret = ibx_hash_open(&ep->stamps, IBX_HASH_SMALL)))
		return ret;
	return ibx_channel_open(&ep->channel);
}

int ibx_rdm_create(struct ibx_rdm **created, struct ibx_domain *domain, const struct fi_info *info,
		   void *context)
{
	struct ibx_rdm *ep = calloc(1, sizeof(*ep));
	int ret = ep ? ibx_endpoint_init(&ep->base, domain, info, &fid_ops, context) : -FI_ENOMEM;

	if (ret)
		free(ep);
	else if ((ret = open_parts(ep)))
		ibx_rdm_destroy(ep);
	else
		*created = ep;
	return ret;
}

int ibx_rdm_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		 void *context)
{
	struct ibx_rdm *ep;
	int ret = ibx_rdm_create(&ep, (struct ibx_domain *)domain, info, context);

	if (ret)
		return ret;
	ret = cm_setname(&ep->base.fid.fid, info->src_addr, info->src_addrlen);
	if (ret)
		ibx_rdm_destroy(ep);
	else
		*opened = &ep->base.fid;
	return ret;
}
