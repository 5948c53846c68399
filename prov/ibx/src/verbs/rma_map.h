// SPDX-License-Identifier: BSD-2-Clause
/*
 * Cuts a transfer between several local and several remote segments into work requests, each of
 * which has one remote segment.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#include "cache/maps.h"
#include "verbs/device.h"

enum {
	IBX_RMA_IOV_LIMIT = 4,
	/* The most requests for a transfer that is within the device's message size. */
	IBX_RMA_REQUEST_LIMIT = IBX_SGE_LIMIT + IBX_RMA_IOV_LIMIT - 1,
};

struct ibx_segment {
	uint64_t address;
	uint64_t size;
	uint32_t key;
};

static inline struct ibx_range ibx_segment_bytes(const struct ibx_segment *segment)
{
	return (struct ibx_range){ segment->address, segment->address + segment->size };
}

/* The segments that are still to be transferred. None of them is empty. */
struct ibx_segments {
	uint32_t first, count;
	uint64_t size;
	struct ibx_segment at[IBX_SGE_LIMIT];
};

static inline void ibx_segments_clear(struct ibx_segments *segments)
{
	segments->first = segments->count = 0;
	segments->size = 0;
}

/* Empty segments are dropped: mlx5 reads a length of 0 as 2 GiB. A total too large saturates. */
static inline void ibx_segments_add(struct ibx_segments *segments, uint64_t address, uint64_t size,
				    uint32_t key)
{
	if (!size)
		return;
	segments->at[segments->count++] = (struct ibx_segment){ address, size, key };
	if (__builtin_add_overflow(segments->size, size, &segments->size))
		segments->size = UINT64_MAX;
}

/* Takes at most limit bytes off the first segment. */
struct ibx_segment ibx_segments_take(struct ibx_segments *segments, uint64_t limit);

/* Takes at most limit bytes, in at most max_sge pieces, as the SGEs of a request. */
uint64_t ibx_segments_gather(struct ibx_segments *segments, struct ibv_send_wr *request,
			     uint32_t max_sge, uint64_t limit);

/*
 * Sets the SGEs, to which request->sg_list points, and the remote address of the next request.
 * It is empty if either side is.
 */
void ibx_rma_map_next(struct ibx_segments *local, struct ibx_segments *remote,
		      struct ibv_send_wr *request, uint32_t max_sge, uint64_t limit);
