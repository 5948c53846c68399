/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RDM endpoint, as its files share it. All of it is under its lock. The same structure
 * is a pair of contexts of a scalable endpoint.
 */
#pragma once

#include "core/keys.h"
#include "core/principal.h"
#include "core/targets.h"
#include "link/rc/rc.h"
#include "link/shm/shm.h"
#include "link/ud/ud.h"
#include "rdm/match/receiver.h"
#include "settings.h"

struct ibx_call;
struct ibx_rdm;

/* How an endpoint gets its `bonds`. Opening and closing are without the lock. */
struct ibx_bonding {
	int (*open)(struct ibx_rdm *ep);
	/* After its other transports have started, and before they stop. */
	void (*start)(struct ibx_rdm *ep);
	void (*stop)(struct ibx_rdm *ep);
	void (*close)(struct ibx_rdm *ep);
};

struct ibx_rdm {
	union {
		struct ibx_endpoint base;
		struct ibx_receiver receiver;
	};
	struct ibx_rc rc;
	struct ibx_shm shm;
	/* FI_OPT_SHARED_MEMORY_PERMITTED. */
	bool permits_shm;
	/* Of FI_SEND, FI_READ, FI_WRITE and FI_RECV, those that are not enabled. */
	uint32_t dormant;
	/* A transmit with one of these flags is reported. */
	uint32_t owed;

	struct ibx_op *unused_ops;
	/*
	 * By id, the messages on offer; and by context, the requests that wait in their sessions.
	 */
	struct ibx_hash offers, requests;
	uint32_t next_offer;
	/* The link on which FI_MORE holds work back. Until that ends no call takes a fast path. */
	struct ibx_link *chained;

	/* Sessions: those that are held back, and those that wait for their time to be dialled. */
	struct ibx_list held, dialling_later;
	int64_t next_dial;
	/* Peers: from the loss of a link until the next one opens. */
	struct ibx_list lost;

	/* See rdm/hold.h: how many are held, and the rations by whether their peers are wanted. */
	size_t held_count;
	struct ibx_rations {
		size_t left;
		int64_t renewed_at;
	} rations[2];

	/* See rdm/cap.h. */
	struct ibx_cap {
		/* The setting, or less while the device is short; and what it may be exceeded by.
		 */
		size_t limit, excess;
		/* The sessions that cannot do without a queue pair, and since when none has got
		 * one. */
		struct ibx_list waiting;
		int64_t stuck_since;
		/* The least heat that a link had at the last sweep. */
		uint32_t coldest;
	} cap;
	/* For rdm/heat.h. */
	uint32_t sweeps;
	struct ibx_ud ud;

	/* See rdm/keyring.h and rdm/grant.h. Only a domain with chosen keys has these. */
	struct ibx_keyring {
		struct ibx_hash by_key;
		/* All entries, with the next to be reused first. */
		struct ibx_list all;
		size_t count;
		/* A byte for each, which peers can write. */
		struct ibx_tokens tokens;
	} keyring;
	struct ibx_grantor grantor;
	struct ibx_hash grants;
	bool has_stopped_granting;
	/* ibx_stale_regions, when no grant of a stale region's hard key was left. */
	unsigned int stale_regions;

	/* See rdm/served.h: what peers have done while FI_RECV was dormant. */
	struct ibx_early_accesses {
		struct ibx_list entries;
		uint64_t reads, writes;
	} early;

	/* See rdm/call.h. */
	ssize_t (*divert)(struct ibx_rdm *ep, const struct ibx_call *call);
	/* See rdm/deferred.h: those whose calls are to be made, in order, and the rest. */
	struct ibx_deferrals {
		struct ibx_list due, others;
		struct ibx_task task;
		bool is_running;
	} deferrals;

	/* See rdm/rider.c. The carrier is NULL unless this is a rider. */
	struct ibx_riding {
		struct ibx_rdm *carrier;
		struct ibx_principal principal;
	} riding;

