/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The choice of transport. A peer's *route* is shared memory if its address is one of this host's,
 * and becomes the device if that is refused. Each end chooses for its own requests, and answers
 * its peer's where they came.
 *
 * On shared memory, all requests that have to wait do so in one queue. Reads and writes go on to
 * the device's twin (rdm/twin.h) when they are first in it.
 */
#pragma once

#include "rdm/op.h"

/* For a request whose session's route is not the device. It may give it the twin instead. */
int ibx_route_request(struct ibx_op *op);

/* Moves on the RMA that is first in line. The twin may then have to be dialled. */
void ibx_route_pass_on(struct ibx_session *shm);

/* Shared memory was refused. Returns whether the requests have gone to the twin, to be dialled. */
bool ibx_route_fall_back(struct ibx_session *shm, int error);

/*
 * For the device's session, when its link has opened. A peer that has just started may have refused
 * only for that. Returns whether the requests have gone back to the twin, to be dialled once more.
 */
bool ibx_route_reconsider(struct ibx_session *device);

/* For the device's session, when its link or its dial has failed. Fails what waited behind it. */
void ibx_route_fail_followers(struct ibx_session *device, int error);

/* The same peer may come back with shared memory, so an idle session chooses afresh. */
void ibx_route_forget(struct ibx_session *device);
