// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/binder.h"

#include <sched.h>

#include "clock.h"
#include "log.h"
#include "verbs/send_queue.h"

void ibx_binder_init(struct ibx_binder *binder, const struct ibx_interface *interface,
		     struct ibv_pd *pd)
{
	*binder = (struct ibx_binder){ interface, pd, .hopeless = !interface->device->has_windows };
}

void ibx_binder_close(struct ibx_binder *binder)
{
	struct ibv_cq *cq = binder->qp ? binder->qp->send_cq : NULL;

	if (!cq)
		return;
	ibv_destroy_qp(binder->qp);
	ibv_destroy_cq(cq);
	binder->qp = NULL;
}

/* No packet ever takes the path, but a RoCE port wants an address that it has. */
static bool connect_at(struct ibx_binder *binder, uint8_t gid_index)
{
	const struct ibx_interface *interface = binder->interface;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.path_mtu = IBV_MTU_256,
		.dest_qp_num = binder->qp->qp_num,
		.ah_attr = { .grh = { .sgid_index = gid_index, .hop_limit = 1 },
			     .dlid = interface->port.lid,
			     .is_global = 1,
			     .port_num = interface->port_number },
	};

	return !ibv_query_gid(binder->pd->context, interface->port_number, gid_index,
			      &attr.ah_attr.grh.dgid) &&
	       attr.ah_attr.grh.dgid.global.interface_id &&
	       !ibv_modify_qp(binder->qp, &attr,
			      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				      IBV_QP_MIN_RNR_TIMER);
}

static bool make_ready(struct ibx_binder *binder)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = binder->interface->port_number };
	int index = 0, count = ibx_min(binder->interface->port.gid_tbl_len, UINT8_MAX);

	if (ibv_modify_qp(binder->qp, &attr,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS))
		return false;
	while (index < count && !connect_at(binder, index))
		index++;
	attr.qp_state = IBV_QPS_RTS;
	return index < count &&
	       !ibv_modify_qp(binder->qp, &attr,
			      IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static bool open_queue_pair(struct ibx_binder *binder)
{
	struct ibv_cq *cq = ibv_create_cq(binder->pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	if (!cq)
		return false;
	binder->qp = ibv_create_qp(binder->pd, &attr);
	if (!binder->qp)
		ibv_destroy_cq(cq);
	return binder->qp && make_ready(binder);
}

static bool post_and_wait(struct ibv_qp *qp, struct ibv_send_wr *request)
{
	int64_t deadline = ibx_deadline(IBX_FLUSH_TIMEOUT_MS);
	struct ibv_send_wr *refused;
	struct ibv_wc completion;
	int count;

	if (ibv_post_send(qp, request, &refused))
		return false;
	while (!(count = ibv_poll_cq(qp->send_cq, 1, &completion)) && ibx_now() < deadline)
		sched_yield();
	return count == 1 && !completion.status;
}

bool ibx_binder_bind(struct ibx_binder *binder, struct ibv_mw *window, struct ibv_mw_bind_info to)
{
	struct ibv_send_wr request = { .opcode = IBV_WR_BIND_MW,
				       .send_flags = IBV_SEND_SIGNALED,
				       .bind_mw = { window, window->rkey, to } };

	if ((binder->qp || open_queue_pair(binder)) && post_and_wait(binder->qp, &request))
		return binder->worked = true;
	ibx_warn(MR, "device %s did not bind a memory window", binder->interface->device->name);
	binder->hopeless = !binder->worked;
	ibx_binder_close(binder);
	return false;
}
