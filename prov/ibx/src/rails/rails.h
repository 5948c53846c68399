// SPDX-License-Identifier: BSD-2-Clause
/*
 * The transport whose links, the *bonds*, span several rails. docs/architecture.md has the picture.
 *
 * An endpoint has a *member* on each rail: a hidden RDM endpoint on RC alone, which it drives and
 * whose lock it shares. A bond has a *lane* for each member that has a partner at the peer. Its
 * packets take one lane, the *current* one, and its large messages take all that work.
 */
#pragma once

#include "rails/wire.h"
#include "rdm/op.h"

enum { IBX_BOND_WINDOW = 64 };

struct ibx_member {
	struct ibx_rdm *ep;
	struct fid_av *av;
	/* Among its domain's rails. */
	int rail;
	uint32_t speed;
	/* Its count of lost connections, when that was last looked at. */
	uint64_t losses;
};

struct ibx_bonds {
	struct ibx_transport transport;
	struct ibx_rdm *ep;
	int count;
	struct ibx_member members[IBX_RAIL_LIMIT];
	/* An epoll set of all the members' descriptors. */
	int set;
	/* Those of the endpoint's ticker, with the members. */
	struct ibx_ticker_ops ticker_ops;
	bool is_running, has_more;
	/* The errands that their members have reported, and the task that sees to them. */
	struct ibx_list reported;
	struct ibx_task task;
	/* All bonds that have yet to end; and how many that have ended wait for their errands. */
	struct ibx_hash by_handle;
	size_t lingering;
	/* Those that a peer has requested, and that have yet to open. */
	size_t unopened;
	/* Frames of the largest size, for when memory is short. */
	struct ibx_frame *stock[IBX_ACCESS_WINDOW];
	uint32_t stock_count;
	uint64_t next_tag;
	/* Receives the slices that nobody waits for any more. */
	struct ibx_principal bin;
};

struct ibx_lane {
	struct ibx_bond *bond;
	struct ibx_member *member;
	/* It is up from when the peer is heard on it, until something fails on it. */
	enum { IBX_LANE_NONE, IBX_LANE_DOWN, IBX_LANE_UNTRIED, IBX_LANE_UP } state;
	/* It has failed since the bond's task last ran; and has been up since it last failed. */
	bool is_upset, has_worked;
	/* The partner, and its place in the member's address vector. */
	union ibx_address peer;
	fi_addr_t place;
	/* That of the slower port; and of late, its bytes and the microseconds with a slice under
	 * way. */
	uint32_t speed;
	struct ibx_pace {
		uint64_t bytes, time;
		int64_t since;
	} pace;
	/* A bit for each kind of signal that its member has yet to report. */
	uint32_t signals;
	/* The slices that it is to bring. */
	struct ibx_list slices;
	unsigned int slice_count;
};

/* Work that the owner may be waiting for: a numbered frame, or a read or a write. */
struct ibx_chore {
	struct ibx_list list;
	uint64_t mark;
	/* NULL, or the io to which it holds a reference. */
	struct ibx_io *io;
};

struct ibx_bond {
	struct ibx_link base;
	/* Its key is our handle. */
	struct ibx_hash_node by_handle;
	uint64_t their_handle;
	struct ibx_task task;
	/* See rails/errand.h: all of them, and how many are in the application's memory. */
	struct ibx_list errands;
	size_t borrowers;
	/* Its owner is done with it, and it only waits for those; and the peer knows of its end. */
	bool has_ended, is_end_known;
	/* The last failure of a lane; and whether any was the peer's doing. */
	int error, status;
	bool was_turned_down;
	/* Errands that have been reported as failed, and have yet to end. */
	unsigned int unseen_failures;
	/* Until it opens: what it repeats, and since when. */
	struct ibx_wire_greeting *greeting;
	int64_t created_at;
	bool was_requested;
	/* Those that have not ended, in order; and how many there have been. */
	struct ibx_list chores;
	uint64_t marks, swept_marks;
	/* 0, or the mark of the one that the peer has refused. */
	uint64_t refused;
	/* See rails/stream.h. */
	struct ibx_stream {
		/* Those that have no acknowledgement, and the first that is not on the current
		 * lane. */
		struct ibx_list frames, *next;
		/* How many of ours there have been, and were acknowledged; and of the peer's. */
		uint32_t numbered, acked, taken;
		/* NULL, or the lane that is owed a receipt. */
		struct ibx_lane *creditor;
		unsigned int in_flight, silent_sweeps;
	} stream;
	/* See rails/relay.h: how many there are, and how many of them packets have to wait for. */
	unsigned int relays, barriers;
	/* See rails/stripe.h: the messages that it fetches, and how many slices it sends. */
	struct ibx_list stripes;
	unsigned int loans;
	struct ibx_lane *current, lanes[];
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the first of each is a name to declare. */
#define IBX_FOR_MEMBERS(member, bonds) \
	for (struct ibx_member *member = (bonds)->members; \
	     member < (bonds)->members + (bonds)->count; member++)
#define IBX_FOR_LANES(lane, bond) \
	for (struct ibx_lane *lane = (bond)->lanes; \
	     lane < (bond)->lanes + ibx_bonds_of(bond)->count; lane++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline struct ibx_bonds *ibx_bonds_of(const struct ibx_bond *bond)
{
	return (struct ibx_bonds *)bond->base.transport;
}

static inline void ibx_bond_wake(struct ibx_bond *bond)
{
	if (!bond->has_ended)
		ibx_poller_defer(&ibx_bonds_of(bond)->ep->rc.ticker.poller, &bond->task);
}

/* Has the members post the errands that they have been given. */
static inline void ibx_bonds_dispatch(struct ibx_bonds *bonds)
{
	IBX_FOR_MEMBERS(member, bonds)
		ibx_rdm_run_tasks(member->ep);
}

static inline void ibx_chore_begin(struct ibx_bond *bond, struct ibx_chore *chore,
				   struct ibx_io *io)
{
	*chore = (struct ibx_chore){ .mark = ++bond->marks, .io = io };
	ibx_list_append(&bond->chores, &chore->list);
	if (io)
		io->references++;
}

/* An error here is one of the io alone. */
static inline void ibx_chore_end(struct ibx_bond *bond, struct ibx_chore *chore, int error)
{
	ibx_list_remove(&chore->list);
	if (chore->io)
		ibx_link_on_done(&bond->base, chore->io, NULL, 0, error, 0);
	ibx_link_unstall(&bond->base);
}
