// SPDX-License-Identifier: BSD-2-Clause
/*
 * What goes out on a link: packets within the window, and the two queues that feed them.
 *
 * Requests keep their order, and one that has to wait holds up the rest. Replies go first and wait
 * only for credit, which the peer returns whatever its application does; so neither side's
 * requests can keep the other's from ending.
 */
#pragma once

#include "rdm/link.h"

/* Whether a packet with this payload fits in the request itself. */
static inline bool ibx_rdm_is_inline(const struct ibx_rdm *ep, size_t size)
{
	return sizeof(struct ibx_header) + size <= ep->base.max_inline;
}

/* The `ack` for a packet that leaves now. */
IBX_INLINE uint16_t ibx_link_announce(struct ibx_link *link)
{
	return link->announced = link->our_ack;
}

/* Returns -FI_EAGAIN, and has the link's task run when others have given something back. */
int ibx_link_starve(struct ibx_link *link);

/* Returns 0 if the link can take this much now. Otherwise its task runs when that may change. */
int ibx_link_reserve(struct ibx_link *link, uint32_t requests, uint32_t packets, uint32_t buffers);

/*
 * Posts one request of op. Buffer, if any, goes back to the pool at its end. The last request
 * takes the operation's FI_MORE, and for RMA its FI_DELIVERY_COMPLETE.
 */
void ibx_link_post(struct ibx_link *link, struct ibx_op *op, struct ibv_send_wr *request,
		   struct ibx_buffer *buffer, bool last);

/* The same for the request that uses up a piece of rdm/pins.h. */
void ibx_link_post_piece(struct ibx_link *link, struct ibx_pin *pin, struct ibv_send_wr *request,
			 bool last);

/* Sends op->header with the next size bytes of payload. Returns 0 or -FI_EAGAIN. */
int ibx_link_send(struct ibx_link *link, struct ibx_op *op, struct ibx_segments *payload,
		  size_t size, bool last);

/* Steps: one packet with the operation's own bytes, and all of its local segments in packets. */
ibx_step ibx_step_packet, ibx_step_stream;

/*
 * The step that reads the remote segments into the local ones. In rma.c. On iWARP it gives up, with
 * the error FI_ENOMEM, if it cannot register them.
 */
ibx_step ibx_step_read;

/* Queues a reply, passing on the caller's reference. */
void ibx_link_reply(struct ibx_link *link, struct ibx_op *op);
void ibx_link_reply_bare(struct ibx_link *link, enum ibx_packet_type type, uint8_t flags);

/* Checks a transmit call of the given kind and direction, and makes its operation. */
int ibx_rdm_begin(struct ibx_rdm *ep, struct ibx_op **op, ibx_step *step, void *context,
		  uint64_t flags, uint32_t kind);

/*
 * Starts or queues that operation, or discards it if preparing it gave an error. One whose buffers
 * are free on return is never queued: it is sent whole or refused.
 */
ssize_t ibx_rdm_request(struct ibx_rdm *ep, fi_addr_t to, struct ibx_op *op, int error);

/* Ends the request with this context, if it has not started. */
void ibx_request_cancel(struct ibx_rdm *ep, void *context);

/* Sends all that can be sent now. */
void ibx_link_pump(struct ibx_link *link);

/* Sends an uncounted packet. Returns 0 or -FI_EAGAIN. */
int ibx_link_send_uncounted(struct ibx_link *link, enum ibx_packet_type type);

/* Takes in the `ack` of a packet. */
void ibx_link_hear_ack(struct ibx_link *link, uint16_t ack);

void ibx_rdm_unchain(struct ibx_rdm *ep);
void ibx_rdm_feed_starved(struct ibx_rdm *ep);
void ibx_peer_fail_requests(struct ibx_peer *peer, int error);
void ibx_link_fail_replies(struct ibx_link *link);

/* The operation that a request is part of, and the flags of the call that it serves, if any. */
const struct ibx_op *ibx_work_op(const struct ibx_work *work);
uint32_t ibx_work_flags(const struct ibx_work *work);

ibx_work_done ibx_link_work_done;
ibx_work_failed ibx_link_work_failed;
