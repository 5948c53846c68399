// SPDX-License-Identifier: BSD-2-Clause
/*
 * An application's memory region. Each is a registration of its own, with only the access that
 * was asked for, and its key dies when it is closed. Its descriptor points to it.
 *
 * Where remote addresses are offsets, the device cannot count from 0: the kernel wants a region's
 * first address to lie as far into the device's page as its memory does. The upper half of the key
 * is that distance, for the initiator to add. Local transfers name memory by its virtual address,
 * so they take a second registration. A soft key (core/keys.h) needs neither.
 *
 * Without FI_MR_ALLOCATED a region may have holes, or be too large to pin. The device then pages it
 * on demand if it can. Otherwise it is not registered at all, and counts as stale.
 */
#pragma once

#include "cache/region.h"
#include "core/domain.h"
#include "verbs/rma_map.h"

#define IBX_REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct ibx_mr {
	struct fid_mr fid;
	/* Unless it is registered, it has only its bytes and a local key. */
	struct ibx_region region;
	bool is_registered, is_published, is_on_gpu;
	/* It is on a GPU, or is not pinned, so that a GPU's memory may yet be mapped into it. */
	bool may_be_on_gpu;
	/* See struct ibx_grantor. */
	_Atomic uint64_t grantors;
	struct ibx_counter *counter;
	struct ibx_domain *domain;
	uint64_t access;
	struct ibx_hash_node by_key;
	/* See core/gpu_mr.h. */
	struct ibx_place place;
	/* Its first byte does not tell whether the rest is still what was registered. */
	bool spans_allocations;
	struct ibx_gpu_target as_target;
	/* NULL, or see core/rails.h. */
	struct ibx_siblings *siblings;
};

extern struct fi_ops_mr ibx_mr_ops;

static inline size_t ibx_mr_size(const struct ibx_mr *mr)
{
	return mr->region.bytes.end - mr->region.bytes.start;
}

/* An endpoint that may not ask the driver has to take the word of a region that is not pinned. */
static inline bool ibx_mr_counts_as_gpu(const struct ibx_mr *mr, bool forbids_driver)
{
	return mr && (mr->is_on_gpu || (forbids_driver && mr->may_be_on_gpu &&
					mr->place.allocation.iface != FI_HMEM_SYSTEM));
}

/* Whether a peer's RDMA write has to be flushed before a kernel sees it. */
static inline bool ibx_mr_needs_flush(const struct ibx_mr *mr)
{
	return mr->place.needs_flush && mr->access & FI_REMOTE_WRITE;
}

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
