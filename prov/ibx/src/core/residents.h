/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoints of this process, and the thread that last drove each. fi_close() waits for as long
 * as a peer is busy, which would be for ever if the caller is the thread that has to drive it.
 */
#pragma once

#include <stdatomic.h>

#include "core/domain.h"

struct ibx_resident {
	struct ibx_list list;
	/* What its peers know it by, or 0. */
	_Atomic uint64_t key;
	_Atomic pthread_t driver;
};

void ibx_resident_add(struct ibx_resident *resident);
void ibx_resident_remove(struct ibx_resident *resident);

/* Of the application's threads, if it is not 0. The background thread posts no receive. */
static inline void ibx_resident_note_driver(struct ibx_resident *resident, pthread_t driver)
{
	if (driver)
		atomic_store_explicit(&resident->driver, driver, memory_order_relaxed);
}

/* Whether an endpoint with this key depends on the calling thread. */
bool ibx_resident_needs_caller(uint64_t key);
