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

static struct ibx_peer *create(struct ibx_rdm *ep, const union ibx_address *address)
{
	struct ibx_peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct ibx_peer){ .ep = ep,
				   .base = peer,
				   .sender = peer,
				   .users = 1,
				   .index = FI_ADDR_NOTAVAIL,
				   .address = *address };
	ibx_list_init(&peer->contexts);
	ibx_list_init(&peer->listed_receives);
	ibx_list_init(&peer->requests);
	ibx_list_init(&peer->dialling_later);
	ibx_list_init(&peer->lost);
	return peer;
}

static struct ibx_peer *get_by_address(struct ibx_rdm *ep, const union ibx_address *address)
{
	uint64_t key = ibx_address_hash(address);
	struct ibx_peer *peer;

	IBX_LIST_FOREACH(at, ibx_hash_bucket(&ep->known_peers, key)) {
		peer = peer_of(at);
		if (!ibx_address_compare(&peer->address, address)) {
			peer->users++;
			return peer;
		}
	}
	peer = create(ep, address);
	if (peer)
		ibx_hash_add(&ep->known_peers, &peer->by_address, key);
	return peer;
}

struct ibx_peer *ibx_peer_get(struct ibx_rdm *ep, const union ibx_address *address)
{
	struct ibx_peer *peer = get_by_address(ep, address), *sender;

	if (!peer || peer->sender->ep == ibx_rdm_receiver(ep))
		return peer;
	sender = get_by_address(ibx_rdm_receiver(ep), address);
	if (!sender) {
		ibx_peer_put(peer);
		return NULL;
	}
	peer->sender = sender;
	return peer;
}

struct ibx_peer *ibx_peer_get_context(struct ibx_peer *base, uint8_t context, uint64_t side)
{
	struct ibx_peer *peer;

	IBX_LIST_FOREACH(at, &base->contexts) {
		peer = peer_of(at);
		if (peer->context == context && peer->side == side) {
			peer->users++;
			return peer;
		}
	}
	peer = create(base->ep, &base->address);
	if (!peer)
		return NULL;
	peer->base = base;
	peer->sender = base->sender;
	peer->context = context;
	peer->side = side;
	base->users++;
	ibx_list_append(&base->contexts, &peer->by_address.list);
	return peer;
}

static bool is_used(const struct ibx_peer *peer)
{
	return peer->users || peer->directed || peer->request_count || peer->base->places;
}

/* Returns the peer of which it was a user, if any. */
static struct ibx_peer *destroy(struct ibx_peer *peer)
{
	struct ibx_peer *held = peer->base != peer   ? peer->base :
				peer->sender == peer ? NULL :
						       peer->sender;

	ibx_list_remove(&peer->dialling_later);
	ibx_list_remove(&peer->lost);
	if (peer->base != peer)
		ibx_list_remove(&peer->by_address.list);
	else
		ibx_hash_remove(&peer->ep->known_peers, &peer->by_address);
	free(peer->alias);
	free(peer);
	return held;
}

void ibx_peer_free_if_unused(struct ibx_peer *peer)
{
	while (!is_used(peer) && (peer = destroy(peer)))
		peer->users--;
}

void ibx_peer_put(struct ibx_peer *peer)
{
	peer->users--;
	ibx_peer_free_if_unused(peer);
}

bool ibx_peer_has_link(const struct ibx_peer *base)
{
	IBX_LIST_FOREACH(at, &base->contexts)
		if (peer_of(at)->link)
			return true;
	return base->link;
}

struct visitor {
	void (*visit)(struct ibx_peer *peer, void *arg);
	void *arg;
};

static void visit_contexts(struct ibx_hash_node *node, void *arg)
{
	struct ibx_peer *base = peer_of(&node->list);
	const struct visitor *visitor = arg;

	base->users++;
	IBX_LIST_FOREACH(at, &base->contexts)
		visitor->visit(peer_of(at), visitor->arg);
	visitor->visit(base, visitor->arg);
	ibx_peer_put(base);
}

