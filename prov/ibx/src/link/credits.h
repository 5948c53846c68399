/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The flow control of a link. Each *counted* packet takes a *credit*, which comes back when the
 * peer has processed it and says so in the `ack` of any packet. The *window* is all the credits.
 */
#pragma once

#include "link/wire.h"

struct ibx_credits {
	/* Of our packets: how many more may be sent, and how many have been acknowledged. */
	uint64_t left, acked;
	/* The `ack` to send, in its low 16 bits; the one last sent; and the one last received. */
	uint64_t our_ack;
	uint16_t announced, their_ack;
	uint16_t window;
	/* How many more packets may arrive before the next look at acknowledging them. */
	int until_ack;
};

static inline uint64_t ibx_credits_sent(const struct ibx_credits *credits)
{
	return credits->acked + credits->window - credits->left;
}

/* How many packets we have processed since the last `ack` that we sent. */
static inline uint16_t ibx_credits_unannounced(const struct ibx_credits *credits)
{
	return ibx_ack_distance(credits->announced, credits->our_ack);
}

/* The `ack` for a packet that leaves now. */
IBX_INLINE uint16_t ibx_credits_announce(struct ibx_credits *credits)
{
	return credits->announced = credits->our_ack;
}
