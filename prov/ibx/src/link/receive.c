// SPDX-License-Identifier: BSD-2-Clause
#include "link/receive.h"

#include "link/state.h"

static IBX_NOINLINE void release_acked(struct ibx_link *link)
{
	struct ibx_io *io;

	while ((io = ibx_list_first(&link->unacked, struct ibx_io, unacked)) &&
	       io->packet_mark <= link->credits.acked) {
		ibx_list_remove(&io->unacked);
		ibx_link_on_done(link, io, NULL, 0, 0, 0);
	}
}

void ibx_link_hear_ack(struct ibx_link *link, uint16_t ack)
{
	struct ibx_credits *credits = &link->credits;
	uint16_t before = credits->their_ack, count = ibx_ack_distance(before, ack);

	if (unlikely(count > credits->window - credits->left)) {
		ibx_link_protocol_error(link, "an acknowledgement of more than we sent");
		return;
	}
	credits->their_ack = ack;
	credits->acked += count;
	credits->left += count;
	if (unlikely((ack ^ before) & IBX_ACK_HOLD))
		ibx_link_block(link, IBX_BLOCKED_BY_HOLD, ack & IBX_ACK_HOLD);
	if (unlikely(!ibx_list_is_empty(&link->unacked)))
		release_acked(link);
	ibx_link_unstall(link);
}

/* Acknowledges unasked at half the window, unless a packet of ours has done so already. */
void ibx_link_consider_ack(struct ibx_link *link, bool now)
{
	struct ibx_credits *credits = &link->credits;

	credits->until_ack = credits->window / 2 - ibx_credits_unannounced(credits);
	if (now || credits->until_ack <= 0) {
		credits->until_ack = credits->window / 2;
		ibx_link_owe(link, IBX_PACKET_ACK);
	}
}

IBX_COLD bool ibx_link_hear_unopened(struct ibx_link *link)
{
	if (link->state == IBX_LINK_ACCEPTED)
		ibx_link_open(link);
	else if (!link->error)
		ibx_link_protocol_error(link, "a packet before its handshake");
	return ibx_link_takes_packets(link);
}

void ibx_link_give_up_packets(struct ibx_link *link)
{
	ibx_cq_store_error(ibx_endpoint_arrivals(link->transport->ep),
			   &(struct ibx_completion){ .entry.flags = FI_RECV, .error = FI_ENOMEM });
	ibx_link_abandon(link, FI_ENOMEM);
}

/* Returns false for a packet that is the owner's. */
static bool take_own(struct ibx_link *link, const struct ibx_header *header)
{
	switch (header->type) {
	case IBX_PACKET_PING:
		if (header->flags & (IBX_PACKET_OFFERS_ONLY | IBX_PACKET_ANY_PROTOCOL))
			ibx_link_block(link, IBX_BLOCKED_BY_OFFERS_ONLY,
				       header->flags & IBX_PACKET_OFFERS_ONLY);
		return true;
	case IBX_PACKET_BYE:
	case IBX_PACKET_STAY:
	case IBX_PACKET_MOVED:
	case IBX_PACKET_LEAVE:
		ibx_link_hear_farewell(link, header->type);
		return true;
	default:
		return false;
	}
}

/* What a link that lingers has yet to send may be waiting for a move to finish. */
static bool matters_in_closing(const struct ibx_link *link, uint8_t type)
{
	return type == IBX_PACKET_LEAVE ||
	       (type == IBX_PACKET_MOVED && link->lingers && link->state != IBX_LINK_LEFT);
}

bool ibx_link_take(struct ibx_link *link, const struct ibx_header *header, const char *payload,
		   size_t size)
{
	bool ack_now = header->flags & IBX_PACKET_ACK_NOW;
	enum ibx_intake intake;

	if (!ibx_link_takes_packets(link))
		return true;
	if (unlikely(link->transport->is_closing) && !matters_in_closing(link, header->type)) {
		/* The peer may be closing too, and waiting for credit. */
		if (link->lingers)
			ibx_link_count(link, false);
		return true;
	}
	if (!take_own(link, header)) {
		intake = ibx_link_on_packet(link, header, payload, size);
		link->fast_packet = intake == IBX_TAKEN ? IBX_PACKET_MESSAGE : IBX_NO_FAST_PACKET;
		if (intake == IBX_OUT_OF_MEMORY)
			return false;
		/* On a rail only probes ask, and a close need not wait to answer those. */
		link->ack_awaited |= ack_now && !link->transport->ep->is_member;
	}
	if (ibx_link_takes_packets(link))
		ibx_link_count(link, ack_now);
	else
		link->fast_packet = IBX_NO_FAST_PACKET;
	return true;
}
