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
};

extern struct fi_ops_mr ibx_mr_ops;

IBX_INLINE uint32_t ibx_mr_lkey(const void *desc)
{
	return ((const struct ibx_mr *)desc)->lkey;
}
