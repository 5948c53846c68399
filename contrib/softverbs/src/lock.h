/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A lock that works in shared memory and outlives its holder. The word names the holding process,
 * so a waiter can take over from a dead one, and can decline to wait for a stopped one. All zeroes
 * is unlocked. It makes no system call unless it is contended.
 */
#ifndef SV_LOCK_H
#define SV_LOCK_H

#include "base.h"

struct sv_lock {
	_Atomic uint64_t holder;
};

enum sv_lock_result {
	SV_LOCK_TAKEN,
	/* Taken from a dead process: what the lock guards may need repair. */
	SV_LOCK_INHERITED,
	/* Not taken. */
	SV_LOCK_STOPPED,
};

/* What to do when the holder is a stopped process. */
enum sv_patience { SV_GIVE_UP, SV_WAIT };

extern uint64_t sv_lock_identity;

/* Must succeed in a process before it takes any lock. Returns an errno. */
int sv_lock_identify(void);

enum sv_lock_result sv_lock_contended(struct sv_lock *lock, enum sv_patience patience);

static inline enum sv_lock_result sv_lock_shared(struct sv_lock *lock, enum sv_patience patience)
{
	uint64_t nobody = 0;

	if (atomic_compare_exchange_strong_explicit(&lock->holder, &nobody, sv_lock_identity,
						    memory_order_acquire, memory_order_relaxed))
		return SV_LOCK_TAKEN;
	return sv_lock_contended(lock, patience);
}

static inline void sv_lock(struct sv_lock *lock)
{
	sv_lock_shared(lock, SV_WAIT);
}

static inline void sv_unlock(struct sv_lock *lock)
{
	sv_release(&lock->holder, 0);
}

#endif
