// SPDX-License-Identifier: BSD-2-Clause
/*
 * The limit on what peers can make an endpoint keep: unexpected messages, and the entries that its
 * queue has beyond its size. Over the limit, a peer that adds to them is told to hold back.
 * Nothing is dropped.
 */
#pragma once

#include "rdm/link.h"

/* The link has brought an unexpected message, or an entry for which nothing had to be posted. */
void ibx_hold_weigh_message(struct ibx_link *link);
void ibx_hold_weigh_entry(struct ibx_link *link);

/* Lets all peers go on, if the application has taken enough. */
void ibx_hold_review(struct ibx_rdm *ep);

/* Whether a request with these flags has to wait while its peer holds us back. */
static inline bool ibx_hold_applies_to(uint64_t flags)
{
	return flags & (FI_SEND | FI_REMOTE_CQ_DATA);
}
