// SPDX-License-Identifier: BSD-2-Clause
/*
 * Room to send: a link's own window and queue, and its share of the endpoint's buffers and credits.
 *
 * A packet for a peer that has no receive buffer left stays in the send queue, with all that it
 * holds, for as long as that peer is busy. So once either resource is scarce, a link gets some only
 * while it has nothing under way. The last buffers go only to a peer that has just answered a PING.
 */
#include "rdm/transmit.h"

int ibx_link_starve(struct ibx_link *link)
{
	if (ibx_list_is_empty(&link->starved))
		ibx_list_append(&link->ep->starved, &link->starved);
	return -FI_EAGAIN;
}

void ibx_rdm_feed_starved(struct ibx_rdm *ep)
{
	IBX_LIST_FOREACH(at, &ep->starved) {
		ibx_list_leave(at);
		ibx_link_schedule(ibx_container(at, struct ibx_link, starved));
	}
}

static int stall(struct ibx_link *link)
{
	link->stalled = true;
	return -FI_EAGAIN;
}

static int wait_for_window(struct ibx_link *link)
{
	if (link->stalled_at != ibx_link_sent(link)) {
		link->stalled_at = ibx_link_sent(link);
		link->ep->base.statistics.credit_stalls++;
	}
	return stall(link);
}

/* Without a shared receive queue a peer has a buffer for every packet, and so keeps none waiting.
 */
static bool is_scarce(struct ibx_rdm *ep, uint32_t requests, uint32_t buffers)
{
	return (buffers && !ibx_pool_has_plenty(&ep->pool, buffers)) ||
	       (ep->srq && ep->group.free_cqes - requests < ep->group.low_cqes);
}

/* It goes ahead of the queues, whose first may be what waits for it. */
static void ask_for_answer(struct ibx_link *link)
{
	struct ibx_op *op = ibx_op_create(link->ep, NULL, NULL, 0);

	if (!op)
		return;
	op->header = (struct ibx_header){ .type = IBX_PACKET_PING, .flags = IBX_PACKET_ACK_NOW };
	if (!ibx_step_packet(link, op))
		link->asked_at = ibx_link_sent(link);
	ibx_op_release(op, 0, 0);
}

static bool may_take_last_buffers(struct ibx_link *link)
{
	if (!ibx_pool_is_in_use(&link->ep->pool) || !ibx_rdm_is_inline(link->ep, 0))
		return true;
	if (!link->asked_at || link->asked_at != ibx_link_sent(link))
		ask_for_answer(link);
	return link->asked_at && link->acked == link->asked_at &&
	       link->acked == ibx_link_sent(link);
}

static int share_out(struct ibx_link *link, uint32_t packets, uint32_t buffers)
{
	struct ibx_send_queue *sq = &link->sq;

	if (ibx_sq_has_unsignaled_tail(sq))
		ibx_sq_probe(sq);
	if (ibx_sq_used(sq))
		return stall(link);
	if (!packets || !buffers || ibx_pool_stock(&link->ep->pool, buffers + IBX_FIRST_SLAB) ||
	    may_take_last_buffers(link))
		return 0;
	stall(link);
	return ibx_link_starve(link);
}

int ibx_link_reserve(struct ibx_link *link, uint32_t requests, uint32_t packets, uint32_t buffers)
{
	struct ibx_send_queue *sq = &link->sq;

	if (sq->stopped)
		return -FI_EAGAIN;
	if (packets > link->credits)
		return wait_for_window(link);
	if (ibx_sq_used(sq) + requests > sq->capacity)
		return stall(link);
	ibx_sq_end_allowance(sq);
	if (!link->admitted && is_scarce(link->ep, requests, buffers) &&
	    share_out(link, packets, buffers))
		return -FI_EAGAIN;
	if (ibx_sq_reserve(sq, requests) || !ibx_pool_stock(&link->ep->pool, buffers))
		return ibx_link_starve(link);
	return 0;
}
