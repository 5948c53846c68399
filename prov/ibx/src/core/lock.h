/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The locking model.
 *
 * Endpoints, completion queues, counters and shared contexts each have a lock. Binding two of them
 * joins their locks into one *group*, for good. Whoever holds one lock holds its whole group.
 *
 * A group is a mutex, with a short cut for a *holder* that has taken it many times in a row: each
 * lock that the holder then takes is *opened* to it, and costs it two plain stores and a load.
 * Anybody else takes the mutex and shuts those locks. That is Dekker's algorithm, in which the one
 * who shuts pays for both memory barriers, with membarrier(2). contrib/checks/lock.pml models it.
 *
 * Event queues, and the connection state of MSG endpoints, are under the fabric's lock, because an
 * event queue belongs to no domain. It is taken after a group's. So code that runs for an event
 * queue changes only atomic flags of the data path, unless ibx_lock_try() lets it in.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "list.h"

enum ibx_lock_kind {
	/* The application keeps its threads apart, so together they are one holder. */
	IBX_LOCK_SERIALIZED,
	/* Each thread is a holder. */
	IBX_LOCK_THREADED,
	/* It is never opened or joined, and its holder may take it again. */
	IBX_LOCK_RECURSIVE,
};

enum { IBX_SHUT, IBX_ANY_THREAD };
enum { IBX_SEATS = 8 };

struct ibx_lock {
	/* IBX_SHUT, IBX_ANY_THREAD, or the sum of a thread's id and its seat. */
	_Atomic uintptr_t open_to;
	/*
	 * A holder marks its seat while it is inside, and clears all as it leaves. Seat 0 is that
	 * of IBX_ANY_THREAD. Each other is one thread's for ever, since a thread that was stopped
	 * on its way in may write to it at any later time. Threads that find no seat use the mutex.
	 */
	union {
		atomic_bool seats[IBX_SEATS];
		_Atomic uint64_t all;
	} inside;
	/* How often the mutex has been taken through it. */
	unsigned int depth;

	/* Only for assertions: what its holder held before. */
	const struct ibx_lock *outer;
	enum ibx_lock_kind kind;
	struct ibx_lock_group *group;
	struct ibx_list among_open;
	uintptr_t seated[IBX_SEATS];
};

int ibx_lock_init(struct ibx_lock *lock, enum ibx_lock_kind kind);

/* The caller of these two holds no lock. Destroying is harmless for one that is only zeroed. */
void ibx_lock_destroy(struct ibx_lock *lock);
void ibx_lock_join(struct ibx_lock *lock, struct ibx_lock *other);

/*
 * For a thread that the application does not keep apart from its own. It never waits, and returns
 * false if somebody holds the group or is waiting for it. Otherwise ibx_unlock() follows.
 */
bool ibx_lock_try(struct ibx_lock *lock);

/* Only for ibx_lock() and ibx_unlock(). */
void ibx_lock_mutex(struct ibx_lock *lock);
void ibx_unlock_mutex(struct ibx_lock *lock);

/* Only for assertions: the innermost lock of a group that the calling thread holds. */
extern __thread const struct ibx_lock *ibx_lock_held;
bool ibx_locks_are_joined(const struct ibx_lock *lock, const struct ibx_lock *other);

#define ibx_assert_locked(lock) \
	ibx_assert(ibx_lock_held != NULL && ibx_locks_are_joined(ibx_lock_held, lock))

IBX_INLINE void ibx_lock_note(struct ibx_lock *lock, bool is_held)
{
#ifdef IBX_ASSERTS
	if (lock->kind == IBX_LOCK_RECURSIVE)
		return;
	assert(is_held != (ibx_lock_held == lock));
	if (is_held)
		lock->outer = ibx_lock_held;
	ibx_lock_held = is_held ? lock : lock->outer;
#endif
}

/* A multiple of IBX_SEATS. A call would make every fast path save its arguments. */
IBX_INLINE uintptr_t ibx_thread_id(void)
{
#if defined(__aarch64__) || (defined(__x86_64__) && (__GNUC__ >= 11 || __clang_major__ >= 14))
	return (uintptr_t)__builtin_thread_pointer();
#else
	return pthread_self();
#endif
}

IBX_INLINE void ibx_lock_mark(struct ibx_lock *lock, uintptr_t seat, bool is_inside)
{
	atomic_store_explicit(&lock->inside.seats[seat], is_inside, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
}

/*
 * The short cut alone, for a fast path: a call to the mutex would make it save its arguments. If
 * this returns true, ibx_lock_leave() follows.
 */
IBX_INLINE bool ibx_lock_enter(struct ibx_lock *lock)
{
	uintptr_t open_to, seat;

	ibx_lock_mark(lock, 0, true);
	open_to = atomic_load_explicit(&lock->open_to, memory_order_acquire);
	if (unlikely(open_to != IBX_ANY_THREAD)) {
		seat = open_to - ibx_thread_id();
		if (unlikely(seat >= IBX_SEATS)) {
			ibx_lock_mark(lock, 0, false);
			return false;
		}
		ibx_lock_mark(lock, seat, true);
		if (unlikely(atomic_load_explicit(&lock->open_to, memory_order_acquire) !=
			     open_to)) {
			ibx_lock_mark(lock, seat, false);
			return false;
		}
	}
	ibx_lock_note(lock, true);
	return true;
}

IBX_INLINE void ibx_lock_leave(struct ibx_lock *lock)
{
	ibx_lock_note(lock, false);
	atomic_store_explicit(&lock->inside.all, 0, memory_order_release);
}

IBX_INLINE void ibx_lock(struct ibx_lock *lock)
{
	ibx_assert(!ibx_lock_held || lock->kind == IBX_LOCK_RECURSIVE);
	if (unlikely(!ibx_lock_enter(lock)))
		ibx_lock_mutex(lock);
}

IBX_INLINE void ibx_unlock(struct ibx_lock *lock)
{
	if (unlikely(lock->depth))
		ibx_unlock_mutex(lock);
	else
		ibx_lock_leave(lock);
}

IBX_INLINE void ibx_unlock_at(struct ibx_lock **lock)
{
	ibx_unlock(*lock);
}

/* Holds the lock until the end of the block. */
#define IBX_HOLD(lock) \
	struct ibx_lock *ibx_held __attribute__((cleanup(ibx_unlock_at))) = (lock); \
	ibx_lock(ibx_held)
