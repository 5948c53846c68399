// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/peer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "log.h"
#include "rdm/link.h"

static struct ibx_peer *peer_of(struct ibx_list *member)
{
	return ibx_container(member, struct ibx_peer, by_address.list);
}

struct ibx_peer *ibx_peer_get(struct ibx_rdm *ep, const union ibx_address *address)
{
	uint64_t key = ibx_av_hash(address);
	struct ibx_peer *peer;

	IBX_LIST_FOREACH(at, ibx_hash_bucket(&ep->known_peers, key)) {
		peer = peer_of(at);
		if (!ibx_av_compare(&peer->address, address)) {
			peer->users++;
			return peer;
		}
	}
	peer = malloc(sizeof(*peer));
	if (!peer)
		return NULL;
	*peer = (struct ibx_peer){ .users = 1, .index = FI_ADDR_NOTAVAIL, .address = *address };
	ibx_list_init(&peer->requests);
	ibx_list_init(&peer->dialling_later);
	ibx_list_init(&peer->lost);
	ibx_hash_add(&ep->known_peers, &peer->by_address, key);
	return peer;
}

void ibx_peer_free_if_unused(struct ibx_rdm *ep, struct ibx_peer *peer)
{
	if (peer->users || peer->directed || peer->request_count)
		return;
	ibx_list_remove(&peer->dialling_later);
	ibx_list_remove(&peer->lost);
	ibx_hash_remove(&ep->known_peers, &peer->by_address);
	free(peer);
}

void ibx_peer_put(struct ibx_rdm *ep, struct ibx_peer *peer)
{
	peer->users--;
	ibx_peer_free_if_unused(ep, peer);
}

static void free_peer(struct ibx_hash_node *node, void *unused)
{
	free(peer_of(&node->list));
}

void ibx_peers_free(struct ibx_rdm *ep)
{
	ibx_hash_visit(&ep->known_peers, free_peer, NULL);
	free(ep->peers);
}

static void forget_if_removed(struct ibx_rdm *ep, fi_addr_t index)
{
	struct ibx_peer *peer = ep->peers[index];
	union ibx_address address;

	if (!peer ||
	    (ibx_av_get(ep->av, index, &address) && !ibx_av_compare(&address, &peer->address)))
		return;
	ep->peers[index] = NULL;
	peer->index = FI_ADDR_NOTAVAIL;
	if (!--peer->places && peer->link)
		ibx_link_retire(peer->link);
	ibx_peer_put(ep, peer);
}

void ibx_peers_reopen(struct ibx_rdm *ep)
{
	/* In this order, the limit is never left open after a removal in another thread. */
	ep->view.limit = ep->chained ? 0 : ep->peer_room;
	if (ep->view.stale)
		ep->view.limit = 0;
}

void ibx_peers_refresh(struct ibx_rdm *ep)
{
	ep->view.stale = false;
	for (fi_addr_t index = 0; index < ep->peer_room; index++)
		forget_if_removed(ep, index);
	ibx_peers_reopen(ep);
}

static int make_room(struct ibx_rdm *ep, fi_addr_t index)
{
	size_t room = ibx_round_up_pow2(index + 1);
	struct ibx_peer **peers;

	if (index < ep->peer_room)
		return 0;
	/* calloc() leaves the pages of addresses that are never used untouched. */
	peers = calloc(room, sizeof(void *));
	if (!peers)
		return -FI_ENOMEM;
	for (size_t i = 0; i < ep->peer_room; i++)
		if (ep->peers[i])
			peers[i] = ep->peers[i];
	free(ep->peers);
	ep->peers = peers;
	ep->peer_room = room;
	return 0;
}

int ibx_peer_look_up(struct ibx_rdm *ep, fi_addr_t index, struct ibx_peer **found)
{
	union ibx_address address;
	struct ibx_peer *peer;

	if (unlikely(ep->view.stale))
		ibx_peers_refresh(ep);
	if (likely(index < ep->peer_room && ep->peers[index])) {
		*found = ep->peers[index];
		return 0;
	}
	if (!ibx_av_get(ep->av, index, &address))
		return ibx_fail(FI_EINVAL, EP_DATA, "address %" PRIu64 " is not in the vector",
				index);
	if (make_room(ep, index) || !(peer = ibx_peer_get(ep, &address)))
		return -FI_ENOMEM;
	ep->peers[index] = *found = peer;
	peer->places++;
	peer->index = ibx_min(peer->index, index);
	ibx_peers_reopen(ep);
	return 0;
}

fi_addr_t ibx_peer_index(struct ibx_rdm *ep, struct ibx_peer *peer)
{
	struct ibx_peer *same;
	fi_addr_t index;

	if (unlikely(ep->view.stale))
		ibx_peers_refresh(ep);
	if (likely(peer->index != FI_ADDR_NOTAVAIL))
		return peer->index;
	index = ibx_av_find(ep->av, &peer->address);
	/* It is remembered only with a place, through which its removal will be noticed. */
	if (index != FI_ADDR_NOTAVAIL && !ibx_peer_look_up(ep, index, &same) && same == peer)
		peer->index = index;
	return index;
}
