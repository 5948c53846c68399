/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connection requests that have no answer yet.
 *
 * Only the peer's application can answer one, and it may be busy for any length of time. So it is
 * its host that has to show life. Now and then the host gets a *knock*: a datagram request to a
 * port that nobody can have, which its kernel refuses. iWARP has no such request.
 */
#pragma once

#include "verbs/connection.h"

int ibx_waiting_start(struct ibx_connection *connection, const union ibx_address *peer);

/* Harmless for a connection that is not waiting. */
void ibx_waiting_stop(struct ibx_connection *connection, bool answered);

/*
 * On iWARP a request lapses if its peer is busy, and is rejected without data if many wait there.
 * Returns whether the event may mean that, and there is time left to ask again.
 */
bool ibx_waiting_may_be_busy(const struct ibx_connection *connection,
			     const struct ibx_device *device, const struct ibx_cm_event *event);

/* Hands `tell` the requests whose time is up. Returns when it next has to be called. */
int64_t ibx_waiting_progress(struct ibx_channel *channel, ibx_cm_handler *tell);
