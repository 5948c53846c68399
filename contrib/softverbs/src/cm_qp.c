/* SPDX-License-Identifier: BSD-2-Clause */
/* The queue pair of an id: the attributes that a connection gives it, and its creation. */
#include <rdma/rdma_verbs.h>

#include "cm.h"
#include "node.h"
#include "qp.h"
#include "report.h"

struct ibv_ah_attr sv_cm_address(void)
{
	return (struct ibv_ah_attr){ .dlid = SV_LID, .port_num = SV_PORT };
}

/* Remote access opens only once the other side is known, and reads only if they were agreed. */
static unsigned int access_flags(const struct sv_id *id)
{
	if (!id->knows_remote)
		return 0;
	return IBV_ACCESS_REMOTE_WRITE |
	       (id->local.responder_resources ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC :
						0);
}

/* InfiniBand's connection manager forgets a connection's attributes when that ends. */
static bool has_ended(const struct sv_id *id)
{
	return id->state > SV_ID_CONNECTED && !sv_id_is_datagram(id) && !sv_settings.profile->iwarp;
}

/* Returns the mask for the state, or 0 if the id cannot give its attributes. */
static int attributes(const struct sv_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){
		.qp_state = state,
		.port_num = SV_PORT,
		.qkey = RDMA_UDP_QKEY,
		.qp_access_flags = access_flags(id),
		.ah_attr = sv_cm_address(),
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = id->remote.qp_number,
		.rq_psn = id->remote.psn,
		.sq_psn = id->local.psn,
		.max_dest_rd_atomic = id->local.responder_resources,
		.max_rd_atomic = id->local.initiator_depth,
		.timeout = id->ack_timeout,
		/* TCP never gives up as soon as a count of 0 would. */
		.retry_cnt = sv_settings.profile->iwarp ? 7 : id->local.retry_count,
		/* Each side says how patient the other must be with it. */
		.rnr_retry = id->remote.rnr_retry_count,
	};
	if (has_ended(id))
		return 0;
	if (state == IBV_QPS_INIT)
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (sv_id_is_datagram(id) ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state != IBV_QPS_RTR && state != IBV_QPS_RTS)
		return 0;
	if (sv_id_is_datagram(id))
		return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
	if (!id->knows_remote)
		return sv_settings.profile->iwarp ? IBV_QP_STATE : 0;
	if (state == IBV_QPS_RTR)
		return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
		       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
	       IBV_QP_MAX_QP_RD_ATOMIC;
}

int rdma_init_qp_attr(struct rdma_cm_id *cm, struct ibv_qp_attr *attr, int *mask)
{
	struct sv_id *id = sv_id(cm);

	if (sv_id_enter(id, __func__))
		return -1;
	*mask = cm->verbs ? attributes(id, attr->qp_state, attr) : 0;
	if (*mask)
		return sv_id_leave(0);
	return sv_id_leave(has_ended(id) ? EINVAL :
					   sv_id_refuse(id, "rdma_init_qp_attr for that state"));
}

static int raise_qp(const struct sv_id *id, struct sv_qp *qp, enum ibv_qp_state last)
{
	int error = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= last && !error; state++) {
		struct ibv_qp_attr attr;
		int mask = attributes(id, state, &attr);

		error = mask ? sv_qp_modify(qp, &attr, mask) : EINVAL;
	}
	return error;
}

static struct sv_qp *qp_of(const struct sv_id *id)
{
	return id->bound_qp ? id->bound_qp : sv_qp(id->cm.qp);
}

int sv_cm_start_qp(struct sv_id *id)
{
	return qp_of(id) ? raise_qp(id, qp_of(id), IBV_QPS_RTS) : 0;
}

void sv_cm_stop_qp(struct sv_id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	if (qp_of(id) && qp_of(id)->state != IBV_QPS_RESET)
		sv_qp_modify(qp_of(id), &attr, IBV_QP_STATE);
}

void sv_cm_fail_bound_qp(struct sv_id *id)
{
	if (!id->bound_qp)
		return;
	sv_lock(&id->bound_qp->send_lock);
	sv_qp_fail(id->bound_qp);
	sv_unlock(&id->bound_qp->send_lock);
}

/* An id has a channel for each completion queue that it made itself. */
static void destroy_own_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

static int provide_cq(struct rdma_cm_id *id, uint32_t size, struct ibv_cq **wanted,
		      struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*wanted)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*wanted = *cq =
		*channel ? ibv_create_cq(id->verbs, sv_max(size, 1), id, *channel, 0) : NULL;
	return *cq ? 0 : errno;
}

static void destroy_own_cqs(struct rdma_cm_id *id)
{
	destroy_own_cq(&id->send_cq, &id->send_cq_channel);
	destroy_own_cq(&id->recv_cq, &id->recv_cq_channel);
}

static int attach_qp(struct sv_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = sv_qp_create(id->cm.verbs, attr);
	int error;

	if (!qp)
		return errno;
	sv_device_lock();
	error = raise_qp(id, sv_qp(qp), sv_id_is_datagram(id) ? IBV_QPS_RTS : IBV_QPS_INIT);
	if (!error) {
		id->cm.qp = qp;
		id->cm.pd = qp->pd;
	}
	sv_device_unlock();
	if (error)
		ibv_destroy_qp(qp);
	return error;
}

int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_init_attr_ex full;
	int error;

	if (sv_id(id)->epoch != sv_epoch)
		return sv_minus_one(sv_inherited(__func__));
	if (!id->verbs || id->qp)
		return sv_refuse(sv_minus_one(EINVAL),
				 "rdma_create_qp needs an id that has a device and no queue pair");
	full = *attr;
	if (!(full.comp_mask & IBV_QP_INIT_ATTR_PD) || !full.pd)
		full.pd = id->pd;
	full.comp_mask |= IBV_QP_INIT_ATTR_PD;
	if (!full.srq)
		full.srq = id->srq;
	error = provide_cq(id, full.cap.max_send_wr, &full.send_cq, &id->send_cq,
			   &id->send_cq_channel);
	if (!error)
		error = provide_cq(
			id, full.srq ? sv_srq(full.srq)->queue.capacity : full.cap.max_recv_wr,
			&full.recv_cq, &id->recv_cq, &id->recv_cq_channel);
	if (!error)
		error = attach_qp(sv_id(id), &full);
	if (error)
		destroy_own_cqs(id);
	else
		attr->cap = full.cap;
	return sv_minus_one(error);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	struct ibv_qp_init_attr_ex extended = sv_qp_extend(attr, pd);
	int result = rdma_create_qp_ex(id, &extended);

	attr->cap = extended.cap;
	return result;
}

void rdma_destroy_qp(struct rdma_cm_id *id)
{
	struct ibv_qp *qp = id->qp;

	sv_device_lock();
	id->qp = NULL;
	sv_device_unlock();
	if (qp)
		ibv_destroy_qp(qp);
	destroy_own_cqs(id);
}

int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	if (!id->verbs || id->srq)
		return sv_refuse(sv_minus_one(EINVAL),
				 "rdma_create_srq needs an id that has a device and no such queue");
	id->srq = ibv_create_srq(pd ? pd : id->pd, attr);
	return id->srq ? 0 : -1;
}

void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq && !ibv_destroy_srq(id->srq))
		id->srq = NULL;
}

/* libfabric ends ids with this, though it does not make them with rdma_create_ep. */
void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}