	/* NULL without rails. See rdm/bonding.h. */
	const struct ibx_bonding *bonding;
	struct ibx_transport *bonds;
	/* NULL, or see rdm/tether.h. */
	struct ibx_tether *tether;
	/* NULL, or what it is a context of. */
	struct ibx_scalable *scalable;
	struct ibx_target target;
	/* For fi_close() to return: why something that was promised did not arrive. */
	int broken_promise;
};

#define IBX_RDM_TX_FLAGS \
	(FI_COMPLETION | FI_INJECT | FI_MORE | FI_FENCE | FI_REMOTE_CQ_DATA | IBX_NO_ENTRY | \
	 (IBX_LEVEL_FLAGS & ~FI_COMMIT_COMPLETE))

/* What `dormant` has for FI_TRANSMIT and FI_RECV. */
static inline uint32_t ibx_rdm_calls_in(uint64_t directions)
{
	return (directions & FI_TRANSMIT ? IBX_TX_COUNTED : 0) | (directions & FI_RECV);
}

static inline int ibx_rdm_check_call(const struct ibx_rdm *ep, uint64_t direction)
{
	return ibx_endpoint_check_call(&ep->base, direction, !(ep->dormant & direction),
				       ibx_ticker_is_broken(&ep->rc.ticker));
}

/* The endpoint that has its links. */
static inline struct ibx_rdm *ibx_rdm_carrier(struct ibx_rdm *ep)
{
	return ep->riding.carrier ? ep->riding.carrier : ep;
}

static inline bool ibx_rdm_is_closing(const struct ibx_rdm *ep)
{
	return ep->rc.transport.is_closing;
}

/* Whether the application takes a transmit with these flags for sent, without hearing of it. */
static inline bool ibx_rdm_is_promise(const struct ibx_rdm *ep, uint32_t flags)
{
	return flags & (FI_SEND | FI_WRITE) &&
	       (!(flags & ep->owed) || (flags & FI_INJECT && !(flags & FI_MATCH_COMPLETE)));
}

/* Follows every change to `chained` or `dormant`. */
static inline void ibx_rdm_gate_peers(struct ibx_rdm *ep)
{
	ibx_peers_shut(&ep->receiver.peers, ep->chained || ep->dormant & FI_SEND);
}

/* Runs the tasks of its links now, and not at the next poll. */
static inline void ibx_rdm_run_tasks(struct ibx_rdm *ep)
{
	if (unlikely(ibx_poller_has_tasks(&ep->rc.ticker.poller)))
		ibx_poller_run_tasks(&ep->rc.ticker.poller);
}

/* Has the next poll make the calls that are due, if there are any. */
static inline void ibx_rdm_wake_deferrals(struct ibx_rdm *ep)
{
	if (!ep->deferrals.task.run || ibx_list_is_empty(&ep->deferrals.due))
		return;
	ibx_poller_defer(&ep->rc.ticker.poller, &ep->deferrals.task);
	ibx_ticker_hasten(&ep->rc.ticker);
}

/* With shared memory alone, reads and writes still need it. */
static inline bool ibx_rdm_has_rc(const struct ibx_rdm *ep)
{
	return ibx_settings_allow(IBX_TRANSPORT_RC) || !ibx_ud_is_on(&ep->ud);
}

static inline bool ibx_link_is_ud(const struct ibx_link *link)
{
	return link->transport == &((struct ibx_rdm *)link->transport->ep)->ud.transport;
}

static inline bool ibx_link_is_rc(const struct ibx_link *link)
{
	return link->transport == &((struct ibx_rdm *)link->transport->ep)->rc.transport;
}

static inline bool ibx_link_is_bond(const struct ibx_link *link)
{
	return link->transport == ((struct ibx_rdm *)link->transport->ep)->bonds;
}

/* By the type of a message's first packet. */
static inline struct fi_ibx_traffic *ibx_traffic_of(struct fi_ibx_messages *messages, uint8_t type)
{
	if (type == IBX_PACKET_MESSAGE)
		return &messages->eager;
	return type == IBX_PACKET_PUSH ? &messages->pushed : &messages->rendezvous;
}
