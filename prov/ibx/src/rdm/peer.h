// SPDX-License-Identifier: BSD-2-Clause
/*
 * A peer: an address that the endpoint has used or heard from, whether or not it is in the address
 * vector. Receives name it by pointer, so a message from a sender that is inserted only later
 * still matches. It lives as long as anything refers to it.
 */
#pragma once

#include "rdm/endpoint.h"

struct ibx_peer {
	/* The link that carries its requests, in whatever state, or NULL. */
	struct ibx_link *link;
	/* Receives that name it. */
	size_t directed;
	/* Its places in ep->peers, its links, and deliveries under way. */
	size_t users, places;
	fi_addr_t index;

	struct ibx_list requests;
	size_t request_count;

	/* Dialling: when to try next, and how often it has failed in a row. */
	struct ibx_list dialling_later;
	int64_t dial_at;
	unsigned int failures;
	/* Why it could not be reached, for a call that cannot be queued to hear of it. */
	int error;
	/* In ep->lost from the loss of a link until the next one works. */
	struct ibx_list lost;

	union ibx_address address;
	struct ibx_hash_node by_address;
};

/* Finds or makes the peer, and counts the caller among its users. NULL if memory is short. */
struct ibx_peer *ibx_peer_get(struct ibx_rdm *ep, const union ibx_address *address);
void ibx_peer_put(struct ibx_rdm *ep, struct ibx_peer *peer);
void ibx_peer_free_if_unused(struct ibx_rdm *ep, struct ibx_peer *peer);
void ibx_peers_free(struct ibx_rdm *ep);

int ibx_peer_look_up(struct ibx_rdm *ep, fi_addr_t index, struct ibx_peer **peer);

/* The peer's fi_addr_t, or FI_ADDR_NOTAVAIL. */
fi_addr_t ibx_peer_index(struct ibx_rdm *ep, struct ibx_peer *peer);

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
