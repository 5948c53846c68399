// SPDX-License-Identifier: BSD-2-Clause
/*
 * Registrations of the application's buffers, kept from one transfer to the next.
 *
 * There is one cache for the process, because the limit on locked memory is the process's too. It
 * has locks of its own, which are taken after any other. docs/registration.md has its promises.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* A registration that a transfer holds, whether or not it is kept afterwards. */
struct ibx_pin;

/*
 * Returns NULL if the bytes cannot be registered. A peer gets exactly the remote access that is
 * asked for. If it is optional, NULL also means that copying them is cheaper. Sets *hit if it
 * was kept from before.
 */
struct ibx_pin *ibx_cache_acquire(struct ibv_pd *pd, uintptr_t address, size_t size,
				  unsigned int access, bool optional, bool *hit);

/* Unless keep is set, its keys die as soon as no transfer holds it. */
void ibx_cache_release(struct ibx_pin *pin, bool keep);

const struct ibv_mr *ibx_pin_mr(const struct ibx_pin *pin);

/* Drops what is kept for a protection domain. If nothing else is kept, the cache's threads end. */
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
