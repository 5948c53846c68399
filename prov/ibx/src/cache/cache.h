/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registrations of the application's buffers, kept from one transfer to the next. They allow local
 * access only. There is one cache for the process, because the limit on locked memory is the
 * process's too. docs/registration.md has its promises.
 */
#pragma once

#include <infiniband/verbs.h>

#include "cache/maps.h"

/* A registration that a transfer holds. */
struct ibx_pin {
	struct ibv_mr *mr;
	/* NULL if it lasts as long as its domain. */
	void (*release)(struct ibx_pin *pin);
	/* For whoever holds a pin that is not shared. */
	void *owner;
};

struct ibx_cache_request {
	struct ibv_pd *pd;
	/* The same for every request of that domain. */
	unsigned int access;
	struct ibx_range bytes;
	/* The bytes can be copied, and are registered only once that has become the dearer way. */
	bool optional;
};

/* Returns NULL if the bytes are not to be kept. Sets *hit if they were kept from before. */
struct ibx_pin *ibx_cache_acquire(struct ibx_cache_request request, bool *hit);

/* Drops what is kept for a protection domain. */
void ibx_cache_flush(struct ibv_pd *pd);

/* Unpins all that is idle, for a call that ran out of locked memory. Returns false if none was. */
bool ibx_cache_yield(void);

/* The bytes that are kept pinned. */
size_t ibx_cache_size(void);

/* Whether ibv_fork_init() is in effect, which turns the cache off. */
bool ibx_registration_hides_pages(void);

/* ibx_device_register(), for which idle entries make room. The result is not cached. */
int ibx_register(struct ibv_pd *pd, const void *buffer, size_t size, uint64_t iova,
		 unsigned int access, struct ibv_mr **mr);
