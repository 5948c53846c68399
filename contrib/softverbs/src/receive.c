/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receive queues, a queue pair's own and shared ones. Keys are checked when a message comes, as on
 * a NIC. A slot is free again only when its completion has been polled.
 */
#include <stdlib.h>

#include "fault.h"
#include "memory.h"
#include "node.h"
#include "qp.h"
#include "report.h"
#include "ring.h"
#include "table.h"

static struct sv_table_slot slots[SV_MAX_SRQ];
static struct sv_table shared_queues = { .slots = slots, .capacity = SV_MAX_SRQ };

static size_t stride(const struct sv_receive_queue *queue)
{
	return sizeof(struct sv_receive) + queue->max_sge * sizeof(struct ibv_sge);
}

static size_t ring_size(const struct sv_receive_queue *queue)
{
	return sizeof(struct sv_receive_ring) + sv_power_of_two(queue->capacity) * stride(queue);
}

int sv_receive_queue_open(struct sv_receive_queue *queue, struct ibv_pd *pd, uint32_t capacity,
			  uint32_t max_sge)
{
	queue->capacity = capacity;
	queue->max_sge = max_sge;
	queue->ring = sv_segment_allocate(ring_size(queue));
	if (!queue->ring)
		return ENOMEM;
	queue->ring->mask = sv_power_of_two(capacity) - 1;
	queue->ring->stride = stride(queue);
	queue->ring->domain = sv_pd(pd)->domain;
	return 0;
}

void sv_receive_queue_close(struct sv_receive_queue *queue)
{
	if (queue->ring)
		sv_segment_free(queue->ring, ring_size(queue));
}

static inline int post_one(struct sv_receive_queue *queue, const struct ibv_recv_wr *wr,
			   const char *call)
{
	struct sv_receive_ring *ring = queue->ring;
	uint32_t position = sv_acquire(&ring->posted), count = 0;
	struct sv_receive *receive = sv_receive_at(ring, position);

	if ((uint32_t)wr->num_sge > queue->max_sge)
		return sv_refuse(EINVAL, "%s: %d SGEs, but the queue was created for %u", call,
				 wr->num_sge, queue->max_sge);
	if (position - sv_acquire(&ring->retired) >= queue->capacity)
		return sv_refuse(ENOMEM,
				 "%s: all %u slots are in use until their completions are polled",
				 call, queue->capacity);
	if (sv_fault(SV_FAIL_POST, call))
		return ENOMEM;
	for (int i = 0; i < wr->num_sge; i++) {
		if (wr->sg_list[i].length)
			receive->sge[count++] = wr->sg_list[i];
	}
	receive->count = count;
	receive->wr_id = wr->wr_id;
	sv_release(&ring->posted, position + 1);
	sv_release(&receive->sequence, position + 1);
	return 0;
}

/* Leaves *wr at the request that failed. */
static int post_chain(struct sv_receive_queue *queue, struct ibv_recv_wr **wr, const char *call)
{
	int error = 0;

	sv_lock(&queue->post_lock);
	while (*wr && !(error = post_one(queue, *wr, call)))
		*wr = (*wr)->next;
	sv_unlock(&queue->post_lock);
	return error;
}

/* Returns the error with which the profile's driver refuses the request, or 0. */
static int check_with_driver(struct sv_qp *qp, const struct ibv_recv_wr *wr)
{
	const struct sv_profile *profile = sv_settings.profile;
	const char *rule = profile->check_receive ? profile->check_receive(wr) : NULL;

	if (rule)
		return sv_refuse(EINVAL, "ibv_post_recv: queue pair %#x: %s", qp->verbs.qp_num,
				 rule);
	return sv_qp_check_postable(qp, "ibv_post_recv");
}

/* As post_chain. */
static int __attribute__((noinline)) post_through_driver(struct sv_qp *qp, struct ibv_recv_wr **wr)
{
	int error = 0;

	sv_lock(&qp->receives.post_lock);
	while (*wr && !(error = check_with_driver(qp, *wr)) &&
	       !(error = post_one(&qp->receives, *wr, "ibv_post_recv")))
		*wr = (*wr)->next;
	sv_unlock(&qp->receives.post_lock);
	return error;
}

