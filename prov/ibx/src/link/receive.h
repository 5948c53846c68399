/* SPDX-License-Identifier: BSD-2-Clause */
/* What every transport's links do with a packet. All of it may run in a completion handler. */
#pragma once

#include "link/link.h"

/* Takes in a packet's `ack`, if that differs from the last. It never has to wait. */
void ibx_link_hear_ack(struct ibx_link *link, uint16_t ack);

/* Takes the rest of the packet. Returns false, having taken nothing, if memory is short. */
bool ibx_link_take(struct ibx_link *link, const struct ibx_header *header, const char *payload,
		   size_t size);

/* Opens a link that was waiting for its first packet. Returns whether the link takes packets. */
bool ibx_link_hear_unopened(struct ibx_link *link);

/* For a link that ends while its packets are waiting for memory: reports that they are lost. */
void ibx_link_give_up_packets(struct ibx_link *link);

/* For ibx_link_count(). */
void ibx_link_consider_ack(struct ibx_link *link, bool now);

/* A counted packet has been processed. */
IBX_INLINE void ibx_link_count(struct ibx_link *link, bool ack_now)
{
	link->credits.our_ack += IBX_ACK_STEP;
	if (unlikely(!--link->credits.until_ack) || ack_now)
		ibx_link_consider_ack(link, ack_now);
}
