// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/rma_map.h"

uint64_t ibx_segments_gather(struct ibx_segments *segments, struct ibv_send_wr *request,
			     uint32_t max_sge, uint64_t limit)
{
	uint64_t size = 0;
	uint32_t count = 0;

	while (segments->size && size < limit && count < max_sge) {
		struct ibx_segment taken = ibx_segments_take(segments, limit - size);

		request->sg_list[count++] =
			(struct ibv_sge){ taken.address, taken.size, taken.key };
		size += taken.size;
	}
	request->num_sge = count;
	return size;
}

void ibx_rma_map_next(struct ibx_segments *local, struct ibx_segments *remote,
		      struct ibv_send_wr *request, uint32_t max_sge, uint64_t limit)
{
	struct ibx_segment target = { 0 };

	request->num_sge = 0;
	if (remote->size) {
		limit = ibx_min(limit, remote->at[remote->first].size);
		target = ibx_segments_take(remote,
					   ibx_segments_gather(local, request, max_sge, limit));
	}
	request->wr.rdma.remote_addr = target.address;
	request->wr.rdma.rkey = target.key;
}
