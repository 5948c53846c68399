/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer on this host has two sessions, which are *twins*. One is on shared memory. The other is on
 * the device, and carries our reads and writes, so that they need nothing of their target.
 *
 * This file keeps them in the order that one link would. A request waits on shared memory until the
 * device's twin has *settled*: all its RMA is in the peer's memory, and its notices have been
 * taken. RMA does not wait for the peer to take earlier messages. Instead, whoever gets a notice
 * first catches up with that peer's ring.
 */
#pragma once

#include "rdm/peer.h"

/* For the session on shared memory. If it is not so yet, a later wake-up of its link says when. */
bool ibx_twin_has_settled(struct ibx_session *shm);

/* For the device's: it is about to take RMA with these flags; and a notice has come. */
void ibx_twin_unsettle(struct ibx_session *device, uint32_t flags);
void ibx_twin_catch_up(struct ibx_session *device);

/* For either: what the other's requests wait for may have come about. */
static inline void ibx_twin_wake(const struct ibx_session *session)
{
	const struct ibx_session *twin = session->twin;

	if (unlikely(twin) && twin->is_shm && twin->request_count && twin->link)
		ibx_link_ops(twin->link)->wake(twin->link);
}
