/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ways for a transfer to reach a buffer that has no usable region, the cheapest first: the
 * cache, the device's on-demand paging, and a registration of its own. None can go stale.
 */
#pragma once

#include <pthread.h>

#include "cache/cache.h"
#include "verbs/binder.h"

/* What the registrations of one protection domain share. */
struct ibx_registrar {
	const struct ibx_device *device;
	struct ibv_pd *pd;
	struct ibx_binder binder;
	/* On-demand paging of all memory, for local access. Its registration is NULL if there is
	 * none. */
	struct ibx_pin everything;
};

void ibx_registrar_open(struct ibx_registrar *registrar, const struct ibx_interface *interface,
			struct ibv_pd *pd);
void ibx_registrar_close(struct ibx_registrar *registrar);

/*
 * Each returns NULL if its way is not open. Only a pin from the first can have windows bound to it.
 */
struct ibx_pin *ibx_pin_cached(struct ibx_registrar *registrar, struct ibx_range bytes,
			       bool optional, bool *hit);
struct ibx_pin *ibx_pin_on_demand(struct ibx_registrar *registrar, struct ibx_range bytes,
				  unsigned int access);
struct ibx_pin *ibx_pin_once(struct ibx_registrar *registrar, struct ibx_range bytes,
			     unsigned int access);

/* The first of those that gives this access. */
struct ibx_pin *ibx_pin_somehow(struct ibx_registrar *registrar, struct ibx_range bytes,
				unsigned int access);

static inline struct ibx_range ibx_segment_bytes(const struct ibx_segment *segment)
{
	return (struct ibx_range){ segment->address, segment->address + segment->size };
}

static inline void ibx_pin_release(struct ibx_pin *pin)
{
	if (pin->release)
		pin->release(pin);
}

/* Has the device map the pages of an on-demand registration now, and not one fault at a time. */
void ibx_prefetch(struct ibv_mr *mr, uint64_t iova, size_t size, unsigned int access);
