// SPDX-License-Identifier: BSD-2-Clause
/*
 * A peer is an entry of the address vector that the endpoint has used, and a route is the way to
 * the queue pair that was at its address when we last asked.
 *
 * Nothing tells a sender that its datagrams go nowhere. So a route that is in use is asked for
 * again now and then, and serves until the answer comes: its peer may only be computing.
 */
#pragma once

#include "dgram/endpoint.h"

struct ibx_route {
	/* First: among the retired routes. */
	struct ibx_list list;
	struct ibv_ah *handle;
	uint32_t qp_number, qkey, incarnation;
	/* The handle is in use until the send queue's tail is here. */
	uint64_t used_until;
};

struct ibx_dgram_peer {
	/* First. Its key is the fi_addr_t. */
	struct ibx_hash_node by_index;
	struct ibx_hash_node by_address;
	struct ibx_route *route;
	/* Has been sent to since we last asked, and when that ended. */
	bool used;
	int64_t asked_at;
	/* Has an identifier while we ask. */
	struct ibx_connection question;

	/* Sends that wait for a route or for room. With a route, the peer is among the ready. */
	struct ibx_list sends, ready;
	size_t send_count;
	/* An inject cannot wait. It is tried again, and then hears why no route was found. */
	bool inject_waits;
	int error;

	uint32_t serial;
	/* What the vector has, and what its datagrams say. They differ if it listens everywhere. */
	union ibx_address address, name;
};

int ibx_dgram_peer_look_up(struct ibx_dgram *ep, fi_addr_t index, struct ibx_dgram_peer **peer);

/* Asks for the peer's route, unless that is under way. */
int ibx_dgram_peer_ask(struct ibx_dgram *ep, struct ibx_dgram_peer *peer);

/* Takes a send off its peer, and frees it. */
void ibx_dgram_release_send(struct ibx_dgram *ep, struct ibx_dgram_op *send);

/* Gives up the routes that a datagram shows to be those of an earlier endpoint at its address. */
void ibx_dgram_peers_hear(struct ibx_dgram *ep, const union ibx_address *address,
			  uint32_t incarnation);

/* An fi_addr_t that has the address, or FI_ADDR_NOTAVAIL. */
fi_addr_t ibx_dgram_peers_index(struct ibx_dgram *ep, const union ibx_address *address);

/* Forgets the peers that have been removed from the address vector, if any has. */
void ibx_dgram_peers_refresh(struct ibx_dgram *ep);

/* Asks again for the routes that are due. */
void ibx_dgram_peers_sweep(struct ibx_dgram *ep);

void ibx_dgram_peers_cancel(struct ibx_dgram *ep, const void *context);

/* Forgets all. Their sends end in the error, or with 0 in silence. */
void ibx_dgram_peers_forget(struct ibx_dgram *ep, int error);

/* Frees the retired routes that no send uses any more. */
void ibx_dgram_free_routes(struct ibx_dgram *ep);

/* The listener's handler. */
void ibx_dgram_answer(struct ibx_connection *listener, const struct ibx_cm_event *event);
