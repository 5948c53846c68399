/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rdma_cm's channels and events. An id's events keep their order, held back or not. A connect
 * request is charged to its listener, and its new id has no other event until it accepts.
 */
#include <stdlib.h>

#include "cm.h"
#include "cq.h"
#include "fault.h"
#include "node.h"
#include "qp.h"
#include "report.h"

#define LONGEST_HOLD (20 * SV_MILLISECOND)
#define GRACE (100 * SV_MILLISECOND)

struct rdma_event_channel *sv_channel_open(void)
{
	struct sv_channel *channel = calloc(1, sizeof(*channel));

	if (!channel || sv_event_queue_open(&channel->queue)) {
		free(channel);
		return NULL;
	}
	channel->cm.fd = channel->queue.fd;
	channel->epoch = sv_epoch;
	return &channel->cm;
}

void sv_channel_close(struct rdma_event_channel *channel)
{
	sv_event_queue_close(&sv_channel(channel)->queue);
	free(channel);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
	if (sv_errno(sv_node_configure()))
		return NULL;
	return sv_fault(SV_FAIL_ALLOCATION, __func__) ? sv_null(ENOMEM) : sv_channel_open();
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	sv_device_lock();
	/* It stays in that case, because the ids point at it. */
	if (sv_channel(channel)->users)
		sv_report("rdma_destroy_event_channel: %u ids were not destroyed first",
			  sv_channel(channel)->users);
	else
		sv_channel_close(channel);
	sv_device_unlock();
}

static void describe(struct sv_cm_event *event, const struct sv_id *id,
		     const struct sv_message *message)
{
	/* InfiniBand's messages have a fixed size, and do not say how much of it was used. */
	size_t length =
		sv_settings.profile->iwarp ? message->length : sv_cm_data_limit(id, message->type);
	const struct sv_terms *terms = &message->terms;
	const void *data = length ? event->data : NULL;

	memcpy(event->data, message->data, message->length);
	if (sv_id_is_datagram(id))
		event->cm.param.ud = (struct rdma_ud_param){
			.private_data = data,
			.private_data_len = length,
			.ah_attr = sv_cm_address(),
			.qp_num = terms->qp_number,
			.qkey = RDMA_UDP_QKEY,
		};
	else
		event->cm.param.conn = (struct rdma_conn_param){
			.private_data = data,
			.private_data_len = length,
			/* The reads that one side starts are those that the other answers. */
			.responder_resources = terms->initiator_depth,
			.initiator_depth = terms->responder_resources,
			.flow_control = terms->flow_control,
			.retry_count = terms->retry_count,
			.rnr_retry_count = terms->rnr_retry_count,
			.srq = terms->srq,
			.qp_num = terms->qp_number,
		};
}

static struct sv_cq *receive_cq(const struct sv_id *id)
{
	struct sv_qp *qp = sv_qp_find(id->local.qp_number);

	return qp ? sv_cq(qp->verbs.recv_cq) : NULL;
}

/*
 * With a core to itself, a program polls a peer's last message long before it can hear that the
 * peer has left. On shared cores it often would not, and ofi_rxm then crashes or hangs. Whoever
 * holds completions back is looking for just such races, and gets no grace.
 */
static bool begin_grace(struct sv_id *id)
{
	struct sv_cq *cq = receive_cq(id);

	if (!cq || sv_settings.faults[SV_HOLD_COMPLETIONS].enabled ||
	    !sv_cq_find_message(cq, id->local.qp_number, &id->last_message))
		return false;
	id->grace_end = sv_now() + GRACE;
	return true;
}

static bool in_grace(const struct sv_id *id)
{
	const struct sv_cq *cq = sv_now() < id->grace_end ? receive_cq(id) : NULL;

	return cq && (int32_t)(id->last_message - cq->ring->head) >= 0;
}

void sv_id_release_held(struct sv_timer *timer)
{
	struct sv_id *id = SV_CONTAINER(timer, struct sv_id, hold_timer);
	struct sv_event *event;

	if (in_grace(id)) {
		sv_timer_set(timer, SV_MILLISECOND);
		return;
	}

	while ((event = TAILQ_FIRST(&id->held))) {
		TAILQ_REMOVE(&id->held, event, entry);
		sv_event_push(&sv_channel(id->cm.channel)->queue, event);
	}
}

void sv_id_post(struct sv_id *id, enum rdma_cm_event_type type, int status,
		const struct sv_message *message)
{
	struct sv_cm_event *event = sv_event_allocate(sizeof(*event));
	struct sv_id *owner = id->listener ? id->listener : id;
	uint32_t hold = sv_fault(SV_HOLD_EVENTS, NULL);

	if (!event)
		return;
	event->queued.source = &owner->events;
	event->cm.id = &id->cm;
	event->cm.listen_id = id->listener ? &owner->cm : NULL;
	event->cm.event = type;
	event->cm.status = status;
	if (message)
		describe(event, id, message);
	if (type == RDMA_CM_EVENT_DISCONNECTED && begin_grace(id))
		hold = sv_max(hold, 1);
	if (!hold && TAILQ_EMPTY(&owner->held)) {
		sv_event_push(&sv_channel(owner->cm.channel)->queue, &event->queued);
		return;
	}
	if (TAILQ_EMPTY(&owner->held))
		sv_timer_set(&owner->hold_timer, hold % LONGEST_HOLD);
	TAILQ_INSERT_TAIL(&owner->held, &event->queued, entry);
}

void sv_id_drop_events(struct sv_id *id)
{
	if (!TAILQ_EMPTY(&id->held)) {
		id->grace_end = 0;
		sv_timer_cancel(&id->hold_timer);
		sv_id_release_held(&id->hold_timer);
	}
	if (id->cm.channel)
		sv_event_move(&sv_channel(id->cm.channel)->queue, NULL, &id->events);
}

static bool take_request(struct sv_id *id)
{
	struct sv_id *listener = id->listener;

	listener->backlog_room++;
	id->synchronous = listener->synchronous;
	id->cm.channel = id->synchronous ? sv_channel_open() : listener->cm.channel;
	if (!id->cm.channel) {
		sv_id_discard(id);
		return false;
	}
	sv_channel(id->cm.channel)->users++;
	id->cm.context = listener->cm.context;
	id->listener = NULL;
	return true;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **result)
{
	if (sv_channel(channel)->epoch != sv_epoch)
		return sv_minus_one(sv_inherited(__func__));
	for (;;) {
		struct sv_cm_event *event =
			(struct sv_cm_event *)sv_event_take(&sv_channel(channel)->queue);
		bool wanted = true;

		if (!event)
			return -1;
		sv_device_lock();
		if (event->cm.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			wanted = take_request(sv_id(event->cm.id));
		else if (event->cm.event == RDMA_CM_EVENT_CONNECT_RESPONSE)
			wanted = sv_cm_take_reply(sv_id(event->cm.id), &event->cm);
		else if (event->cm.event == RDMA_CM_EVENT_REJECTED)
			sv_cm_stop_qp(sv_id(event->cm.id));
		sv_device_unlock();
		if (wanted) {
			*result = &event->cm;
			return 0;
		}
		rdma_ack_cm_event(&event->cm);
	}
}

int rdma_ack_cm_event(struct rdma_cm_event *cm)
{
	struct sv_cm_event *event;

	if (!cm)
		return sv_minus_one(EINVAL);
	event = SV_CONTAINER(cm, struct sv_cm_event, cm);
	sv_event_acknowledge(event->queued.source, 1);
	free(event);
	return 0;
}
