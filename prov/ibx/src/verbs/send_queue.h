// SPDX-License-Identifier: BSD-2-Clause
/*
 * The send half of a queue pair: a ring with one slot for each work request.
 *
 * - A request's wr_id is its slot. Requests finish in order, so one completion retires every slot
 *   up to its own, and only work that owes the application something has to be signaled.
 * - Every slot holds one entry of the device's completion queue, signaled or not, because a flush
 *   completes them all. That queue therefore cannot overrun.
 * - Work that has a slot is accepted, and ends exactly once through the owner's callbacks. If the
 *   device refuses it, the queue stops and the work fails with everything else.
 */
#pragma once

#include <rdma/fabric.h>

#include "verbs/poller.h"

enum {
	IBX_SQ_MIN_CAPACITY = 16,
	/* Beyond its capacity: the queue's own requests before and after one, and the marker. */
	IBX_SQ_SPARE = 3,
	/* A device flushes a queue in microseconds. This is for one that has stopped working. */
	IBX_FLUSH_TIMEOUT_MS = 2000,
};

/* The flags that the queue acts on. They take a request off the fast path. */
#define IBX_SQ_FLAGS (FI_MORE | FI_FENCE | FI_DELIVERY_COMPLETE)

enum ibx_work_kind {
	/* The queue's own, or another that nobody waits for. */
	IBX_WORK_NONE,
	/* A request of an operation that ends with a later one. */
	IBX_WORK_PART,
	/* An application's operation. Owners may define further kinds. */
	IBX_WORK_OPERATION,
};

struct ibx_work {
	void *context;
	/* libfabric's operation and completion flags, which all lie in the low 32 bits. */
	uint32_t flags;
	uint32_t kind;
};

struct ibx_send_slot {
	struct ibx_work work;
	struct ibx_send_queue *queue;
};

/* What the send queues of one endpoint share. */
struct ibx_sender {
	struct ibx_poller *poller;
	/* Free entries in the poller's queue. */
	int credits;
	/* From here down all work is signaled, so that idle queues cannot hold the last credits. */
	int low_credits;
	/* Work with one of these flags owes a completion. */
	uint32_t owed;
	/* Eight registered bytes, for results that nobody wants. */
	struct ibv_sge sink;
	struct ibx_staged *unused;
};

struct ibx_send_queue {
	struct ibv_qp *qp;
	struct ibx_sender *sender;
	struct ibx_send_slot *slots;
	uint32_t head, tail, mask;
	/* The capacity, or 0 while requests have to go through ibx_sq_submit(). */
	uint32_t fast_capacity;
	/* How many requests may yet follow each other unsignaled. */
	uint32_t quiet_left, quiet_limit;
	uint32_t capacity;

	/* Requests that have slots but are held back, for FI_MORE or behind FI_FENCE. */
	struct ibx_staged *first_staged, *last_staged;
	/* FI_DELIVERY_COMPLETE work is waiting for a read of the peer's flush word to follow it. */
	bool flush_owed;
	uint32_t flush_key;

	/* Once stopped: the first slot that the device never saw, and a request to follow it. */
	bool stopped, draining;
	uint32_t unposted;
	struct ibx_send_slot marker;
	/* Why an IBX_WORK_PART failed, kept for the end of its operation. */
	enum ibv_wc_status part_status;

	/* The owner's task, which has to call ibx_sq_service() and end a stopped queue. */
	struct ibx_task task;
};

typedef void ibx_work_done(struct ibx_send_queue *sq, const struct ibx_work *work);
typedef void ibx_work_failed(struct ibx_send_queue *sq, const struct ibx_work *work,
			     enum ibv_wc_status status);

void ibx_sender_release(struct ibx_sender *sender);

/* The queue pair must have been made for capacity + IBX_SQ_SPARE requests. */
int ibx_sq_open(struct ibx_send_queue *sq, struct ibx_sender *sender, struct ibv_qp *qp,
		uint32_t capacity, void (*task)(struct ibx_task *task));

/* Forgets all work. The queue pair must be gone, and its completions polled. */
void ibx_sq_close(struct ibx_send_queue *sq);

