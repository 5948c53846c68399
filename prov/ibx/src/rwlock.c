// SPDX-License-Identifier: BSD-2-Clause
#include "rwlock.h"

#include <sched.h>
#include <stdbool.h>

atomic_uint *ibx_read_lock(struct ibx_rwlock *lock)
{
	atomic_uint *readers =
		&lock->lines[(unsigned int)sched_getcpu() % IBX_READER_LINES].readers;

	++*readers;
	if (unlikely(lock->has_writer)) {
		--*readers;
		pthread_mutex_lock(&lock->mutex);
		++*readers;
		pthread_mutex_unlock(&lock->mutex);
	}
	return readers;
}

void ibx_write_lock(struct ibx_rwlock *lock)
{
	pthread_mutex_lock(&lock->mutex);
	lock->has_writer = true;
	for (size_t i = 0; i < IBX_READER_LINES; i++)
		while (lock->lines[i].readers)
			sched_yield();
}

void ibx_write_unlock(struct ibx_rwlock *lock)
{
	atomic_store_explicit(&lock->has_writer, false, memory_order_release);
	pthread_mutex_unlock(&lock->mutex);
}
