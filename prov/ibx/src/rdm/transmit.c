// SPDX-License-Identifier: BSD-2-Clause
/* The queues of requests and replies: what may start when. */
#include "rdm/transmit.h"

#include "cache/region.h"
#include "clock.h"
#include "core/arguments.h"
#include "rdm/hold.h"
#include "rdm/rendezvous.h"

/* A refusal that is older than this says nothing about the peer as it is now. */
enum { ERROR_LIFETIME_MS = 1000 };

static struct ibx_op *first_queued(const struct ibx_list *queue)
{
	return ibx_list_is_empty(queue) ? NULL : ibx_container(queue->next, struct ibx_op, queued);
}

static void dequeue(struct ibx_op *op, int error)
{
	ibx_list_remove(&op->queued);
	ibx_op_release(op, error, 0);
}

static void queue_request(struct ibx_peer *peer, struct ibx_op *op)
{
	op->peer = peer;
	peer->request_count++;
	ibx_list_append(&peer->requests, &op->queued);
	ibx_hash_add(&op->ep->requests, &op->by_context, (uintptr_t)op->context);
}

static void dequeue_request(struct ibx_op *op, int error)
{
	op->peer->request_count--;
	ibx_hash_remove(&op->ep->requests, &op->by_context);
	dequeue(op, error);
}

void ibx_peer_fail_requests(struct ibx_peer *peer, int error)
{
	struct ibx_op *op;

	while ((op = first_queued(&peer->requests)))
		dequeue_request(op, error);
}

void ibx_link_fail_replies(struct ibx_link *link)
{
	struct ibx_op *op;

	while ((op = first_queued(&link->replies)))
		dequeue(op, link->error);
}

void ibx_request_cancel(struct ibx_rdm *ep, void *context)
{
	struct ibx_list *bucket = ibx_hash_bucket(&ep->requests, (uintptr_t)context);

	IBX_LIST_FOREACH(at, bucket) {
		struct ibx_op *op = ibx_container(at, struct ibx_op, by_context.list);
		struct ibx_peer *peer = op->peer;

		if (op->context != context || op->active)
			continue;
		dequeue_request(op, FI_ECANCELED);
		if (peer->link)
			ibx_link_schedule(peer->link);
		ibx_peer_free_if_unused(peer);
		break;
	}
	ibx_poller_run_tasks(&ep->poller);
}

void ibx_link_reply(struct ibx_link *link, struct ibx_op *op)
{
	op->link = link;
	if (link->state == IBX_LINK_ENDED) {
		ibx_op_release(op, link->error, 0);
		return;
	}
	ibx_list_append(&link->replies, &op->queued);
	ibx_link_schedule(link);
}

void ibx_link_reply_bare(struct ibx_link *link, enum ibx_packet_type type, uint8_t flags)
{
	struct ibx_op *op = ibx_op_create(link->ep, ibx_step_packet, NULL, 0);

	if (!op) {
		ibx_link_break(link, FI_ENOMEM);
		return;
	}
	op->header = (struct ibx_header){ .type = type, .flags = flags };
	ibx_link_reply(link, op);
}

/* All earlier work has to have completed here, and every earlier packet to have been processed. */
static bool passes_fence(struct ibx_link *link)
{
	struct ibx_send_queue *sq = &link->sq;

	if (link->active)
		return false;
	if (!link->fencing) {
		link->fencing = true;
		link->fence_slots = sq->head;
		link->fence_packets = ibx_link_sent(link);
		if (link->acked < ibx_link_sent(link))
			ibx_link_reply_bare(link, IBX_PACKET_PING, IBX_PACKET_ACK_NOW);
	}
	if (sq->tail < link->fence_slots && ibx_sq_has_unsignaled_tail(sq) &&
	    !ibx_link_reserve(link, 1, 0, 0))
		ibx_sq_probe(sq);
	return sq->tail >= link->fence_slots && link->acked >= link->fence_packets;
}

