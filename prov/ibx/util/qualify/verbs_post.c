// SPDX-License-Identifier: BSD-2-Clause
#include "verbs_post.h"

#include <stdlib.h>

#include "arena.h"
#include "compiler.h"
#include "verbs_link.h"

/* A completion's own opcode is under test, so it does not say which queue the request was in. */
enum { ID_SEND, ID_RECEIVE };

static enum ibv_wr_opcode opcode_of(const struct work *work)
{
	switch (work->operation) {
	case OP_WRITE:
		return work_has_data(work) ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
	case OP_READ:
		return IBV_WR_RDMA_READ;
	case OP_FETCH_ADD:
		return IBV_WR_ATOMIC_FETCH_AND_ADD;
	case OP_COMPARE_SWAP:
		return IBV_WR_ATOMIC_CMP_AND_SWP;
	default:
		return work_has_data(work) ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
	}
}

static unsigned int flags_of(const struct work *work)
{
	bool carries_bytes = work->operation == OP_SEND || work->operation == OP_WRITE;
	bool fits = work->size && work->size <= ibx_min(tested.plan.inline_size, plain.inline_size);

	if (work->flags & INJECTED)
		return IBV_SEND_INLINE;
	return (work->flags & UNSIGNALED ? 0 : IBV_SEND_SIGNALED) |
	       (carries_bytes && fits ? IBV_SEND_INLINE : 0);
}

/* Inline data gets no key, so a device that would fetch it later cannot. */
static struct ibv_sge buffer_of(const struct work *work)
{
	if (work_is_atomic(work))
		return (struct ibv_sge){ (uintptr_t)&arena.result, work->size, plain.region->lkey };
	return (struct ibv_sge){ (uintptr_t)&arena.bytes[work->offset], work->size,
				 work->flags & INJECTED ? 0 : plain.region->lkey };
}

static void aim(struct ibv_send_wr *request, const struct work *work, struct target target)
{
	if (!work_is_atomic(work)) {
		request->wr.rdma.remote_addr = target.address;
		request->wr.rdma.rkey = target.key;
		return;
	}
	request->wr.atomic.remote_addr = target.address;
	request->wr.atomic.rkey = target.key;
	request->wr.atomic.compare_add =
		work->operation == OP_FETCH_ADD ? arena.operand : arena.comparand;
	request->wr.atomic.swap = arena.operand;
}

long verbs_post(const struct work *work, struct target target)
{
	struct ibv_sge buffer = buffer_of(work);
	struct ibv_send_wr *refused, request = {
		.wr_id = ID_SEND,
		.sg_list = work->size ? &buffer : NULL,
		.num_sge = !!work->size,
		.opcode = opcode_of(work),
		.send_flags = flags_of(work),
		.imm_data = htobe32(work_data(work)),
	};

	aim(&request, work, target);
	return -abs(ibv_post_send(plain.id->qp, &request, &refused));
}

long verbs_receive(const struct work *work)
{
	struct ibv_sge buffer = { (uintptr_t)&arena.bytes[work->offset], work->size,
				  plain.region->lkey };
	struct ibv_recv_wr *refused, request = { ID_RECEIVE, NULL, &buffer, 1 };

	/* A write takes a receive but none of its bytes, and some devices take no empty one. */
	if (!work_is_message(work) || !work->size)
		buffer = (struct ibv_sge){ (uintptr_t)&arena.result, sizeof(arena.result),
					   plain.region->lkey };
	return -abs(ibv_post_recv(plain.id->qp, &request, &refused));
}

/* Returns what ibv_poll_cq() would. */
static int poll_extended(struct ibv_cq_ex *cq, struct ibv_wc *completion)
{
	int ret = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 });

	if (ret)
		return ret == ENOENT ? 0 : -1;
	*completion = (struct ibv_wc){ .wr_id = cq->wr_id, .status = cq->status };
	if (!cq->status) {
		completion->opcode = ibv_wc_read_opcode(cq);
		completion->wc_flags = ibv_wc_read_wc_flags(cq);
		completion->byte_len = ibv_wc_read_byte_len(cq);
		completion->imm_data = ibv_wc_read_imm_data(cq);
	}
	ibv_end_poll(cq);
	return 1;
}

void verbs_poll(void)
{
	struct ibv_wc completion;
	int count = plain.extended_cq ? poll_extended(plain.extended_cq, &completion) :
					ibv_poll_cq(plain.cq, 1, &completion);

	if (!count)
		return;
	if (count < 0)
		link_failed("the completion queue has failed");
	else if (completion.status)
		link_failed(ibv_wc_status_str(completion.status));
	else if (completion.wr_id == ID_RECEIVE)
		link_completed(&(struct arrival){ .is_message = completion.opcode == IBV_WC_RECV,
						  .is_write = completion.opcode ==
							      IBV_WC_RECV_RDMA_WITH_IMM,
						  .has_data = completion.wc_flags & IBV_WC_WITH_IMM,
						  .size = completion.byte_len,
						  .data = be32toh(completion.imm_data) });
	else
		link_completed(NULL);
}
