/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A bound window is a copy of part of a region, with a key and rights of its own, and keeps the
 * region registered. Once it is unbound, all that was acknowledged through it has been placed and
 * nothing more will be.
 */
#include "window.h"

#include <stdlib.h>

#include "device.h"
#include "memory.h"
#include "node.h"
#include "report.h"
#include "responder.h"
#include "ring.h"
#include "table.h"

#define TAG_MASK ((UINT32_C(1) << SV_KEY_TAG_BITS) - 1)
#define GENERATION_SHIFT (SV_MW_SLOT_BITS + SV_KEY_TAG_BITS)
#define GENERATIONS (SV_WINDOW_KEY >> GENERATION_SHIFT)

enum {
	WRITING = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
	/* Local write access means nothing to a window, and drivers let it pass. */
	SUPPORTED_ACCESS =
		WRITING | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE,
};

struct sv_mw {
	struct ibv_mw verbs;
	uint32_t epoch;
};

static struct sv_table_slot slots[SV_MAX_MW];
static struct sv_table windows = { .slots = slots, .capacity = SV_MAX_MW };

static int publish(struct ibv_mw *mw)
{
	struct sv_window *window;
	uint32_t generation;

	if (!sv_table_add(&windows, mw, &mw->handle))
		return sv_refuse(ENOMEM, "ibv_alloc_mw: max_mw is %d", SV_MAX_MW);
	window = &sv_segment->windows[mw->handle];
	sv_lock(&window->range.lock);
	generation = ++window->range.generation;
	mw->rkey = SV_REMOTE_KEY | SV_WINDOW_KEY | generation % GENERATIONS << GENERATION_SHIFT |
		   mw->handle << SV_KEY_TAG_BITS | (sv_mix(generation) & TAG_MASK);
	window->rkey = mw->rkey;
	window->type = mw->type;
	window->range.domain = sv_pd(mw->pd)->domain;
	sv_unlock(&window->range.lock);
	return 0;
}

struct ibv_mw *sv_window_allocate(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct sv_mw *mw;
	int error;

	if (!sv_has(type == IBV_MW_TYPE_2 ? SV_WINDOWS_2 : SV_WINDOWS_1))
		return sv_null(EOPNOTSUPP);
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return sv_refuse(sv_null(EINVAL), "ibv_alloc_mw: there is no type %d", type);
	mw = sv_object_allocate(sizeof(*mw), "ibv_alloc_mw");
	if (!mw)
		return NULL;
	mw->verbs = (struct ibv_mw){ .context = pd->context, .pd = pd, .type = type };
	mw->epoch = sv_epoch;
	sv_device_lock();
	error = publish(&mw->verbs);
	sv_device_unlock();
	if (error) {
		free(mw);
		return sv_null(error);
	}
	sv_pd(pd)->users++;
	return &mw->verbs;
}

/* The window's lock is held. Returns the number to give to place_late_write() once it is not. */
static uint32_t unbind(struct sv_window *window)
{
	uint32_t late_writer = window->late_writer;

	if (window->region)
		sv_region_of(sv_segment, window->region)->windows--;
	sv_release(&window->range.key, 0);
	window->region = 0;
	window->late_writer = 0;
	return late_writer;
}

static void place_late_write(uint32_t qp_number)
{
	struct sv_responder *responder = &sv_segment->responders[qp_number % SV_MAX_QP];

	if (!qp_number)
		return;
	sv_responder_lock(&sv_self, responder, SV_WAIT);
	if (responder->number == qp_number)
		sv_responder_place(&sv_self, responder);
	sv_unlock(&responder->lock);
}

static void withdraw(const struct ibv_mw *mw)
{
	struct sv_window *window = &sv_segment->windows[mw->handle];
	uint32_t late_writer;

	sv_device_lock();
	sv_lock(&window->range.lock);
	late_writer = unbind(window);
	window->rkey = 0;
	sv_unlock(&window->range.lock);
	place_late_write(late_writer);
	sv_table_remove(&windows, mw->handle);
	sv_device_unlock();
}

int sv_window_free(struct ibv_mw *verbs)
{
	struct sv_mw *mw = (struct sv_mw *)verbs;

	if (mw->epoch == sv_epoch)
		withdraw(verbs);
	sv_pd(verbs->pd)->users--;
	free(mw);
	return 0;
}

int sv_window_post_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int error;

	if (bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED)
		return sv_refuse(sv_errno(EINVAL),
				 "ibv_bind_mw: a window of type 1 cannot be zero-based");
	error = ibv_post_send(qp, &wr, &bad);
	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return sv_errno(error);
}

