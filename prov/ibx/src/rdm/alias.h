/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A server that listens at every address has one name, and its clients may know it by any other of
 * those addresses: by an *alias*. A client must go on hearing from it under that alias.
 *
 * - An alias on the server's own device is an *entrance*. The server dials back from there.
 * - For one on another device it sends the client to its name, on a *detour*. The hellos of both
 *   then carry a hash of the alias.
 *
 * A client that uses several aliases at once has a link for each. The server's own requests take
 * the first. Each other one is a *side*, and has a session of its own.
 */
#pragma once

#include "rdm/peer.h"

/* What is known of a peer. An address that is not known has the family 0. */
struct ibx_alias {
	/* For a client: where it reached us, the hash that it gave, and both as one number. */
	union ibx_address entrance;
	uint64_t hash, side;
	/* For a server: where it last sent us. */
	union ibx_address detour;
};

/* The name by which we know the sender of a request. */
union ibx_address ibx_alias_identify(struct ibx_rdm *ep, const union ibx_address *caller,
				     const struct ibx_hello *hello);

/* The side of a request: 0 for the first. It is -1 if memory is short. */
int64_t ibx_alias_choose_side(struct ibx_rdm_peer *peer, const union ibx_address *entrance,
			      const struct ibx_hello *hello);

/* Has the session's next dial go to the host. Returns false if memory is short. */
bool ibx_alias_take_detour(struct ibx_session *session, const void *host);

/* Changes the hosts and the hello of a dial, if either side knows the other by an alias. */
void ibx_alias_route(struct ibx_session *session, struct ibx_dial *dial);
