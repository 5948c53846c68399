// SPDX-License-Identifier: BSD-2-Clause
#include "link/send.h"

#include "link/state.h"

int ibx_link_check_credit(struct ibx_link *link, uint32_t packets)
{
	if (likely(packets <= link->credits.left))
		return 0;
	if (link->stalled_at != ibx_credits_sent(&link->credits)) {
		link->stalled_at = ibx_credits_sent(&link->credits);
		link->transport->ep->statistics.credit_stalls++;
	}
	return ibx_link_stall(link);
}

void ibx_link_send_reserved(struct ibx_link *link, struct ibx_io *io,
			    const struct ibx_packet *packet)
{
	const struct ibx_link_ops *ops = ibx_link_ops(link);
	uint8_t type = packet->header.type;

	ibx_assert_locked(&link->transport->ep->lock);
	ibx_assert(link->state >= IBX_LINK_OPEN && link->state != IBX_LINK_LEFT);
	ibx_assert(link->credits.left && !link->is_vacating);
	link->credits.left--;
	if (packet->last && packet->header.flags & IBX_PACKET_ACK_NOW) {
		io->packet_mark = ibx_credits_sent(&link->credits);
		io->references++;
		ibx_list_append(&link->unacked, &io->unacked);
	}
	ops->send(link, io, packet);
	if (type == IBX_PACKET_DONE || type == IBX_PACKET_RESULT)
		link->answer_mark = ops->mark(link);
}

int ibx_link_send(struct ibx_link *link, struct ibx_io *io, const struct ibx_packet *packet)
{
	if (ibx_link_ops(link)->reserve(link, io, packet->head_size + packet->size))
		return -FI_EAGAIN;
	ibx_link_send_reserved(link, io, packet);
	return 0;
}

int ibx_link_send_bare(struct ibx_link *link, enum ibx_packet_type type, uint8_t flags)
{
	if (ibx_link_check_credit(link, 1) || ibx_link_ops(link)->send_bare(link, type, flags))
		return -FI_EAGAIN;
	link->credits.left--;
	return 0;
}

bool ibx_link_flush(struct ibx_link *link)
{
	if (!(link->blocked & IBX_BLOCKED_BY_FENCE)) {
		ibx_link_block(link, IBX_BLOCKED_BY_FENCE, true);
		link->fence_mark = ibx_link_ops(link)->mark(link);
		link->fence_packets = ibx_credits_sent(&link->credits);
		if (link->credits.acked < link->fence_packets)
			ibx_link_ping(link, IBX_PACKET_ACK_NOW);
	}
	return ibx_link_ops(link)->is_drained(link, link->fence_mark) &&
	       link->credits.acked >= link->fence_packets;
}

static void note_if_answered(struct ibx_link *link)
{
	if (!link->ack_awaited || ibx_credits_unannounced(&link->credits))
		return;
	link->ack_awaited = false;
	link->answer_mark = ibx_link_ops(link)->mark(link);
}

void ibx_link_leave(struct ibx_link *link)
{
	if (link->state == IBX_LINK_LEFT ||
	    ibx_link_ops(link)->send_bare(link, IBX_PACKET_LEAVE, 0))
		return;
	ibx_link_note_left(link);
	note_if_answered(link);
}

bool ibx_link_owes_answer(struct ibx_link *link)
{
	return link->ack_awaited || !ibx_link_ops(link)->is_drained(link, link->answer_mark);
}

/* Returns false if it is due and has to wait. */
static bool send_if_due(struct ibx_link *link, enum ibx_packet_type type, uint8_t flags)
{
	if (link->due & 1U << type && ibx_link_send_bare(link, type, flags))
		return false;
	link->due &= ~(1U << type);
	return true;
}

static void send_due(struct ibx_link *link)
{
	if (!send_if_due(link, IBX_PACKET_PING, link->ping_flags))
		return;
	link->ping_flags = 0;
	if (send_if_due(link, IBX_PACKET_STAY, 0) && send_if_due(link, IBX_PACKET_BYE, 0) &&
	    link->due & 1U << IBX_PACKET_MOVED &&
	    send_if_due(link, IBX_PACKET_MOVED, IBX_PACKET_ACK_NOW))
		link->moved_at = ibx_credits_sent(&link->credits);
}

static void acknowledge(struct ibx_link *link)
{
	if (!ibx_credits_unannounced(&link->credits) ||
	    !ibx_link_ops(link)->send_bare(link, IBX_PACKET_ACK, 0))
		link->due &= ~(1U << IBX_PACKET_ACK);
}

/* Hanging up would lose whatever of ours has not arrived yet. */
static void end_if_drained(struct ibx_link *link)
{
	const struct ibx_link_ops *ops = ibx_link_ops(link);

	if (link->credits.acked < link->moved_at)
		ibx_link_stall(link);
	else if (!link->due && ops->is_drained(link, ops->mark(link)))
		ibx_link_fail(link, FI_ECONNRESET);
}

void ibx_link_run(struct ibx_link *link)
{
	ibx_assert_locked(&link->transport->ep->lock);
	link->stalled = false;
	if (link->state == IBX_LINK_LEFT)
		return;
	if (link->retirement == IBX_LINK_RETIRES)
		ibx_link_consider_retiring(link);
	if (link->due & ~(1U << IBX_PACKET_ACK))
		send_due(link);
	ibx_link_on_room(link);
	if (link->due & 1U << IBX_PACKET_ACK)
		acknowledge(link);
	note_if_answered(link);
	if (link->state == IBX_LINK_PARTED)
		end_if_drained(link);
}
