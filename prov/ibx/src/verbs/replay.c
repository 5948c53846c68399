// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/replay.h"

static bool follows_read(const struct ibx_send_queue *sq)
{
	if (sq->flush_owed || sq->last_read > sq->tail)
		return true;
	/* The fast path keeps no account of its reads. */
	for (uint64_t index = sq->tail; index != sq->head; index++)
		if (sq->slots[index & sq->mask].work.flags & FI_READ)
			return true;
	return false;
}

uint32_t ibx_replay_make_safe(const struct ibx_send_queue *sq, struct ibv_send_wr *request)
{
	if (request->send_flags & IBV_SEND_FENCE) {
		request->send_flags &= ~IBV_SEND_FENCE;
		return FI_FENCE;
	}
	if (request->num_sge)
		return 0;
	if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		return follows_read(sq) ? FI_FENCE : 0;
	if (request->opcode == IBV_WR_RDMA_READ ||
	    (request->opcode == IBV_WR_RDMA_WRITE && follows_read(sq)))
		ibx_sq_make_flush(sq, request);
	return 0;
}