static bool may_start(struct ibx_link *link, struct ibx_op *op)
{
	if (link->bye_sent || (link->their_ack & IBX_ACK_HOLD && ibx_hold_applies_to(op->flags)))
		return false;
	/* The target's CPU executes atomics, and its device would let RMA overtake them. */
	if (op->flags & FI_RMA && link->atomics_out)
		return false;
	if (op->flags & FI_ATOMIC && link->atomics_out == IBX_ATOMIC_LIMIT)
		return false;
	return !(op->flags & FI_FENCE) || passes_fence(link);
}

static bool has_to_be_offered(const struct ibx_link *link, const struct ibx_op *op)
{
	return link->offers_only && op->flags & FI_SEND && op->header.type != IBX_PACKET_OFFER &&
	       op->local.size > IBX_TINY_SIZE;
}

/* Returns 0 once the request needs its place in the queue no longer. */
static int advance(struct ibx_link *link, struct ibx_op *op)
{
	if (!op->active) {
		if (!may_start(link, op)) {
			link->stalled = true;
			return -FI_EAGAIN;
		}
		if (has_to_be_offered(link, op) && ibx_offer_prepare(op))
			return ibx_link_starve(link);
		op->link = link;
		op->active = true;
		link->fencing = false;
		link->active++;
	}
	return op->step(link, op);
}

/* Every submission opens the send queue's window, so this follows them all. */
static void guard_fast_path(struct ibx_link *link)
{
	if (link->peer->request_count || link->atomics_out || link->bye_sent || link->fencing ||
	    link->their_ack & IBX_ACK_HOLD || link->offers_only || link->notifies)
		ibx_sq_end_allowance(&link->sq);
}

static void pump_requests(struct ibx_link *link)
{
	struct ibx_peer *peer = link->peer;
	struct ibx_op *op;

	while (peer->link == link && (op = first_queued(&peer->requests)) && !advance(link, op))
		dequeue_request(op, 0);
}

void ibx_link_pump(struct ibx_link *link)
{
	struct ibx_op *op;

	if (link->state != IBX_LINK_READY || link->sq.stopped || link->left)
		return;
	ibx_regions_update();
	link->stalled = false;
	while ((op = first_queued(&link->replies)) && !op->step(link, op))
		dequeue(op, 0);
	pump_requests(link);
	if (link->ack_due && ibx_ack_distance(link->announced, link->our_ack))
		ibx_link_send_uncounted(link, IBX_PACKET_ACK);
	if (link->ack_awaited && !ibx_ack_distance(link->announced, link->our_ack)) {
		link->ack_awaited = false;
		link->answered = link->sq.head;
	}
	if (!ibx_sq_is_open(&link->sq))
		ibx_sq_service(&link->sq);
	if (link->ep->chained == link)
		ibx_rdm_unchain(link->ep);
	guard_fast_path(link);
}

void ibx_rdm_unchain(struct ibx_rdm *ep)
{
	struct ibx_link *link = ep->chained;

	ep->chained = NULL;
	ibx_peers_reopen(ep);
	if (link->sq.first_staged && link->state == IBX_LINK_READY) {
		ibx_sq_service(&link->sq);
		guard_fast_path(link);
	}
}

static int end_call(struct ibx_rdm *ep, int error)
{
	/* fi_msg(3): a failed call sends off whatever FI_MORE held back. */
	if (ep->chained)
		ibx_rdm_unchain(ep);
	return error;
}

/* What FI_MORE holds back goes with the next call, whichever peer that is for. */
static void follow_chain(struct ibx_rdm *ep, struct ibx_link *link, bool more)
{
	if (ep->chained && (!more || ep->chained != link))
		ibx_rdm_unchain(ep);
	if (more && !ep->chained) {
		ep->chained = link;
		ibx_peers_reopen(ep);
	}
}

/* RMA that goes whole starts only when the link has all that its requests may need. */
static int advance_whole(struct ibx_link *link, struct ibx_op *op)
{
	uint32_t parts = ibx_max(op->remote.count, 1);
	int ret;

	/* A request may bring two of the send queue's own. */
	if (ibx_link_reserve(link, (parts + 1) * IBX_SQ_SPARE,
			     op->flags & FI_REMOTE_CQ_DATA || link->notifies,
			     parts + !ibx_rdm_is_inline(link->ep, parts * sizeof(uint32_t))))
		return -FI_EAGAIN;
	link->admitted = true;
	ret = advance(link, op);
	link->admitted = false;
	return ret;
}

