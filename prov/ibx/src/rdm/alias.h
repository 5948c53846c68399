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
 * the first, and each other one belongs to a *side peer*, which is kept as a further context is.
 */
#pragma once

#include "rdm/peer.h"

/* What a base peer knows. An address that is not known has the family 0. */
struct ibx_alias {
	/* For a client: where it reached us, the hash that it gave, and both as one number. */
	union ibx_address entrance;
	uint64_t hash, side;
	/* For a server: where it last sent us. */
	union ibx_address detour;
};

/* The peer that a request is from, as ibx_peer_get() gives it. */
struct ibx_peer *ibx_alias_get_caller(struct ibx_rdm *ep, const struct ibx_connection *request,
				      const struct ibx_hello *hello);

/* Has the peer's next dial go to the host. Returns false if memory is short. */
bool ibx_alias_take_detour(struct ibx_peer *peer, const void *host);

/* Changes the hosts and the hello of a dial, if either side knows the other by an alias. */
void ibx_alias_route(struct ibx_peer *peer, union ibx_address *from, union ibx_address *to,
		     struct ibx_hello *hello);
