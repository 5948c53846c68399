// SPDX-License-Identifier: BSD-2-Clause
/*
 * An application's memory region. Each is a registration of its own, with only the access that
 * was asked for, and its key dies when it is closed. Its descriptor points to it.
 */
#pragma once

#include "core/domain.h"

struct ibx_mr {
	struct fid_mr fid;
	uint32_t lkey;
	/* NULL for an empty region. */
	struct ibv_mr *verbs;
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

IBX_INLINE uint32_t ibx_mr_lkey(const void *desc)
{
	return ((const struct ibx_mr *)desc)->lkey;
}
