// SPDX-License-Identifier: BSD-2-Clause
/*
 * An application's memory region. Each is a registration of its own, with only the access that
 * was asked for, and its key dies when it is closed. Its descriptor points to it.
 *
 * Where remote addresses are offsets, the device cannot count from 0: the kernel wants a region's
 * first address to lie as far into its page as its memory does. The upper half of the key is that
 * distance, for the initiator to add. Local transfers name memory by its virtual address, so they
 * take a second registration.
 */
#pragma once

#include "core/domain.h"
#include "verbs/rma_map.h"

struct ibx_mr {
	struct fid_mr fid;
	uint32_t lkey;
	/* Both NULL for an empty region. The second is there if the first cannot serve locally. */
	struct ibv_mr *verbs, *local;
	/* The address of its first byte on the wire. */
	uint64_t iova;
	struct ibx_counter *counter;
	struct ibx_domain *domain;
	uint64_t access;
	struct ibx_hash_node by_key;
};

extern struct fi_ops_mr ibx_mr_ops;

/*
 * The memory that a peer's key, address and size stand for, or NULL unless all of it lies in a
 * region with that access. It stays registered while the caller holds the domain's regions_lock.
 */
void *ibx_mr_reach(struct ibx_domain *domain, uint32_t key, uint64_t address, uint64_t size,
		   uint64_t access);

/* Counts a peer's write in the counters of the regions with these keys, once for each region. */
void ibx_mr_count_write(struct ibx_domain *domain, const uint32_t *keys, size_t count);

/* Turns an application's key and remote address into the device's. */
int ibx_mr_decode(const struct ibx_domain *domain, uint64_t key, uint64_t *address);

/* What a peer's device needs to reach bytes of the region. */
static inline struct ibx_segment ibx_mr_segment(const struct ibx_mr *mr, const struct iovec *bytes)
{
	return (struct ibx_segment){ mr->iova + ((char *)bytes->iov_base - (char *)mr->verbs->addr),
				     bytes->iov_len, mr->verbs->rkey };
}

IBX_INLINE uint32_t ibx_mr_lkey(const void *desc)
{
	return ((const struct ibx_mr *)desc)->lkey;
}
