// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/alias.h"

#include <stdlib.h>

static struct ibx_alias *alias_of(struct ibx_peer *base)
{
	if (!base->alias)
		base->alias = calloc(1, sizeof(*base->alias));
	return base->alias;
}

/* The name under which we know a server that dials us after a detour. */
static union ibx_address identify(struct ibx_rdm *ep, union ibx_address caller, uint64_t hash)
{
	struct ibx_hash_node *node = ibx_hash_find(&ep->known_peers, hash);
	const struct ibx_peer *known =
		node ? ibx_container(node, struct ibx_peer, by_address) : NULL;

	return known && known->alias && !ibx_address_compare(&known->alias->detour, &caller) ?
		       known->address :
		       caller;
}

/* Returns 0 for the peer itself, a number for one of its side peers, or -1 if memory is short. */
static int64_t choose_side(struct ibx_peer *base, union ibx_address entrance, uint64_t hash)
{
	bool by_name = !hash && ibx_address_same_host(&entrance, &base->ep->name);
	uint64_t side = by_name ? 0 : (hash ? hash : ibx_address_hash(&entrance)) >> 2 | 1;

	if (side == (base->alias ? base->alias->side : 0))
		return 0;
	if (ibx_peer_has_link(base))
		return side + 1;
	if (!alias_of(base))
		return -1;
	*base->alias = (struct ibx_alias){ entrance, hash, side, base->alias->detour };
	return 0;
}

struct ibx_peer *ibx_alias_get_caller(struct ibx_rdm *ep, const struct ibx_connection *request,
				      const struct ibx_hello *hello)
{
	union ibx_address caller = ibx_connection_peer(request),
			  entrance = ibx_connection_name(request);
	struct ibx_peer *base, *peer;
	int64_t side;

	ibx_address_set_port(&caller, hello->port);
	if (hello->alias_is_own)
		caller = identify(ep, caller, hello->alias);
	base = ibx_peer_get(ep, &caller);
	if (!base)
		return NULL;
	side = choose_side(base, entrance, hello->alias_is_own ? 0 : hello->alias);
	if (!side && !hello->own_context)
		return base;
	peer = side < 0 ? NULL : ibx_peer_get_context(base, hello->own_context, side);
	ibx_peer_put(base);
	return peer;
}

bool ibx_alias_take_detour(struct ibx_peer *peer, const void *host)
{
	struct ibx_alias *alias = alias_of(peer->base);

	if (!alias)
		return false;
	alias->detour = peer->address;
	memcpy(ibx_address_host(&alias->detour), host, ibx_address_host_size(&alias->detour));
	peer->takes_detour = true;
	return true;
}

void ibx_alias_route(struct ibx_peer *peer, union ibx_address *from, union ibx_address *to,
		     struct ibx_hello *hello)
{
	const struct ibx_alias *alias = peer->base->alias;

	if (!alias)
		return;
	if (alias->side) {
		*from = alias->entrance;
		hello->alias = alias->hash;
		hello->alias_is_own = alias->hash != 0;
	}
	/* Only once: the next server at the alias may have another name. */
	if (peer->takes_detour) {
		*to = alias->detour;
		hello->alias = peer->base->by_address.key;
		hello->alias_is_own = false;
	}
	peer->takes_detour = false;
}