static void flush(struct sv_qp *qp)
{
	struct sv_receive_ring *ring = qp->receives.ring;
	const struct sv_receive *receive;

	while ((receive = sv_receive_posted(ring, ring->head))) {
		struct sv_completion completion = { .wr_id = receive->wr_id,
						    .status = IBV_WC_WR_FLUSH_ERR,
						    .opcode = IBV_WC_RECV };

		sv_ring_complete(&sv_self, qp->responder, &completion, NULL, SV_WAIT);
		sv_ring_notify(&sv_self, sv_at(sv_segment, qp->responder->completion_ring), true);
	}
}

void sv_receive_stop(struct sv_qp *qp, enum ibv_qp_state state)
{
	struct sv_receive_ring *ring = qp->receives.ring;

	sv_lock(&qp->receives.post_lock);
	sv_responder_lock(&sv_self, qp->responder, SV_WAIT);
	qp->responder->state = state;
	sv_responder_place(&sv_self, qp->responder);
	if (ring && state == IBV_QPS_ERR) {
		flush(qp);
	} else if (ring) {
		ring->retired += ring->posted - ring->head;
		ring->head = ring->posted;
	}
	sv_unlock(&qp->responder->lock);
	sv_unlock(&qp->receives.post_lock);
}

int sv_post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct sv_qp *qp = sv_qp(verbs);
	int error;

	if (qp->epoch != sv_epoch) {
		error = sv_inherited("ibv_post_recv");
	} else if (verbs->srq || sv_acquire(&qp->state) == IBV_QPS_RESET) {
		error = sv_refuse(EINVAL, "ibv_post_recv: queue pair %#x %s", verbs->qp_num,
				  verbs->srq ? "uses a shared receive queue" :
					       "is in the RESET state");
	} else {
		error = sv_follows_driver() ? post_through_driver(qp, &wr) :
					      post_chain(&qp->receives, &wr, "ibv_post_recv");
		/*
		 * A failure sets the state before it takes the post lock, so one of the two
		 * flushes.
		 */
		if (sv_acquire(&qp->state) == IBV_QPS_ERR)
			sv_receive_stop(qp, IBV_QPS_ERR);
	}
	if (error)
		*bad_wr = wr;
	return error;
}

int sv_post_shared_receive(struct ibv_srq *verbs, struct ibv_recv_wr *wr,
			   struct ibv_recv_wr **bad_wr)
{
	struct sv_srq *srq = sv_srq(verbs);
	int error = srq->epoch == sv_epoch ? post_chain(&srq->queue, &wr, "ibv_post_srq_recv") :
					     sv_inherited("ibv_post_srq_recv");

	if (error)
		*bad_wr = wr;
	return error;
}

static int install(struct sv_srq *srq, const struct ibv_srq_attr *attr)
{
	if (sv_memory_lock(srq->locked_bytes, "ibv_create_srq"))
		return ENOMEM;
	if (sv_receive_queue_open(&srq->queue, srq->verbs.pd, attr->max_wr, attr->max_sge))
		goto unlock_memory;
	if (!sv_table_add(&shared_queues, srq, &srq->verbs.handle)) {
		sv_report("ibv_create_srq: max_srq is %d", SV_MAX_SRQ);
		goto close_queue;
	}
	srq->queue.ring->handle = srq->verbs.handle;
	sv_pd(srq->verbs.pd)->users++;
	return 0;

close_queue:
	sv_receive_queue_close(&srq->queue);
unlock_memory:
	sv_memory_unlock(srq->locked_bytes);
	return ENOMEM;
}

