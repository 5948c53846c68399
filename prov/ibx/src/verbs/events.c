// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/events.h"

#include "log.h"
#include "verbs/status.h"
#include <fcntl.h>
#include <pthread.h>

/* An object outlives each event about it: destroying it waits for the acknowledgement. */
static struct ibx_list all_health = { &all_health, &all_health };
static pthread_mutex_t all_health_lock = PTHREAD_MUTEX_INITIALIZER;

int ibx_events_prepare(struct ibv_context *context)
{
	return fcntl(context->async_fd, F_SETFL, O_NONBLOCK) ? ibx_errno("fcntl") : 0;
}

void ibx_health_start(struct ibx_health *health, struct ibv_cq *cq)
{
	health->cq = cq;
	pthread_mutex_lock(&all_health_lock);
	ibx_list_append(&all_health, &health->list);
	pthread_mutex_unlock(&all_health_lock);
}

void ibx_health_stop(struct ibx_health *health)
{
	pthread_mutex_lock(&all_health_lock);
	ibx_list_remove(&health->list);
	pthread_mutex_unlock(&all_health_lock);
}

void ibx_events_forget(struct ibv_qp *qp)
{
	pthread_mutex_lock(&all_health_lock);
	qp->qp_context = NULL;
	pthread_mutex_unlock(&all_health_lock);
}

static void tell(struct ibx_health *health, const struct ibv_context *context,
		 const struct ibv_async_event *event)
{
	const struct ibv_qp *qp = event->element.qp;

	if (health->cq->context != context)
		return;
	switch (event->event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		if (qp->recv_cq == health->cq && qp->qp_context)
			((struct ibx_qp_events *)qp->qp_context)->drained = true;
		break;
	case IBV_EVENT_CQ_ERR:
		health->broken |= event->element.cq == health->cq;
		break;
	case IBV_EVENT_SRQ_ERR:
		health->broken |= event->element.srq == health->srq;
		break;
	case IBV_EVENT_DEVICE_FATAL:
		health->broken = true;
		break;
	default:
		break;
	}
}

static void report(const char *device, const struct ibv_async_event *event)
{
	const char *what = ibv_event_type_str(event->event_type);

	switch (event->event_type) {
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_COMM_EST:
		break;
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_PORT_ACTIVE:
		ibx_warn(CORE, "device %s, port %d: %s", device, event->element.port_num, what);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		ibx_warn(CORE, "device %s, queue pair %u: %s", device, event->element.qp->qp_num,
			 what);
		break;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		ibx_warn(CORE, "device %s: %s", device, what);
		break;
	default:
		ibx_info(CORE, "device %s: %s", device, what);
	}
}

static void handle(struct ibv_context *context, const struct ibv_async_event *event)
{
	report(ibv_get_device_name(context->device), event);
	pthread_mutex_lock(&all_health_lock);
	IBX_LIST_FOREACH(at, &all_health)
		tell(ibx_container(at, struct ibx_health, list), context, event);
	pthread_mutex_unlock(&all_health_lock);
}

void ibx_events_read(struct ibv_context *context)
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(context, &event)) {
		handle(context, &event);
		ibv_ack_async_event(&event);
	}
}
