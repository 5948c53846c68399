/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Making links. The listener *invites* each connection with a byte. A request and its answer
 * follow, each one greeting.
 *
 * A user may have only as many descriptors on their way as one process may have open. Without the
 * invitation, the requests that wait for a few stopped ranks would use that up for all the others.
 */
#pragma once

#include "link/shm/shm.h"

/* For ibx_link_ops. */
int ibx_shm_dial(struct ibx_transport *transport, const struct ibx_dial *dial,
		 struct ibx_link **link);
int ibx_shm_accept(struct ibx_link *link);
void ibx_shm_refuse(struct ibx_link *link, enum ibx_verdict verdict);

/* For a connection that the listener has just taken. */
void ibx_shm_invite(struct ibx_shm_link *link);

/* For a link that has yet to hear a greeting, when its socket is readable. It may be released. */
void ibx_shm_hear_greeting(struct ibx_shm_link *link);

/* Sends the greetings that had to wait. Returns when it next has to be called. */
int64_t ibx_shm_greet_again(struct ibx_shm *shm, int64_t now);

/* Gives up a handshake that has taken longer than the settings allow. */
void ibx_shm_time_handshake(struct ibx_shm_link *link, int64_t now);
