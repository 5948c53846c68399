// SPDX-License-Identifier: BSD-2-Clause
#include "link/rc/room.h"

#include "link/send.h"

static int starve(struct ibx_rc_link *link)
{
	if (ibx_list_is_empty(&link->starved))
		ibx_list_append(&ibx_rc_of(link)->starved, &link->starved);
	return -FI_EAGAIN;
}

void ibx_rc_feed_starved(struct ibx_rc *rc)
{
	IBX_LIST_FOREACH(at, &rc->starved) {
		ibx_list_leave(at);
		ibx_rc_wake(ibx_container(at, struct ibx_rc_link, starved));
	}
}

/* Without a shared receive queue a peer has a buffer for every packet, and keeps none waiting. */
static bool is_scarce(struct ibx_rc *rc, struct ibx_need need)
{
	return (need.buffers && !ibx_pool_has_plenty(&rc->pool, need.buffers)) ||
	       (rc->srq && rc->group.free_cqes - need.requests < rc->group.low_cqes);
}

static bool may_take_last_buffers(struct ibx_rc_link *link)
{
	const struct ibx_credits *credits = &link->base.credits;
	const struct ibx_rc *rc = ibx_rc_of(link);

	if (!ibx_pool_is_in_use(&rc->pool) || !ibx_rc_is_inline(rc, 0))
		return true;
	if ((!link->asked_at || link->asked_at != ibx_credits_sent(credits)) &&
	    !ibx_link_send_bare(&link->base, IBX_PACKET_PING, IBX_PACKET_ACK_NOW))
		link->asked_at = ibx_credits_sent(credits);
	return link->asked_at && credits->acked == link->asked_at &&
	       credits->acked == ibx_credits_sent(credits);
}

static int share_out(struct ibx_rc_link *link, struct ibx_need need)
{
	struct ibx_send_queue *sq = &link->sq;

	if (ibx_sq_has_unsignaled_tail(sq))
		ibx_sq_probe(sq);
	if (ibx_sq_used(sq))
		return ibx_link_stall(&link->base);
	if (!need.packets || !need.buffers ||
	    ibx_pool_stock(&ibx_rc_of(link)->pool, need.buffers + IBX_FIRST_SLAB) ||
	    may_take_last_buffers(link))
		return 0;
	ibx_link_stall(&link->base);
	return starve(link);
}

int ibx_rc_reserve(struct ibx_rc_link *link, const struct ibx_io *io, struct ibx_need need)
{
	struct ibx_send_queue *sq = &link->sq;
	struct ibx_rc *rc = ibx_rc_of(link);

	if (sq->stopped || ibx_link_check_credit(&link->base, need.packets))
		return -FI_EAGAIN;
	if (ibx_sq_used(sq) + need.requests > sq->capacity)
		return ibx_link_stall(&link->base);
	ibx_sq_end_allowance(sq);
	if (!(io && io->is_admitted) && is_scarce(rc, need) && share_out(link, need))
		return -FI_EAGAIN;
	if (ibx_sq_reserve(sq, need.requests) || !ibx_pool_stock(&rc->pool, need.buffers))
		return starve(link);
	return 0;
}
