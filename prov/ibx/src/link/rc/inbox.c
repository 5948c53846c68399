// SPDX-License-Identifier: BSD-2-Clause
#include "link/rc/inbox.h"

#include "link/receive.h"
#include "link/state.h"
#include "log.h"
#include "verbs/status.h"

static bool take(struct ibx_rc_link *link, const struct ibx_buffer *buffer)
{
	return ibx_link_take(&link->base, &buffer->header, buffer->payload, buffer->size);
}

/* The device has acknowledged the packet, so to drop it would leave a hole that nobody knows of. */
static void park(struct ibx_rc_link *link, struct ibx_buffer *buffer)
{
	buffer->request.next = NULL;
	if (link->first_parked) {
		link->last_parked->request.next = &buffer->request;
	} else {
		ibx_warn(EP_DATA, "out of memory: the packets from %s have to wait",
			 ibx_address_text(link->base.name));
		link->first_parked = buffer;
		ibx_rc_wake(link);
	}
	link->last_parked = buffer;
	link->unposted++;
}

bool ibx_rc_hear(struct ibx_rc_link *link, struct ibx_buffer *buffer, struct ibv_cq_ex *completion)
{
	struct ibx_header *header = &buffer->header;
	size_t size = ibv_wc_read_byte_len(completion);
	struct ibx_link *base = &link->base;

	if (unlikely(!ibx_link_takes_packets(base)) && !ibx_link_hear_unopened(base))
		return true;
	/* No packet has immediate data, and irdma's opcode cannot be trusted. */
	if (ibv_wc_read_wc_flags(completion) & IBV_WC_WITH_IMM) {
		*header = (struct ibx_header){ IBX_PACKET_WRITTEN, .ack = base->credits.their_ack,
					       .tag = size,
					       .data = be32toh(ibv_wc_read_imm_data(completion)) };
		size = sizeof(*header);
	}
	if (size < sizeof(*header)) {
		ibx_link_protocol_error(base, "a packet without a header");
		return true;
	}
	if (header->ack != base->credits.their_ack)
		ibx_link_hear_ack(base, header->ack);
	buffer->size = size - sizeof(*header);
	if (header->type == IBX_PACKET_ACK || (!link->first_parked && take(link, buffer)))
		return true;
	park(link, buffer);
	return false;
}

/* At once: the acknowledgement that lets the peer send again must not overtake it. */
void ibx_rc_repost_own(struct ibx_rc_link *link, struct ibx_buffer *buffer)
{
	struct ibv_recv_wr *refused;

	buffer->request.next = NULL;
	if (!link ||
	    (!link->sq.stopped &&
	     !ibx_result("ibv_post_recv", ibv_post_recv(link->sq.qp, &buffer->request, &refused))))
		return;
	link->unposted++;
	ibx_link_fail(&link->base, FI_ECONNRESET);
}

void ibx_rc_replenish(struct ibx_rc *rc)
{
	struct ibv_recv_wr *refused = NULL;

	if (!rc->spent)
		return;
	/* What the device refuses is tried again after the next batch, or the next sweep. */
	ibx_result("ibv_post_srq_recv", ibv_post_srq_recv(rc->srq, rc->spent, &refused));
	rc->spent = refused;
}

void ibx_rc_unpark(struct ibx_rc_link *link)
{
	struct ibx_buffer *buffer;

	while ((buffer = link->first_parked) && take(link, buffer)) {
		link->first_parked = (struct ibx_buffer *)buffer->request.next;
		link->unposted--;
		ibx_rc_repost(ibx_rc_of(link), link, buffer);
	}
	ibx_rc_replenish(ibx_rc_of(link));
}

/* rxe (seen in Linux 6.12) never completes a receive that was half filled when its sender went. */
static void recover_half_filled(struct ibx_rc *rc, struct ibx_rc_link *link)
{
	struct ibx_slab *inbox = rc->inbox;

	for (struct ibx_buffer *at = inbox->buffers; at != inbox->buffers + inbox->count; at++)
		if (ibx_buffer_has_stamp(at, link->by_stamp.key))
			ibx_rc_repost(rc, link, at);
}

void ibx_rc_return_buffers(struct ibx_rc_link *link)
{
	struct ibx_rc *rc = ibx_rc_of(link);

	ibx_rc_unpark(link);
	if (link->first_parked) {
		ibx_link_give_up_packets(&link->base);
		ibx_rc_unpark(link);
	}
	if (!rc->srq)
		return;
	if (link->base.state >= IBX_LINK_OPEN)
		recover_half_filled(rc, link);
	ibx_rc_replenish(rc);
}
