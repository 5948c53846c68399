// SPDX-License-Identifier: BSD-2-Clause
#include "msg/redial.h"

#include "msg/endpoint.h"
#include "msg/hello.h"
#include "verbs/waiting.h"

enum { LOCK_PAUSE_MS = 64 };

struct ibx_kept_receive {
	int count;
	struct ibv_sge sge[IBX_SGE_LIMIT];
};

int ibx_redial_open(struct ibx_msg_endpoint *ep)
{
	struct ibx_redial *redial = &ep->redial;

	if (!ep->base.domain->device->iwarp || ep->state != IBX_MSG_IDLE || redial->receives)
		return 0;
	redial->receives = calloc(ep->base.rx.size, sizeof(*redial->receives));
	return redial->receives ? 0 : -FI_ENOMEM;
}

void ibx_redial_close(struct ibx_redial *redial)
{
	free(redial->receives);
	redial->receives = NULL;
}

int ibx_redial_receive(struct ibx_msg_endpoint *ep, int count, void *context, uint32_t flags)
{
	struct ibx_recv_queue *rq = &ep->rq;
	struct ibx_kept_receive *kept = &ep->redial.receives[rq->head % rq->capacity];

	if (ibx_rq_used(rq) == rq->capacity)
		return -FI_EAGAIN;
	kept->count = count;
	memcpy(kept->sge, rq->sge, count * sizeof(*rq->sge));
	if (!ibx_rq_post(rq, count, context, flags))
		return 0;
	/* Some drivers take none on a queue pair that has failed. The next one will. */
	return ep->state == IBX_MSG_DIALLING ? -FI_EAGAIN : -FI_EIO;
}

bool ibx_redial_hear_failure(struct ibx_msg_endpoint *ep, const struct ibx_cm_event *event)
{
	struct ibx_connection *connection = &ep->connection;
	int64_t pause = ibx_backoff(ep->redial.attempts++);

	if (!ibx_waiting_may_be_busy(connection, ep->base.domain->device, event))
		return false;
	connection->waited += pause;
	ibx_resolve_remind(connection, pause);
	return true;
}

static int post_again(struct ibx_msg_endpoint *ep)
{
	struct ibx_recv_queue *rq = &ep->rq;
	int ret = 0;

	ep->redial.flushed = 0;
	for (uint32_t index = rq->tail; index != rq->head && !ret; index++) {
		struct ibx_kept_receive *kept = &ep->redial.receives[index % rq->capacity];
		struct ibv_recv_wr request = { rq->request.wr_id, NULL, kept->sge, kept->count };

		ret = ibx_result("ibv_post_recv", ibv_post_recv(rq->qp, &request, &rq->refused));
	}
	return ret;
}

/* TCP cannot use the same two ports again at once. */
static int dial_afresh(struct ibx_msg_endpoint *ep)
{
	struct ibx_connection *connection = &ep->connection;
	struct ibx_connection fresh = { .handle = connection->handle,
					.type_of_service = connection->type_of_service,
					.waited = connection->waited };
	union ibx_address from = ep->name;
	struct ibx_msg_hello hello;
	size_t size = connection->hello_size;
	int ret;

	memcpy(&hello, connection->hello, size);
	ibx_address_set_port(&from, 0);
	if ((ret = ibx_connection_bind(&fresh, connection->channel, &from)) ||
	    (ret = ibx_msg_replace_qp(ep, &fresh))) {
		ibx_connection_close(&fresh);
		return ret;
	}
	ep->name = ibx_connection_name(connection);
	ep->base.resident.key = ibx_msg_key(&ep->name, &ep->peer);
	ret = post_again(ep);
	return ret ? ret : ibx_connection_dial(connection, &ep->peer, &hello, size);
}

static void dial_if_dialling(struct ibx_msg_endpoint *ep)
{
	int ret = ep->state == IBX_MSG_DIALLING ? dial_afresh(ep) : 0;

	ep->redial.overdue = false;
	if (ret)
		ibx_msg_hang_up(ep, -ret, 0);
}

void ibx_redial_sweep(struct ibx_msg_endpoint *ep)
{
	struct ibx_lock *lock = &ep->base.domain->fabric->lock;

	if (!ep->redial.overdue)
		return;
	ibx_lock(lock);
	if (ep->redial.overdue)
		dial_if_dialling(ep);
	ibx_unlock(lock);
}

/* The fabric's lock is held, which otherwise comes after the endpoint's. */
void ibx_redial_hear_reminder(struct ibx_msg_endpoint *ep)
{
	if (!ibx_lock_try(&ep->base.lock)) {
		ep->redial.overdue = ep->state == IBX_MSG_DIALLING;
		if (ep->redial.overdue)
			ibx_resolve_remind(&ep->connection, ibx_jitter(LOCK_PAUSE_MS));
		return;
	}
	dial_if_dialling(ep);
	/* No further flush may come to end the receives that were spared. */
	if (ep->state == IBX_MSG_ENDED && ep->sq.qp) {
		ibx_sq_halt(&ep->sq);
		ibx_poller_defer(&ep->rx_ticker->poller, &ep->sq.task);
		ibx_alarm_set(&ep->rx_ticker->alarm, ibx_now());
	}
	ibx_unlock(&ep->base.lock);
}
