/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes and binds a window at the far end. */
#include "binding.h"

struct ibv_mw *mw;
struct ibv_mr *bindable;

void open_window(enum ibv_mw_type type, int region_access)
{
	connect_ends((struct shape){ 0 });
	bindable = ibv_reg_mr_iova2(far.pd, far.buffer, REGION_SIZE, (uintptr_t)far.buffer,
				    region_access);
	mw = ibv_alloc_mw(far.pd, type);
	must(bindable && mw);
}

void close_window(void)
{
	must(!mw || !ibv_dealloc_mw(mw));
	must(!bindable || !ibv_dereg_mr(bindable));
	mw = NULL;
	bindable = NULL;
	close_ends();
}

struct ibv_mw_bind_info part(size_t offset, size_t length, unsigned int access)
{
	return (struct ibv_mw_bind_info){ bindable, (uintptr_t)far.buffer + offset, length,
					  access };
}

int post_bind(struct end *end, struct ibv_mw_bind_info info, uint32_t rkey)
{
	struct request request = { .wr = { .opcode = IBV_WR_BIND_MW,
					   .send_flags = IBV_SEND_SIGNALED,
					   .bind_mw = { mw, rkey, info } } };
	int error = submit(end, &request);

	if (!error)
		near.remote.rkey = mw->rkey = rkey;
	return error;
}

int post_invalidation(struct end *end, uint32_t rkey)
{
	struct request request = { .wr = { .opcode = IBV_WR_LOCAL_INV,
					   .send_flags = IBV_SEND_SIGNALED,
					   .invalidate_rkey = rkey } };

	return submit(end, &request);
}

enum ibv_wc_status bind_window(struct end *end, struct ibv_mw_bind_info info)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = info };

	if (mw->type == IBV_MW_TYPE_1)
		must(!ibv_bind_mw(end->qp, mw, &bind));
	else
		must(!post_bind(end, info, ibv_inc_rkey(mw->rkey)));
	near.remote.rkey = mw->rkey;
	return next_completion(end).status;
}

void connect_to_itself(struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	/* Both ends are on one port, so far's path leads back to it. */
	must(!ibv_query_qp(far.qp, &attr, IBV_QP_AV | IBV_QP_PORT | IBV_QP_PATH_MTU, &init));
	end->cq = ibv_create_cq(far.pd->context, DEPTH, NULL, NULL, 0);
	must(end->cq);
	init = qp_attributes(end, (struct shape){ 0 });
	end->qp = ibv_create_qp(far.pd, &init);
	must(end->qp);
	attr.dest_qp_num = end->qp->qp_num;
	attr.rq_psn = attr.sq_psn = 0;
	attr.qp_access_flags = REMOTE_ACCESS;

	attr.qp_state = IBV_QPS_INIT;
	must(!ibv_modify_qp(end->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	must(!ibv_modify_qp(end->qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	must(!ibv_modify_qp(end->qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}