void ibx_peers_visit(struct ibx_rdm *ep, void (*visit)(struct ibx_peer *peer, void *arg), void *arg)
{
	ibx_hash_visit(&ep->known_peers, visit_contexts, &(struct visitor){ visit, arg });
}

static void retire(struct ibx_peer *peer, void *unused)
{
	if (peer->link)
		ibx_link_retire(peer->link);
	ibx_peer_free_if_unused(peer);
}

static void forget(struct ibx_rdm *ep, fi_addr_t index)
{
	struct ibx_peer *peer = ep->peers[index];

	ep->peers[index] = NULL;
	peer->index = FI_ADDR_NOTAVAIL;
	if (!--peer->places)
		visit_contexts(&peer->by_address, &(struct visitor){ .visit = retire });
}

void ibx_peers_forget(struct ibx_rdm *ep)
{
	for (fi_addr_t index = 0; index < ep->peer_room; index++)
		if (ep->peers[index])
			forget(ep, index);
	free(ep->peers);
	ep->peers = NULL;
	ep->view.limit = ep->peer_room = 0;
}

static bool is_removed(const struct ibx_rdm *ep, fi_addr_t index)
{
	union ibx_address address;

	return !ibx_av_get(ep->av, index, &address) ||
	       ibx_address_compare(&address, &ep->peers[index]->address);
}

void ibx_peers_reopen(struct ibx_rdm *ep)
{
	/* In this order, the limit is never left open after a removal in another thread. */
	ep->view.limit = ep->chained || ep->dormant & FI_SEND ? 0 : ep->peer_room;
	if (ep->view.stale)
		ep->view.limit = 0;
}

static void forget_if_removed(struct ibx_rdm *ep, fi_addr_t index)
{
	if (index < ep->peer_room && ep->peers[index] && is_removed(ep, index))
		forget(ep, index);
}

void ibx_peers_refresh(struct ibx_rdm *ep)
{
	fi_addr_t removed;

	while (ibx_av_next_removed(ep->av, &ep->view, &removed)) {
		forget_if_removed(ep, removed);
		for (fi_addr_t index = 0; removed == FI_ADDR_UNSPEC && index < ep->peer_room;
		     index++)
			forget_if_removed(ep, index);
	}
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

static uint64_t context_in(const struct ibx_av *av, fi_addr_t index)
{
	return av->context_bits ? index >> (64 - av->context_bits) : 0;
}

int ibx_peer_look_up(struct ibx_rdm *ep, fi_addr_t index, struct ibx_peer **found)
{
	union ibx_address address;
	struct ibx_peer *peer;

	if (unlikely(!ep->av))
		return ibx_fail(FI_ENOAV, EP_DATA,
				"no endpoint of the context is enabled to name its peers");
	index &= UINT64_MAX >> ep->av->context_bits;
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
	peer->users--;
	peer->places++;
	peer->index = ibx_min(peer->index, index);
	ibx_peers_reopen(ep);
	return 0;
}

int ibx_peer_look_up_context(struct ibx_rdm *ep, fi_addr_t index, struct ibx_peer **found)
{
	uint64_t context = context_in(ep->av, index);
	int ret = ibx_peer_look_up(ep, index, found);

	if (ret || likely(!context))
		return ret;
	if (context >= IBX_RDM_CONTEXT_LIMIT ||
	    context + ibx_address_port(&(*found)->address) > UINT16_MAX)
		return ibx_fail(FI_EINVAL, EP_DATA, "%s can have no receive context %" PRIu64,
				ibx_address_text(&(*found)->address), context);
	*found = ibx_peer_get_context(*found, context, 0);
	if (!*found)
		return -FI_ENOMEM;
	(*found)->users--;
	return 0;
}

fi_addr_t ibx_peer_index(struct ibx_peer *peer)
{
	struct ibx_rdm *ep = peer->ep;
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
