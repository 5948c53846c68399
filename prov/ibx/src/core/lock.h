// SPDX-License-Identifier: BSD-2-Clause
/*
 * The locking model.
 *
 * - Everything on a domain's data path is guarded by the domain's lock. Each object takes a
 *   pointer to it when it is opened. That is NULL where the application does the serializing:
 *   under FI_THREAD_DOMAIN and FI_THREAD_COMPLETION, unless a progress thread runs.
 * - Event queues, and the connection state of MSG endpoints, are guarded by the fabric's lock
 *   under every model, because an event queue belongs to no domain.
 * - The domain's lock is taken before the fabric's. Code that runs for an event queue therefore
 *   never touches the data path; it changes atomic flags, and calls the device.
 */
#pragma once

#include <pthread.h>
#include <unistd.h>

#include "compiler.h"

/* The calling thread holds the lock, if there is one. */
#define ibx_assert_locked(lock) ibx_assert(!(lock) || (lock)->__data.__owner == gettid())

IBX_INLINE void ibx_lock(pthread_mutex_t *lock)
{
	if (unlikely(lock))
		pthread_mutex_lock(lock);
}

IBX_INLINE void ibx_unlock(pthread_mutex_t *lock)
{
	if (unlikely(lock))
		pthread_mutex_unlock(lock);
}
