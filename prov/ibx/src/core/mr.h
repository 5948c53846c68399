// SPDX-License-Identifier: BSD-2-Clause
/*
 * An application's memory region. Each is a registration of its own, with only the access that
 * was asked for, and its key dies when it is closed. Its descriptor points to it.
 *
 * Where remote addresses are offsets, the device cannot count from 0: the kernel wants a region's
 * first address to lie as far into the device's page as its memory does. The upper half of the key
 * is that distance, for the initiator to add. Local transfers name memory by its virtual address,
 * so they take a second registration.
 */
#pragma once

#include "cache/region.h"
#include "core/domain.h"
#include "verbs/rma_map.h"

struct ibx_mr {
	struct fid_mr fid;
	/* If it is empty, it has only its keys. */
	struct ibx_region region;
	struct ibx_counter *counter;
	struct ibx_domain *domain;
	uint64_t access;
	struct ibx_hash_node by_key;
};

extern struct fi_ops_mr ibx_mr_ops;

/* A domain's fi_control(), which maps and unmaps raw keys. */
int ibx_mr_control_keys(struct fid *domain, int command, void *arg);

/*
 * The memory that a peer's key, address and size stand for, or NULL unless all of it lies in a
 * region with that access. It stays registered while the caller reads under the domain's
 * regions_lock.
 */
void *ibx_mr_reach(struct ibx_domain *domain, uint32_t key, uint64_t address, uint64_t size,
		   uint64_t access);

/* Counts a peer's write in the counters of the regions with these keys, once for each region. */
void ibx_mr_count_write(struct ibx_domain *domain, const uint32_t *keys, size_t count);

/* Turns an application's key and remote address into the device's. */
int ibx_mr_decode(const struct ibx_domain *domain, uint64_t key, uint64_t *address);

IBX_INLINE const struct ibx_region *ibx_mr_region(const void *desc)
{
	return &((const struct ibx_mr *)desc)->region;
}

IBX_INLINE uint32_t ibx_mr_lkey(const void *desc)
{
	return ibx_mr_region(desc)->lkey;
}

/* Whether there is a descriptor, and its key may be used. Follows ibx_regions_update(). */
IBX_INLINE bool ibx_mr_is_usable(const void *desc)
{
	return likely(desc) && !ibx_region_is_stale(ibx_mr_region(desc));
}
