// SPDX-License-Identifier: BSD-2-Clause
/*
 * The limit on what peers can make an endpoint keep: unexpected messages, and the entries that its
 * queue has beyond its size. Over the limit, a peer that adds to them is told to hold back.
 * Nothing is dropped.
 *
 * The application may be waiting for a message that is behind the held ones, or for something else
 * that their sender has yet to do. So a peer none of whose messages is being taken gets a *ration*:
 * it may go on for a while, but only with offers, whose bytes stay with it.
 */
#pragma once

#include "rdm/link.h"

/* The link has brought an unexpected message, or an entry for which nothing had to be posted. */
void ibx_hold_weigh_message(struct ibx_link *link, size_t size);
void ibx_hold_weigh_entry(struct ibx_link *link);

/* One of the link's unexpected messages is gone, while some peer is held. */
void ibx_hold_note_taken(struct ibx_link *link);

/* Lets all peers go on, or hands out rations. Returns when it next has to be called. */
int64_t ibx_hold_review(struct ibx_rdm *ep, int64_t now);

/* Whether a request with these flags has to wait while its peer holds us back. */
static inline bool ibx_hold_applies_to(uint64_t flags)
{
	return flags & (FI_SEND | FI_REMOTE_CQ_DATA);
}
