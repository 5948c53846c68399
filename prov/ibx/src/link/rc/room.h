/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Room to send: a link's credits and send queue, and its share of the transport's buffers and
 * completion entries.
 *
 * A packet for a peer that has no receive buffer left stays in the send queue, with all that it
 * holds, for as long as that peer is busy. So once either resource is scarce, a link gets some only
 * while it has nothing under way. The last buffers go only to a peer that has just answered a PING.
 */
#pragma once

#include "link/rc/rc.h"

struct ibx_need {
	uint32_t requests, packets, buffers;
};

/* Returns 0 if the link can take this much now, and otherwise -FI_EAGAIN. The io may be NULL. */
int ibx_rc_reserve(struct ibx_rc_link *link, const struct ibx_io *io, struct ibx_need need);

static inline int ibx_rc_reserve_request(struct ibx_rc_link *link, const struct ibx_io *io)
{
	return ibx_rc_reserve(link, io, (struct ibx_need){ .requests = 1 });
}

/* Wakes the links that wait for what others may have given back. */
void ibx_rc_feed_starved(struct ibx_rc *rc);
