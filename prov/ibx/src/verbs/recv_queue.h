// SPDX-License-Identifier: BSD-2-Clause
/*
 * The receive half of a queue pair, holding its owner's buffers. Receives finish in the order of
 * posting, so a wr_id names only the queue.
 */
#pragma once

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "verbs/poller.h"
#include "verbs/status.h"

struct ibx_recv_slot {
	void *context;
	uint32_t flags;
};

struct ibx_recv_queue {
	struct ibv_qp *qp;
	struct ibx_recv_slot *slots;
	uint32_t head, tail, mask;
	/* Zero while the queue takes no receives. */
	uint32_t capacity;
	/* Filled in for one buffer. */
	struct ibv_recv_wr request, *refused;
	struct ibv_sge sge[IBX_SGE_LIMIT];
};

static inline int ibx_rq_open(struct ibx_recv_queue *rq, struct ibv_qp *qp, uint32_t capacity)
{
	uint32_t count = ibx_round_up_pow2(capacity);
	struct ibx_recv_slot *slots = calloc(count, sizeof(*slots));

	if (!slots)
		return -FI_ENOMEM;
	*rq = (struct ibx_recv_queue){ qp, slots, .mask = count - 1, .capacity = capacity };
	rq->request.wr_id = (uintptr_t)rq | IBX_WR_RECEIVE;
	rq->request.sg_list = rq->sge;
	rq->request.num_sge = 1;
	return 0;
}

static inline void ibx_rq_close(struct ibx_recv_queue *rq)
{
	free(rq->slots);
	*rq = (struct ibx_recv_queue){ 0 };
}

IBX_INLINE uint32_t ibx_rq_used(const struct ibx_recv_queue *rq)
{
	return rq->head - rq->tail;
}

/* Posts the first count of rq->sge. The caller has checked that there is room. */
IBX_INLINE int ibx_rq_post(struct ibx_recv_queue *rq, int count, void *context, uint32_t flags)
{
	int ret;

	rq->slots[rq->head & rq->mask] = (struct ibx_recv_slot){ context, flags };
	if (count != 1)
		rq->request.num_sge = count;
	ret = ibv_post_recv(rq->qp, &rq->request, &rq->refused);
	if (count != 1)
		rq->request.num_sge = 1;
	if (unlikely(ret))
		return ibx_result("ibv_post_recv", ret);
	rq->head++;
	return 0;
}

IBX_INLINE struct ibx_recv_queue *ibx_rq_of(uint64_t wr_id)
{
	return (struct ibx_recv_queue *)(uintptr_t)(wr_id - IBX_WR_RECEIVE);
}

IBX_INLINE const struct ibx_recv_slot *ibx_rq_pop(struct ibx_recv_queue *rq)
{
	return &rq->slots[rq->tail++ & rq->mask];
}