/* Returns 0 if the operation needs no place in the queue. */
static int start_at_once(struct ibx_peer *peer, struct ibx_op *op, bool whole)
{
	struct ibx_link *link = peer->link;
	bool more = op->flags & FI_MORE;
	int ret;

	if (!link || link->state != IBX_LINK_READY || peer->request_count || link->sq.stopped)
		return -FI_EAGAIN;
	ret = whole && op->flags & FI_RMA ? advance_whole(link, op) : advance(link, op);
	follow_chain(link->ep, link, more && !ret);
	guard_fast_path(link);
	return ret;
}

/* The caller will try again, and may never read a queue in between. */
static ssize_t turn_away(struct ibx_rdm *ep, struct ibx_peer *peer, struct ibx_op *op)
{
	int error = peer->error && ibx_now() < peer->dial_at + ERROR_LIFETIME_MS ? peer->error : 0;

	if (op->active)
		op->link->active--;
	ibx_op_discard(op);
	peer->error = 0;
	if (error)
		return end_call(ep, -error);
	ibx_peer_dial(ep, peer);
	ibx_rdm_progress(ep);
	return end_call(ep, -FI_EAGAIN);
}

int ibx_rdm_begin(struct ibx_rdm *ep, struct ibx_op **op, ibx_step *step, void *context,
		  uint64_t flags, uint32_t kind)
{
	uint64_t valid = IBX_RDM_TX_FLAGS;
	int ret;

	if (kind == (FI_RMA | FI_READ))
		valid &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	if ((ret = ibx_rdm_check_call(ep, kind & (FI_SEND | FI_READ | FI_WRITE))) ||
	    (ret = ibx_check_flags(flags, valid)))
		return end_call(ep, ret);
	*op = ibx_op_create(ep, step, context, ibx_endpoint_tx_flags(&ep->base, flags) | kind);
	return *op ? 0 : end_call(ep, -FI_ENOMEM);
}

static int accept_request(struct ibx_rdm *ep, fi_addr_t to, struct ibx_op *op, int error)
{
	bool whole = ibx_op_goes_whole(op);
	struct ibx_peer *peer;
	int ret = error ? error : ibx_peer_look_up_context(ep, to, &peer);

	if (ret) {
		ibx_op_discard(op);
		return end_call(ep, ret);
	}
	if (!start_at_once(peer, op, whole)) {
		ibx_op_release(op, 0, 0);
		return 0;
	}
	/* Part of it has gone, so it cannot be turned away, and the rest cannot wait. */
	if (whole && op->references > 1) {
		ibx_link_break(op->link, FI_ECONNRESET);
		ibx_op_release(op, FI_ECONNRESET, 0);
		return end_call(ep, 0);
	}
	if (whole || peer->request_count >= ep->base.tx.size)
		return turn_away(ep, peer, op);
	op->flags &= ~FI_MORE;
	queue_request(peer, op);
	if (peer->link)
		guard_fast_path(peer->link);
	/* What a fence waits for may have to be asked for. */
	if (ibx_poller_has_tasks(&ep->poller))
		ibx_poller_run_tasks(&ep->poller);
	ibx_peer_dial(ep, peer);
	return end_call(ep, 0);
}

ssize_t ibx_rdm_request(struct ibx_rdm *ep, fi_addr_t to, struct ibx_op *op, int error)
{
	struct fi_ibx_traffic *traffic =
		op->flags & FI_SEND ? ibx_traffic_of(&ep->base.statistics.sent, op->header.type) :
				      ibx_endpoint_traffic(&ep->base, op->flags);
	size_t size = op->flags & FI_ATOMIC ? op->remote.size : op->local.size;
	int ret = accept_request(ep, to, op, error);

	if (!ret)
		ibx_tally(traffic, size);
	return ret;
}
