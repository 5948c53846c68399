// SPDX-License-Identifier: BSD-2-Clause
/* Closing without loss: what was injected or reported complete has to reach its peer first. */
#include <poll.h>

#include "clock.h"
#include "log.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"
#include "settings.h"

enum { NAP_MS = 1 };

/* The peers' operations wait for our answers; the rest of the replies were for our own receives. */
static void keep_answers(struct ibx_hash_node *node, void *unused)
{
	struct ibx_link *link = ibx_link_by_qp(node);

	link->plain = IBX_NOTHING_PLAIN;
	IBX_LIST_FOREACH(at, &link->replies) {
		struct ibx_op *op = ibx_container(at, struct ibx_op, queued);

		if (op->header.type != IBX_PACKET_DONE && op->header.type != IBX_PACKET_RESULT) {
			ibx_list_remove(at);
			ibx_op_release(op, FI_ECANCELED, 0);
		}
	}
}

static void drop_requests(struct ibx_peer *peer, void *unused)
{
	ibx_peer_fail_requests(peer, FI_ECANCELED);
	ibx_peer_free_if_unused(peer);
}

/* The direction of the application's call that an operation serves, or 0 for an answer. */
static uint32_t direction_of_op(const struct ibx_op *op)
{
	if (op->active)
		return FI_TRANSMIT;
	return op->finish == ibx_op_finish_transmit ? 0 : FI_RECV;
}

static uint32_t direction_of_work(const struct ibx_work *work)
{
	if (work->kind == IBX_WORK_BUFFER)
		return direction_of_op(((const struct ibx_buffer *)work->context)->op);
	if (work->kind == IBX_WORK_OP)
		return direction_of_op(work->context);
	return work->kind == IBX_WORK_NONE ? 0 : FI_TRANSMIT;
}

/* The other direction's work does not count: it may never let up. */
static bool has_orphans(const struct ibx_link *link)
{
	const struct ibx_send_queue *sq = &link->sq;
	uint32_t busy = link->active ? FI_TRANSMIT : 0;

	if (link->arriving || !ibx_list_is_empty(&link->pulls))
		busy |= FI_RECV;
	IBX_LIST_FOREACH(at, &link->replies)
		busy |= direction_of_op(ibx_container(at, struct ibx_op, queued));
	for (uint64_t index = sq->tail; index != sq->head; index++)
		busy |= direction_of_work(&sq->slots[index & sq->mask].work);
	return busy & link->ep->dormant;
}

/* These two count the links on which something has yet to arrive. */
static void drain(struct ibx_hash_node *node, void *unfinished)
{
	struct ibx_link *link = ibx_link_by_qp(node);

	if (link->state != IBX_LINK_READY || link->sq.stopped || !has_orphans(link))
		return;
	if (ibx_sq_has_quiet_tail(&link->sq))
		ibx_sq_probe(&link->sq);
	ibx_link_pump(link);
	*(size_t *)unfinished += !!ibx_sq_used(&link->sq);
}

/* The last packet says that we leave. */
static void leave(struct ibx_hash_node *node, void *unfinished)
{
	struct ibx_link *link = ibx_link_by_qp(node);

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

static void flush(struct ibx_rdm *ep, void (*step)(struct ibx_hash_node *node, void *unfinished))
{
	int64_t deadline = ibx_deadline(ibx_settings.peer_timeout);
	struct pollfd events[IBX_SOURCE_FDS];

	for (int i = 0; i < ep->source.fd_count; i++)
		events[i] = (struct pollfd){ .fd = ep->source.fds[i], .events = POLLIN };
	for (;;) {
		bool may_sleep = !ep->source.arm(&ep->source);
		int64_t left = deadline - ibx_now();
		size_t unfinished = 0;

		ibx_hash_visit(&ep->links, step, &unfinished);
		if (!unfinished)
			return;
		if (left <= 0) {
			ibx_warn(EP_CTRL, "closing with data that %zu peers have not taken",
				 unfinished);
			return;
		}
		/* A thread that drives the context's partner may take the event first. */
		if (!ep->closing)
			left = ibx_min(left, NAP_MS);
		/* Other endpoints of the domain may be the peers, driven by other threads. */
		ibx_unlock(ep->base.lock);
		poll(events, ep->source.fd_count, may_sleep ? left : 0);
		ibx_lock(ep->base.lock);
	}
}

static void end_link(struct ibx_hash_node *node, void *unused)
{
	ibx_link_end(ibx_link_by_qp(node), FI_ECANCELED);
}

void ibx_rdm_close_links(struct ibx_rdm *ep)
{
	ibx_peers_visit(ep, drop_requests, NULL);
	ibx_hash_visit(&ep->links, keep_answers, NULL);
	flush(ep, leave);
	ibx_hash_visit(&ep->links, end_link, NULL);
}

/* Nothing but the end of its link takes an operation back from the peer. */
static void end_if_busy(struct ibx_hash_node *node, void *unused)
{
	struct ibx_link *link = ibx_link_by_qp(node);

	if (has_orphans(link))
		ibx_link_end(link, FI_ECONNRESET);
}

void ibx_rdm_close_direction(struct ibx_rdm *ep, uint64_t direction)
{
	uint32_t calls = ibx_rdm_calls_in(direction);
	bool was_enabled = !(ep->dormant & calls);

	if (was_enabled)
		ibx_endpoint_detach(&ep->base, &ep->source, direction);
	ibx_endpoint_unbind(&ep->base, direction);
	ep->dormant |= calls;
	ibx_peers_reopen(ep);
	if (!was_enabled)
		return;
	if (direction == FI_RECV) {
		ibx_receives_free(ep);
		ibx_claims_free(ep);
	}
	flush(ep, drain);
	ibx_hash_visit(&ep->links, end_if_busy, NULL);
	/* A multi-receive buffer may have ended only now, and would open the fast path. */
	if (direction == FI_RECV)
		ibx_receives_free(ep);
	else
		ibx_peers_visit(ep, drop_requests, NULL);
}
