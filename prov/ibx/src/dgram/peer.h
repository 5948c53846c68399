// SPDX-License-Identifier: BSD-2-Clause
/*
 * A *route* is the way to the queue pair that was at a peer's address when we last asked.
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
	struct ibx_peer base;
	struct ibx_hash_node by_name;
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

	/* What its datagrams say. That is not its address if it listens everywhere. */
	union ibx_address name;
};

extern const struct ibx_peer_ops ibx_dgram_peer_ops;

/* Asks for the peer's route, unless that is under way. */
int ibx_dgram_peer_ask(struct ibx_dgram *ep, struct ibx_dgram_peer *peer);

/* Takes a send off its peer, and frees it. */
void ibx_dgram_release_send(struct ibx_dgram *ep, struct ibx_dgram_op *send);

/* Gives up the routes that a datagram shows to be those of an earlier endpoint at its address. */
void ibx_dgram_peers_hear(struct ibx_dgram *ep, const union ibx_address *address,
			  uint32_t incarnation);

/* An fi_addr_t that has the address, or FI_ADDR_NOTAVAIL. */
fi_addr_t ibx_dgram_peers_index(struct ibx_dgram *ep, const union ibx_address *address);

/* Asks again for the routes that are due. */
void ibx_dgram_peers_sweep(struct ibx_dgram *ep);

void ibx_dgram_peers_cancel(struct ibx_dgram *ep, const void *context);

/* Gives up every route and question. The sends that wait end in the error, or with 0 in silence. */
void ibx_dgram_peers_stop(struct ibx_dgram *ep, int error);

/* Frees the retired routes that no send uses any more. */
void ibx_dgram_free_routes(struct ibx_dgram *ep);

/* The listener's handler. */
void ibx_dgram_answer(struct ibx_connection *listener, const struct ibx_cm_event *event);
