// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/replay.h"

uint32_t ibx_replay_largest_read(struct ibx_send_queue *sq)
{
	struct ibv_qp_init_attr unused;
	struct ibv_qp_attr attr;

	if (!sq->group->replays_badly)
		return UINT32_MAX;
	if (!sq->mtu)
		sq->mtu = ibv_query_qp(sq->qp, &attr, IBV_QP_PATH_MTU, &unused) ?
				  IBX_SMALLEST_MTU :
				  ibx_max(128 << attr.path_mtu, IBX_SMALLEST_MTU);
	return sq->mtu;
}

bool ibx_replay_is_long_read(struct ibx_send_queue *sq, const struct ibv_send_wr *request)
{
	uint64_t size = 0;

	if (request->opcode != IBV_WR_RDMA_READ)
		return false;
	for (int i = 0; i < request->num_sge; i++)
		size += request->sg_list[i].length;
	return size > IBX_SMALLEST_MTU && size > ibx_replay_largest_read(sq);
}

int ibx_replay_post_pieces(struct ibx_send_queue *sq, struct ibv_send_wr *request)
{
	struct ibv_send_wr pieces[IBX_PIECES_AT_ONCE], *refused;
	struct ibv_sge sges[IBX_PIECES_AT_ONCE];
	int count = 0;

	do {
		struct ibv_sge *rest = request->sg_list;

		sges[count] =
			(struct ibv_sge){ rest->addr, ibx_min(rest->length, sq->mtu), rest->lkey };
		pieces[count] = (struct ibv_send_wr){ .wr_id = (uintptr_t)&sq->piece,
						      .next = &pieces[count + 1],
						      .sg_list = &sges[count],
						      .num_sge = 1,
						      .opcode = IBV_WR_RDMA_READ,
						      .wr = request->wr };
		request->wr.rdma.remote_addr += sges[count].length;
		rest->addr += sges[count].length;
		rest->length -= sges[count].length;
		request->sg_list += !rest->length;
		request->num_sge -= !rest->length;
	} while (++count < IBX_PIECES_AT_ONCE && ibx_replay_is_long_read(sq, request));
	pieces[count - 1].next = NULL;
	pieces[count - 1].send_flags = IBV_SEND_SIGNALED;
	return ibv_post_send(sq->qp, pieces, &refused);
}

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
	if (request->opcode == IBV_WR_RDMA_WRITE && follows_read(sq))
		ibx_sq_make_flush(sq, request);
	return 0;
}