/* Returns the rule that binding this window breaks, or NULL. */
static const char *check_window(const struct sv_window *window, const struct ibv_qp *qp,
				const struct ibv_mw_bind_info *info, uint32_t rkey)
{
	if (!window->rkey || (window->rkey ^ rkey) & ~TAG_MASK)
		return "names no window";
	if (window->range.domain != sv_pd(qp->pd)->domain)
		return "belongs to another protection domain";
	if (info->mw_access_flags & ~SUPPORTED_ACCESS)
		return "can only be given remote rights";
	if (window->type == IBV_MW_TYPE_1)
		return info->mw_access_flags & IBV_ACCESS_ZERO_BASED ?
			       "is of type 1, which cannot be zero-based" :
			       NULL;
	if (window->rkey != rkey)
		return "is stale: mw->rkey must be set to the key of the last bind";
	if (window->region)
		return "is of type 2, and must be invalidated before it is bound again";
	return info->length ? NULL : "is of type 2, which cannot be bound to no bytes";
}

/* Counts one more window on the region and finds the address, or returns the rule it breaks. */
static const char *hold_region(struct sv_region *region, struct sv_access access, uint64_t *address)
{
	const char *rule = sv_region_check(region, access, address);

	if (rule)
		return rule;
	if (region->access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED))
		return "is paged on demand or zero-based, and takes no window";
	region->windows++;
	return NULL;
}

/* The window's lock is held. A bind that fails changes nothing. */
static int bind_locked(struct sv_window *window, const struct ibv_qp *qp,
		       const struct ibv_send_wr *wr, struct sv_bind_keys keys,
		       uint32_t *late_writer)
{
	const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;
	struct sv_region *region = sv_region_of(sv_segment, keys.region);
	struct sv_access access = { keys.region, sv_pd(qp->pd)->domain, IBV_ACCESS_MW_BIND,
				    info->addr, info->length };
	const char *rule = check_window(window, qp, info, keys.window);
	uint64_t address = 0;

	if (rule)
		return sv_refuse(IBV_WC_MW_BIND_ERR, "queue pair %#x: bind: rkey %#x %s",
				 qp->qp_num, keys.window, rule);
	if (info->mw_access_flags & WRITING)
		access.rights |= IBV_ACCESS_LOCAL_WRITE;
	if (info->length) {
		if (sv_lock_shared(&region->lock, SV_GIVE_UP) == SV_LOCK_STOPPED)
			return SV_BLOCKED;
		rule = hold_region(region, access, &address);
		sv_unlock(&region->lock);
	}
	if (rule)
		return sv_refuse(IBV_WC_MW_BIND_ERR, "queue pair %#x: bind: lkey %#x %s",
				 qp->qp_num, keys.region, rule);

	*late_writer = unbind(window);
	window->rkey = (window->rkey & ~TAG_MASK) | (wr->bind_mw.rkey & TAG_MASK);
	if (!info->length)
		return IBV_WC_SUCCESS;
	window->region = keys.region;
	window->qp_number = qp->qp_num;
	window->range.access = info->mw_access_flags;
	window->range.iova = info->mw_access_flags & IBV_ACCESS_ZERO_BASED ? 0 : info->addr;
	window->range.address = address;
	window->range.length = info->length;
	sv_release(&window->range.key, window->rkey ^ SV_REMOTE_KEY);
	return IBV_WC_SUCCESS;
}

int sv_window_bind(const struct ibv_qp *qp, const struct ibv_send_wr *wr, struct sv_bind_keys keys)
{
	struct sv_window *window = sv_window_of(sv_segment, keys.window);
	uint32_t late_writer = 0;
	int status;

	if (sv_lock_shared(&window->range.lock, SV_GIVE_UP) == SV_LOCK_STOPPED)
		return SV_BLOCKED;
	status = bind_locked(window, qp, wr, keys, &late_writer);
	sv_unlock(&window->range.lock);
	place_late_write(late_writer);
	return status;
}

/* Returns the rule that invalidating this window breaks, or NULL. */
static const char *check_invalidation(const struct sv_window *window, const struct ibv_qp *qp,
				      uint32_t rkey)
{
	if (window->rkey != rkey || window->type != IBV_MW_TYPE_2 || !window->region)
		return "names no bound window of type 2";
	return window->qp_number == qp->qp_num ? NULL : "was bound through another queue pair";
}

int sv_window_invalidate(const struct ibv_qp *qp, uint32_t rkey)
{
	struct sv_window *window = sv_window_of(sv_segment, rkey);
	uint32_t late_writer = 0;
	const char *rule;

	if (sv_lock_shared(&window->range.lock, SV_GIVE_UP) == SV_LOCK_STOPPED)
		return SV_BLOCKED;
	rule = check_invalidation(window, qp, rkey);
	if (!rule)
		late_writer = unbind(window);
	sv_unlock(&window->range.lock);
	place_late_write(late_writer);
	if (rule)
		return sv_refuse(IBV_WC_LOC_QP_OP_ERR, "queue pair %#x: invalidation: rkey %#x %s",
				 qp->qp_num, rkey, rule);
	return IBV_WC_SUCCESS;
}

void sv_window_forget_all(void)
{
	sv_table_clear(&windows);
}