/* Returns the bytes that the queue locks, or SV_REFUSED. */
static ssize_t size_shared_queue(const struct ibv_srq_attr *attr)
{
	const struct sv_profile *profile = sv_settings.profile;

	if (!attr->max_wr || attr->max_wr > profile->max_srq_wr || attr->max_sge > profile->max_sge)
		return sv_refuse(
			SV_REFUSED,
			"ibv_create_srq: max_wr must be from 1 to %u, and max_sge at most %u",
			profile->max_srq_wr, profile->max_sge);
	return profile->size_srq ? profile->size_srq(attr) : 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *init)
{
	struct ibv_srq_attr *attr = &init->attr;
	ssize_t locked_bytes;
	struct sv_srq *srq;
	int error;

	if (sv_errno(sv_node_configure()))
		return NULL;
	if (!sv_settings.profile->max_srq_wr)
		return sv_null(EOPNOTSUPP);
	locked_bytes = size_shared_queue(attr);
	if (locked_bytes == SV_REFUSED)
		return sv_null(EINVAL);
	srq = sv_object_allocate(sizeof(*srq), __func__);
	if (!srq)
		return NULL;
	attr->max_sge = sv_max(attr->max_sge, 1);
	srq->verbs.context = pd->context;
	srq->verbs.srq_context = init->srq_context;
	srq->verbs.pd = pd;
	srq->epoch = sv_epoch;
	srq->locked_bytes = locked_bytes;
	sv_device_lock();
	error = install(srq, attr);
	sv_device_unlock();
	if (!error)
		return &srq->verbs;
	free(srq);
	return sv_null(error);
}

int ibv_modify_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr, int mask)
{
	struct sv_srq *srq = sv_srq(verbs);

	if (srq->epoch != sv_epoch)
		return sv_errno(sv_inherited(__func__));
	if (mask & ~IBV_SRQ_LIMIT)
		return sv_errno(EOPNOTSUPP);
	if (mask && attr->srq_limit > srq->queue.capacity)
		return sv_refuse(sv_errno(EINVAL), "ibv_modify_srq: the limit is above max_wr");
	if (sv_fault(SV_FAIL_CALL, __func__))
		return sv_errno(EIO);
	if (mask)
		srq->queue.ring->limit = attr->srq_limit;
	return 0;
}

int ibv_query_srq(struct ibv_srq *verbs, struct ibv_srq_attr *attr)
{
	struct sv_srq *srq = sv_srq(verbs);

	if (srq->epoch != sv_epoch)
		return sv_errno(sv_inherited(__func__));
	*attr = (struct ibv_srq_attr){ srq->queue.capacity, srq->queue.max_sge,
				       srq->queue.ring->limit };
	return 0;
}

int ibv_destroy_srq(struct ibv_srq *verbs)
{
	struct sv_srq *srq = sv_srq(verbs);
	bool ours = srq->epoch == sv_epoch;
	uint32_t users;

	sv_device_lock();
	users = srq->users;
	if (ours && !users) {
		sv_table_remove(&shared_queues, verbs->handle);
		sv_receive_queue_close(&srq->queue);
		sv_memory_unlock(srq->locked_bytes);
	}
	sv_device_unlock();
	if (users)
		return sv_refuse(sv_errno(EBUSY), "ibv_destroy_srq: %u queue pairs still use it",
				 users);
	if (ours)
		sv_async_retire(verbs->context, &srq->events, __func__);
	sv_pd(verbs->pd)->users--;
	free(srq);
	return 0;
}

void sv_srq_attend(uint32_t handle)
{
	struct sv_srq *srq = sv_table_get(&shared_queues, handle);

	if (srq && atomic_exchange(&srq->queue.ring->limit_reached, false))
		sv_async_raise(
			srq->verbs.context, &srq->events,
			(struct ibv_async_event){ .element.srq = &srq->verbs,
						  .event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
}

void sv_srq_attend_all(void)
{
	for (uint32_t handle = 0; handle < shared_queues.used; handle++)
		sv_srq_attend(handle);
}

void sv_srq_forget_all(void)
{
	sv_table_clear(&shared_queues);
}
