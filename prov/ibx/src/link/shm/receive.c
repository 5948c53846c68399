// SPDX-License-Identifier: BSD-2-Clause
#include "link/shm/receive.h"

#include "link/state.h"
#include "log.h"

/* The rest are parsed, and so are copied first. */
static bool is_only_bytes(uint8_t type)
{
	return type == IBX_PACKET_MESSAGE || type == IBX_PACKET_PUSH || type == IBX_PACKET_PUSHED ||
	       type == IBX_PACKET_PULLED;
}

static IBX_NOINLINE bool take_copy(struct ibx_link *link, const struct ibx_header *header,
				   const char *payload, size_t size)
{
	_Alignas(max_align_t) char copy[IBX_BUFFER_PAYLOAD];

	return ibx_link_take(link, header, memcpy(copy, payload, size), size);
}

/* The packet stays in the ring, and the next sweep tries again. */
static void park(struct ibx_shm_link *link)
{
	if (!link->is_parked)
		ibx_warn(EP_DATA, "out of memory: the packets from %s have to wait",
			 ibx_address_text(link->base.name));
	link->is_parked = true;
	ibx_watch_stop(link);
}

bool ibx_shm_hear(struct ibx_shm_link *link, const struct ibx_header *header, const char *payload,
		  size_t size)
{
	struct ibx_link *base = &link->base;

	if (unlikely(base->state == IBX_LINK_ACCEPTED))
		base->transport->ep->statistics.shm.connections_made++;
	if (unlikely(!ibx_link_takes_packets(base)) && !ibx_link_hear_unopened(base))
		return true;
	if (unlikely(!payload)) {
		ibx_link_protocol_error(base, "a packet that lies outside its memory");
		return true;
	}
	link->owes_ack |= header->flags & IBX_PACKET_ACK_NOW;
	if (is_only_bytes(header->type) ? ibx_link_take(base, header, payload, size) :
					  take_copy(base, header, payload, size)) {
		link->is_parked = false;
		return true;
	}
	park(link);
	return false;
}

void ibx_shm_return_buffers(struct ibx_shm_link *link)
{
	link->has_read_buffers = false;
	link->ring->ack = link->base.credits.our_ack;
	if (link->peer.ring->wants_buffers)
		ibx_bell_ring(link);
}

void ibx_shm_hear_bell(struct ibx_shm_link *link)
{
	struct ibx_link *base = &link->base;
	bool is_open = ibx_ring_is_open(link->peer.ring->state);
	uint16_t ack = link->peer.ring->ack;

	ibx_shm_show_order();
	if (ack != base->credits.their_ack && ibx_link_takes_packets(base))
		ibx_link_hear_ack(base, ack);
	if (link->wants_credit && base->credits.left)
		atomic_store_explicit(&link->ring->wants_credit, link->wants_credit = false,
				      memory_order_relaxed);
	if (ibx_buffers_are_asked_for(link))
		ibx_buffers_hear(link);
	if (unlikely(link->copied >= IBX_COPY_TURN)) {
		link->copied = 0;
		ibx_link_unstall(base);
	}
	if (unlikely(!is_open))
		ibx_link_fail(base, FI_ECONNRESET);
}

void ibx_shm_catch_up(struct ibx_link *base)
{
	struct ibx_shm_link *link = (struct ibx_shm_link *)base;
	uint32_t before = link->received;

	while (link->peer.arena && ibx_shm_has_packet(link) &&
	       link->received - before < IBX_RING_SLOTS &&
	       ibx_shm_take_batch(ibx_shm_of(link), link, NULL) && !link->is_parked)
		;
}

void ibx_shm_serve(struct ibx_shm_link *link)
{
	if (!link->peer.arena)
		return;
	ibx_shm_catch_up(&link->base);
	ibx_shm_hear_bell(link);
}
