/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting work requests, and the packets among them. Room has been reserved for each. */
#pragma once

#include "link/rc/rc.h"

/*
 * Posts one request of the io. The buffer, if any, goes back to the pool at its end. The last
 * request takes the io's FI_MORE, and for RMA its FI_DELIVERY_COMPLETE.
 */
void ibx_rc_post(struct ibx_rc_link *link, struct ibx_io *io, struct ibv_send_wr *request,
		 struct ibx_buffer *buffer, bool last);

/* The same for the request that uses up a piece of pins.h. */
void ibx_rc_post_piece(struct ibx_rc_link *link, struct ibx_pin *pin, struct ibv_send_wr *request,
		       bool last);

/* For ibx_link_ops. */
int ibx_rc_reserve_packet(struct ibx_link *link, struct ibx_io *io, size_t size);
int ibx_rc_admit(struct ibx_link *link, struct ibx_io *io, uint32_t packets);
void ibx_rc_send(struct ibx_link *link, struct ibx_io *io, const struct ibx_packet *packet);
int ibx_rc_send_bare(struct ibx_link *link, uint8_t type, uint8_t flags);
