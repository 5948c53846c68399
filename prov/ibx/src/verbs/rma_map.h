// SPDX-License-Identifier: BSD-2-Clause
/*
 * Cuts a transfer between several local and several remote segments into work requests, each of
 * which has one remote segment.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>

#include "verbs/device.h"

/* The most requests for a transfer that is within the device's message size. */
enum { IBX_RMA_REQUEST_LIMIT = IBX_SGE_LIMIT + IBX_RMA_IOV_LIMIT - 1 };

/* Takes at most limit bytes, in at most max_sge pieces, as the SGEs of a request. */
uint64_t ibx_segments_gather(struct ibx_segments *segments, struct ibv_send_wr *request,
			     uint32_t max_sge, uint64_t limit);

/*
 * Sets the SGEs, to which request->sg_list points, and the remote address of the next request.
 * It is empty if either side is.
 */
void ibx_rma_map_next(struct ibx_segments *local, struct ibx_segments *remote,
		      struct ibv_send_wr *request, uint32_t max_sge, uint64_t limit);
