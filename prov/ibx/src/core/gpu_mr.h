// SPDX-License-Identifier: BSD-2-Clause
/* A region in GPU memory. It is registered through a dma-buf, or else served by packets. */
#pragma once

#include "core/mr.h"

/* FI_MR_DMABUF and its fi_mr_dmabuf, which the headers before libfabric 1.20 lack. */
#define IBX_MR_DMABUF (1ULL << 40)

struct ibx_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

/*
 * Both need the region's bytes. The first sets is_on_gpu if that is where they lie, or if they are
 * a dma-buf's. It refuses an interface that has no driver.
 */
int ibx_mr_identify(struct ibx_mr *mr, const struct fi_mr_attr *attr,
		    const struct ibx_dmabuf *dmabuf);

/*
 * Registers it as ibx_region_open() would, from the application's dma-buf or with NULL from the
 * driver's. Returns 1, 0 if only the driver will reach it, or an error.
 */
int ibx_mr_register_on_gpu(struct ibx_mr *mr, const struct ibx_dmabuf *dmabuf);

/* Comes before its registrations end. */
void ibx_mr_leave_gpu(struct ibx_mr *mr);
