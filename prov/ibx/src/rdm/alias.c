// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/alias.h"

#include <stdlib.h>

static struct ibx_alias *alias_of(struct ibx_rdm_peer *peer)
{
	if (!peer->alias)
		peer->alias = calloc(1, sizeof(*peer->alias));
	return peer->alias;
}

union ibx_address ibx_alias_identify(struct ibx_rdm *ep, const union ibx_address *caller,
				     const struct ibx_hello *hello)
{
	const struct ibx_rdm_peer *known =
		(struct ibx_rdm_peer *)ibx_hash_find(&ep->receiver.peers.by_address, hello->alias);

	return hello->alias_is_own && known && known->alias &&
			       !ibx_address_compare(&known->alias->detour, caller) ?
		       known->base.address :
		       *caller;
}

int64_t ibx_alias_choose_side(struct ibx_rdm_peer *peer, const union ibx_address *entrance,
			      const struct ibx_hello *hello)
{
	const union ibx_address *name = &ibx_rdm_of(&peer->first)->rc.transport.name;
	uint64_t hash = hello->alias_is_own ? 0 : hello->alias;
	bool by_name = !hash && ibx_address_same_host(entrance, name);
	uint64_t side = by_name ? 0 : (hash ? hash : ibx_address_hash(entrance)) >> 2 | 1;

	if (side == (peer->alias ? peer->alias->side : 0))
		return 0;
	if (ibx_peer_has_link(peer))
		return side + 1;
	if (!alias_of(peer))
		return -1;
	*peer->alias = (struct ibx_alias){ *entrance, hash, side, peer->alias->detour };
	return 0;
}

bool ibx_alias_take_detour(struct ibx_session *session, const void *host)
{
	struct ibx_alias *alias = alias_of(ibx_peer_of(session));

	if (!alias)
		return false;
	alias->detour = session->inflow.peer->address;
	memcpy(ibx_address_host(&alias->detour), host, ibx_address_host_size(&alias->detour));
	session->dialling.takes_detour = true;
	return true;
}

void ibx_alias_route(struct ibx_session *session, struct ibx_dial *dial)
{
	const struct ibx_alias *alias = ibx_peer_of(session)->alias;

	if (!alias)
		return;
	if (alias->side) {
		dial->from = alias->entrance;
		dial->hello.alias = alias->hash;
		dial->hello.alias_is_own = alias->hash != 0;
	}
	/* Only once: the next server at the alias may have another name. */
	if (session->dialling.takes_detour) {
		dial->to = alias->detour;
		dial->hello.alias = session->inflow.peer->by_address.key;
		dial->hello.alias_is_own = false;
	}
	session->dialling.takes_detour = false;
}
