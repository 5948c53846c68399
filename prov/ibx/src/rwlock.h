/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A lock for what many threads read and few change. Unlike pthread_rwlock_t, readers on different
 * processors write no common cache line: each is counted on a line that its processor picks.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "compiler.h"

enum { IBX_READER_LINES = 64 };

/* It starts zeroed, but for its mutex. */
struct ibx_rwlock {
	pthread_mutex_t mutex;
	atomic_bool has_writer;
	struct {
		char gap[IBX_CACHE_LINE - sizeof(atomic_uint)];
		atomic_uint readers;
	} lines[IBX_READER_LINES];
	char gap[IBX_CACHE_LINE];
};

/* Returns what ibx_read_unlock() needs. A reader must not wait for any lock of a writer's. */
atomic_uint *ibx_read_lock(struct ibx_rwlock *lock);
void ibx_write_lock(struct ibx_rwlock *lock);
void ibx_write_unlock(struct ibx_rwlock *lock);

static inline void ibx_read_unlock(atomic_uint *readers)
{
	--*readers;
}
