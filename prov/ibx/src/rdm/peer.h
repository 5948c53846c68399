// SPDX-License-Identifier: BSD-2-Clause
/*
 * A peer: an address that the endpoint has used or heard from, whether or not it is in the address
 * vector. Receives name it by pointer, so a message from a sender that is inserted only later
 * still matches. It lives as long as anything refers to it.
 *
 * Each further context of a scalable peer is a peer too, with a link of its own. It is known only
 * through its base, and stays as long as that has a place in the vector.
 */
#pragma once

#include "rdm/endpoint.h"

struct ibx_peer {
	/* The link that carries its requests, in whatever state, or NULL. */
	struct ibx_link *link;
	struct ibx_rdm *ep;
	/*
	 * Context 0 at its address, and what receives call that: a shared context has its own
	 * peers.
	 */
	struct ibx_peer *base, *sender;
	uint8_t context;
	struct ibx_list contexts;
	/* See rdm/alias.h. Only a base has the first, and only a side peer the second. */
	struct ibx_alias *alias;
	uint64_t side;
	bool takes_detour;
	/* Receives that name it, and those of them that posted.c has listed. */
	size_t directed;
	struct ibx_list listed_receives;
	/* Its links and its contexts, and its places in ep->peers. */
	size_t users, places;
	fi_addr_t index;

	struct ibx_list requests;
	size_t request_count;

	/* Dialling: when to try next, and how often it has failed in a row. */
	struct ibx_list dialling_later;
	int64_t dial_at;
	unsigned int failures;
	/* The requests that found it busy on iWARP, and for how many ms they have waited in all. */
	unsigned int busy_count;
	int64_t waited;
	/* Why it could not be reached, for a call that cannot be queued to hear of it. */
	int error;
	/* In ep->lost from the loss of a link until the next one works. */
	struct ibx_list lost;

	union ibx_address address;
	/* In ep->known_peers, or else in the contexts of its base. */
	struct ibx_hash_node by_address;
};

/* These find or make a peer, and count the caller among its users. NULL if memory is short. */
struct ibx_peer *ibx_peer_get(struct ibx_rdm *ep, const union ibx_address *address);
struct ibx_peer *ibx_peer_get_context(struct ibx_peer *base, uint8_t context, uint64_t side);
void ibx_peer_put(struct ibx_peer *peer);
void ibx_peer_free_if_unused(struct ibx_peer *peer);

/* Whether any of its contexts has one. */
bool ibx_peer_has_link(const struct ibx_peer *base);

/* Gives up every place. A peer that nothing else refers to goes with it. */
void ibx_peers_forget(struct ibx_rdm *ep);

/* Calls visit for every context of every peer. It may free that one, and no other. */
void ibx_peers_visit(struct ibx_rdm *ep, void (*visit)(struct ibx_peer *peer, void *arg),
		     void *arg);

/* The base of the peer at an fi_addr_t, and the very context that it names. */
int ibx_peer_look_up(struct ibx_rdm *ep, fi_addr_t index, struct ibx_peer **peer);
int ibx_peer_look_up_context(struct ibx_rdm *ep, fi_addr_t index, struct ibx_peer **peer);

/* A base's fi_addr_t, or FI_ADDR_NOTAVAIL. */
fi_addr_t ibx_peer_index(struct ibx_peer *peer);

/* Forgets the places that have been removed from the address vector. */
void ibx_peers_refresh(struct ibx_rdm *ep);

/* Sets the limit for ibx_peer_at(), after a change to what it depends on. */
void ibx_peers_reopen(struct ibx_rdm *ep);

/* NULL if it takes ibx_peer_look_up() to tell. */
IBX_INLINE struct ibx_peer *ibx_peer_at(const struct ibx_rdm *ep, fi_addr_t index)
{
	if (unlikely(index >= atomic_load_explicit(&ep->view.limit, memory_order_relaxed)))
		return NULL;
	return ep->peers[index];
}
