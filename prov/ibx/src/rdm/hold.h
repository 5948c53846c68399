/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The limit on what peers can make an endpoint keep: unexpected messages, and the entries that its
 * queue has beyond its size. Over the limit, a peer that adds to them is told to *hold* back.
 * Nothing is dropped.
 *
 * The application may be waiting for a message that is behind the held ones, or for something else
 * that their sender has yet to do. So a peer none of whose messages is being taken gets a *ration*:
 * it may go on for a while, but only with offers, whose bytes stay with it.
 */
#pragma once

#include "rdm/peer.h"

/* The link has brought an unexpected message, or an entry for which nothing had to be posted. */
void ibx_hold_weigh_message(struct ibx_link *link, size_t size);
void ibx_hold_weigh_entry(struct ibx_link *link);

/* Lets all peers go on, if the endpoint is within its limit again. */
void ibx_hold_relax(struct ibx_rdm *ep);

/* The same, or else hands out rations. Returns when it next has to be called. */
int64_t ibx_hold_review(struct ibx_rdm *ep, int64_t now);

/* The link that it was about is ending. */
void ibx_hold_forget(struct ibx_hold *hold);
