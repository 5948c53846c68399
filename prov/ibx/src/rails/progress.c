// SPDX-License-Identifier: BSD-2-Clause
#include "rails/progress.h"

#include "rails/bond.h"
#include "rails/inbox.h"
#include "rails/lane.h"
#include "rdm/progress.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `at` is a name to declare. */
#define FOR_BONDS(at, bonds) IBX_LIST_FOREACH(at, &(bonds)->transport.links)

static struct ibx_bond *bond_at(struct ibx_list *member)
{
	return ibx_container(member, struct ibx_bond, base.list);
}

static struct ibx_bonds *bonds_of(struct ibx_ticker *ticker)
{
	return (struct ibx_bonds *)ibx_container(ticker, struct ibx_rdm, rc.ticker)->bonds;
}

/* An idle bond has no errand that would fail when its peer dies. */
static void look_into_losses(struct ibx_bonds *bonds, struct ibx_member *member)
{
	member->losses = member->ep->base.statistics.connections_lost;
	FOR_BONDS(at, bonds) {
		struct ibx_lane *lane = &bond_at(at)->lanes[member - bonds->members];

		if (ibx_link_works(&lane->bond->base) && lane->state == IBX_LANE_UP &&
		    !ibx_lane_link(lane)) {
			/* Traffic leaves it now: the probe may take a timeout to fail. */
			lane->state = IBX_LANE_UNTRIED;
			ibx_lane_probe(lane);
			ibx_bond_wake(lane->bond);
		}
	}
}

static void move_count(uint64_t *to, uint64_t *from)
{
	*to += *from;
	*from = 0;
}

static void gather_statistics(struct fi_ibx_statistics *to, struct fi_ibx_statistics *from)
{
	move_count(&to->cache_hits, &from->cache_hits);
	move_count(&to->cache_misses, &from->cache_misses);
	move_count(&to->gpu.direct.count, &from->gpu.direct.count);
	move_count(&to->gpu.direct.bytes, &from->gpu.direct.bytes);
	move_count(&to->gpu.staged.count, &from->gpu.staged.count);
	move_count(&to->gpu.staged.bytes, &from->gpu.staged.bytes);
}

/* Frames come first: what a peer sent before it left counts, whatever has failed since. */
static void serve(struct ibx_task *task)
{
	struct ibx_bonds *bonds = ibx_container(task, struct ibx_bonds, task);

	IBX_FOR_MEMBERS(member, bonds)
		ibx_member_empty_inbox(bonds, member);
	ibx_errands_settle(bonds);
	IBX_FOR_MEMBERS(member, bonds) {
		gather_statistics(&bonds->ep->base.statistics, &member->ep->base.statistics);
		if (member->losses != member->ep->base.statistics.connections_lost)
			look_into_losses(bonds, member);
	}
	ibx_bonds_dispatch(bonds);
}

static void poll_members(struct ibx_bonds *bonds)
{
	bool has_news = false;

	IBX_FOR_MEMBERS(member, bonds) {
		const struct fi_ibx_statistics *statistics = &member->ep->base.statistics;

		ibx_ticker_progress(&member->ep->rc.ticker);
		has_news |= statistics->unexpected_bytes ||
			    member->losses != statistics->connections_lost;
	}
	if (has_news)
		ibx_poller_defer(&bonds->ep->rc.ticker.poller, &bonds->task);
}

static void progress(struct ibx_engine *engine)
{
	poll_members(bonds_of((struct ibx_ticker *)engine));
	ibx_rdm_ticker_ops.progress(engine);
}

static void progress_with_shm(struct ibx_engine *engine)
{
	poll_members(bonds_of((struct ibx_ticker *)engine));
	ibx_rdm_progress_with_shm(engine);
}

static bool poll_batch(struct ibx_ticker *ticker)
{
	struct ibx_bonds *bonds = bonds_of(ticker);
	bool has_more = bonds->has_more;

	bonds->has_more = false;
	return ibx_rdm_ticker_ops.poll(ticker) || has_more;
}

/* That polls them too. */
static void arm(struct ibx_ticker *ticker)
{
	struct ibx_bonds *bonds = bonds_of(ticker);

	IBX_FOR_MEMBERS(member, bonds) {
		struct ibx_engine *engine = &member->ep->rc.ticker.engine;

		bonds->has_more |= engine->arm(engine) == -FI_EAGAIN;
	}
	ibx_poller_defer(&ticker->poller, &bonds->task);
	ibx_rdm_ticker_ops.arm(ticker);
}

static void sweep(struct ibx_ticker *ticker, int64_t now)
{
	struct ibx_bonds *bonds = bonds_of(ticker);

	/* The descriptors of a device that has gone stay ready for ever. */
	IBX_FOR_MEMBERS(member, bonds)
		if (ibx_ticker_is_broken(&member->ep->rc.ticker))
			ibx_engine_unwatch(&member->ep->rc.ticker.engine, bonds->set);
	FOR_BONDS(at, bonds) {
		if (ibx_ticker_is_broken(ticker))
			ibx_link_fail(&bond_at(at)->base, FI_EIO);
		ibx_bond_sweep(bond_at(at), now);
	}
	ibx_bonds_dispatch(bonds);
	ibx_rdm_ticker_ops.sweep(ticker, now);
}

void ibx_bonds_start(struct ibx_bonds *bonds)
{
	struct ibx_ticker *ticker = &bonds->ep->rc.ticker;

	bonds->ticker_ops = ibx_rdm_ticker_ops;
	bonds->ticker_ops.poll = poll_batch;
	bonds->ticker_ops.arm = arm;
	bonds->ticker_ops.sweep = sweep;
	bonds->ep->shm.progress = progress_with_shm;
	bonds->task.run = serve;
	bonds->is_running = true;
	ticker->ops = &bonds->ticker_ops;
	ticker->engine.progress = progress;
	ticker->engine.fds[ticker->engine.fd_count++] = bonds->set;
}

void ibx_bonds_stop(struct ibx_bonds *bonds)
{
	bonds->is_running = false;
	ibx_task_cancel(&bonds->task);
}
