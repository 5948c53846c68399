/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the server does for one client. A session lasts while any operation of its own is pending,
 * and between calls that is a receive: for the next request on MSG, and on RDM one that only the
 * loss of the client can end.
 */
#pragma once

#include "rpc.h"

/* Contexts below this are the server's own. */
enum { FIRST_STEP = 16 };

/* The server's side, which only its process opens. */
#define server (&far)

struct session;

/* FI_EP_MSG: takes over the info of a connection request. */
void accept_session(struct fi_info *info);

/* FI_EP_RDM: starts a session if the address has none. */
void serve_request(fi_addr_t address, const struct rpc_request *request);

/* Ends all that the session waits for. On MSG it is its endpoint's context. */
void abandon_session(struct session *session);

void step_ended(uintptr_t id, int error);

/* Call it with an empty completion queue, as entries may name a session's address. */
int retire_sessions(void);