/*
 * Makes sure that the next ibx_sq_submit() of count requests has all that it needs. Returns 0,
 * -FI_EAGAIN until completions free some room, or -FI_ENOMEM.
 */
int ibx_sq_reserve(struct ibx_send_queue *sq, uint32_t count);

/*
 * Takes the requests of one operation, after ibx_sq_reserve(). The caller fills in opcodes, SGEs,
 * remote addresses and IBV_SEND_INLINE. Requests and inline data are free again on return.
 */
void ibx_sq_submit(struct ibx_send_queue *sq, struct ibv_send_wr *requests, uint32_t count,
		   struct ibx_work work);

/* Posts all that need no longer be held back. */
void ibx_sq_service(struct ibx_send_queue *sq);

/* Posts a signaled empty write, which retires all earlier work and tests the path to the peer. */
int ibx_sq_probe(struct ibx_send_queue *sq);

/* Posts no more, and defers the owner's task. Safe in a completion handler. */
void ibx_sq_halt(struct ibx_send_queue *sq);

/*
 * Halts, and puts the queue pair in error. sq->draining stays true until the device has accounted
 * for all that it was given; the owner then destroys the queue pair and calls ibx_sq_cancel().
 */
void ibx_sq_stop(struct ibx_send_queue *sq);
void ibx_sq_cancel(struct ibx_send_queue *sq, ibx_work_failed *failed);

/* Handles a failed completion. The owner's task will find the queue stopped. */
void ibx_sq_fail(struct ibx_send_slot *last, enum ibv_wc_status status, ibx_work_done *done,
		 ibx_work_failed *failed);

IBX_COLD void ibx_sq_refused(struct ibx_send_queue *sq, uint32_t first_refused, int error);

IBX_INLINE uint32_t ibx_sq_used(const struct ibx_send_queue *sq)
{
	return sq->head - sq->tail;
}

/* Whether some work will not retire until a signaled request follows it. */
static inline bool ibx_sq_has_quiet_tail(const struct ibx_send_queue *sq)
{
	return sq->quiet_left != sq->quiet_limit;
}

/* Whether ibx_sq_post() may take a request with these flags. */
IBX_INLINE bool ibx_sq_is_clear(const struct ibx_send_queue *sq, uint64_t flags)
{
	return ibx_sq_used(sq) < sq->fast_capacity && !(flags & IBX_SQ_FLAGS) &&
	       sq->sender->credits > sq->sender->low_credits;
}

IBX_INLINE void ibx_sq_assign(struct ibx_send_queue *sq, struct ibv_send_wr *request,
			      struct ibx_work work, bool signal)
{
	struct ibx_send_slot *slot = &sq->slots[sq->head++ & sq->mask];

	slot->work = work;
	sq->sender->credits--;
	request->wr_id = (uintptr_t)slot;
	request->next = NULL;
	if (signal) {
		request->send_flags |= IBV_SEND_SIGNALED;
		sq->quiet_left = sq->quiet_limit;
	} else {
		sq->quiet_left--;
	}
}

IBX_INLINE void ibx_sq_post(struct ibx_send_queue *sq, struct ibv_send_wr *request,
			    struct ibx_work work)
{
	struct ibv_send_wr *refused;
	int ret;

	ibx_sq_assign(sq, request, work, work.flags & sq->sender->owed || !sq->quiet_left);
	ret = ibv_post_send(sq->qp, request, &refused);
	if (unlikely(ret))
		ibx_sq_refused(sq, sq->head - 1, ret);
}

IBX_INLINE struct ibx_send_slot *ibx_sq_pop(struct ibx_send_queue *sq)
{
	sq->sender->credits++;
	return &sq->slots[sq->tail++ & sq->mask];
}

/* Handles a successful completion: calls done for the work up to last that is owed one. */
IBX_INLINE void ibx_sq_retire(struct ibx_send_slot *last, ibx_work_done *done)
{
	struct ibx_send_queue *sq = last->queue;
	struct ibx_send_slot *slot;

	do {
		slot = ibx_sq_pop(sq);
		if (slot->work.flags & sq->sender->owed)
			done(sq, &slot->work);
	} while (slot != last);
	if (unlikely(sq->first_staged))
		ibx_poller_defer(sq->sender->poller, &sq->task);
}
