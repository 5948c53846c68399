// SPDX-License-Identifier: BSD-2-Clause
/* `near` and `far` with FI_HMEM, in each of the ways in which ibx can reach GPU memory. */
#pragma once

#include "../rdm/request.h"
#include "cuda.h"

#define GPU_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_HMEM)

/* The headers before libfabric 1.20 lack these. */
#define MR_DMABUF (1ULL << 40)
struct dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

/* Several chunks of staging and a part of one; and room for that at any offset that tests use. */
enum { GIANT = 1100003, GPU_MEMORY_SIZE = 3 << 20 };

enum way {
	/* A region and its descriptor, with FI_MR_HMEM; and the same of a pool's memory. */
	DESCRIBED,
	FROM_POOL,
	/* The driver makes no dma-buf. */
	UNEXPORTED,
	/* Local buffers have no descriptor, so ibx has to ask where they lie. */
	UNDESCRIBED,
	P2P_DISABLED,
	/* These need a device that can copy GPU memory. */
	P2P_PREFERRED,
	P2P_REQUIRED,
	WITHOUT_CUDA,
	/* FI_MR_DMABUF, with the memory's address and without. */
	MAPPED_DMABUF,
	UNMAPPED_DMABUF,
	WAYS
};

/* Goes through those that the device has, and names each for the message of a failure. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration. */
#define FOR_WAYS(each) for (enum way each = 0; is_possible(each); (each)++)
bool is_possible(enum way way);

struct gpu_region {
	struct region region;
	/* Its allocation, into which it starts a little. */
	uint8_t *allocation;
	/* Its bytes as a kernel would see them. */
	uint8_t *view;
};

/* NULL until load_gpu_driver(), which has to come before ibx is asked for FI_HMEM. */
extern struct stand_in *gpu;
void load_gpu_driver(void);

bool device_takes_dmabufs(void);

/* Each side's GPU memory, zeroed and with ALL_ACCESS. */
extern struct gpu_region near_gpu, far_gpu;

/* Opens and joins the pair, after freeing the GPU memory of the last. Default caps are GPU_CAPS. */
void connect_gpus(enum way way, struct options options);

/* `bytes` are the region's, as calls will name them. */
struct region add_region_with(struct side *side, struct fi_mr_attr attr, uint64_t flags,
			      struct iovec bytes);
struct gpu_region add_gpu_region(struct side *side, enum way way, uint64_t access);

/* On the near endpoint. */
int forbid_cuda(void);

/* Whether reads and writes are RDMA on this memory itself. */
bool is_direct(enum way way);
