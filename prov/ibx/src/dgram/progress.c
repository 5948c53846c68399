// SPDX-License-Identifier: BSD-2-Clause
/*
 * Drives the endpoint: its completions on every poll, and its channel and timers once in each
 * millisecond. Also brings the queue pair back after a send has failed.
 */
#include <sched.h>

#include "dgram/peer.h"
#include "log.h"
#include "verbs/timestamp.h"

static struct ibx_dgram *sender_of(struct ibx_send_queue *sq)
{
	return ibx_container(sq, struct ibx_dgram, sq);
}

static void transmitted(struct ibx_send_queue *sq, const struct ibx_work *work)
{
	ibx_endpoint_transmitted(&sender_of(sq)->base, work->context, work->flags);
}

static void transmit_failed(struct ibx_send_queue *sq, const struct ibx_work *work,
			    enum ibv_wc_status status)
{
	ibx_endpoint_fail_work(&sender_of(sq)->base, work->context, work->flags,
			       ibx_status_code(status, false), status);
}

static void spend_oldest(struct ibx_dgram *ep)
{
	ibx_list_append(&ep->spent, ibx_rq_pop(&ep->rq)->context);
}

static void received(struct ibx_dgram *ep, struct ibv_cq_ex *completion)
{
	struct ibx_datagram *packet = ibx_rq_pop(&ep->rq)->context;

	packet->size = ibv_wc_read_byte_len(completion);
	packet->has_data = ibv_wc_read_wc_flags(completion) & IBV_WC_WITH_IMM;
	packet->data = packet->has_data ? be32toh(ibv_wc_read_imm_data(completion)) : 0;
	packet->time = ep->base.domain->poller_options.timed ? ibx_completion_time : 0;
	ibx_list_append(&ep->arrived, &packet->list);
}

static IBX_COLD void failed(struct ibx_dgram *ep, struct ibv_cq_ex *completion)
{
	if (completion->status != IBV_WC_WR_FLUSH_ERR)
		ibx_warn(EP_DATA, "a datagram has failed: %s",
			 ibv_wc_status_str(completion->status));
	if (completion->wr_id & IBX_WR_RECEIVE) {
		spend_oldest(ep);
		ibx_sq_halt(&ep->sq);
	} else {
		ibx_sq_fail((void *)(uintptr_t)completion->wr_id, completion->status, transmitted,
			    transmit_failed);
	}
}

IBX_INLINE void handle(void *owner, struct ibv_cq_ex *completion)
{
	struct ibx_dgram *ep = owner;

	if (unlikely(completion->status))
		failed(ep, completion);
	else if (completion->wr_id & IBX_WR_RECEIVE)
		received(ep, completion);
	else
		transmitted(&ep->sq,
			    ibx_sq_retire((void *)(uintptr_t)completion->wr_id, transmitted));
}

static bool poll_batch(struct ibx_dgram *ep)
{
	return ibx_poller_start(&ep->poller) && ibx_poller_consume(&ep->poller, ep, handle);
}

static void drain(struct ibx_dgram *ep)
{
	for (int left = ep->poller.size; left > 0 && poll_batch(ep);)
		left -= IBX_POLL_BATCH;
}

/* The device needs no peer's help to finish with a datagram, so this does not take long. */
static void drain_until(struct ibx_dgram *ep, bool (*done)(const struct ibx_dgram *ep))
{
	int64_t deadline = ibx_deadline(ep->base.domain->device->flush_timeout);

	for (drain(ep); !done(ep) && !ep->poller.health.broken && ibx_now() < deadline; drain(ep))
		sched_yield();
}

static bool has_sent_all(const struct ibx_dgram *ep)
{
	return !ibx_sq_used(&ep->sq) || ep->sq.stopped;
}

void ibx_dgram_flush(struct ibx_dgram *ep)
{
	ibx_sq_disown(&ep->sq);
	ibx_sq_service(&ep->sq);
	drain_until(ep, has_sent_all);
}

static bool is_flushed(const struct ibx_dgram *ep)
{
	return !ibx_sq_has_posted_work(&ep->sq) && !ibx_rq_used(&ep->rq);
}

/* Once the queue pair is reset or gone, ends whatever the device did not account for. */
static void take_back(struct ibx_dgram *ep)
{
	drain(ep);
	ibx_sq_cancel(&ep->sq, transmit_failed);
	while (ibx_rq_used(&ep->rq))
		spend_oldest(ep);
}

/*
 * After a failed send a NIC stops only the send half, and rxe both. A reset serves for either, and
 * keeps the number that peers know. If it fails, the next sweep tries again.
 */
static IBX_COLD void recover(struct ibx_dgram *ep)
{
	ibx_sq_stop(&ep->sq);
	drain_until(ep, is_flushed);
	if (ibx_connection_reset_qp(&ep->holder))
		return;
	take_back(ep);
	if (ibx_connection_start_qp(&ep->holder))
		return;
	ibx_sq_restart(&ep->sq);
	ibx_dgram_replenish(ep);
}

/* Harmless if it is repeated. */
static IBX_COLD void end_all(struct ibx_dgram *ep)
{
	ibx_sq_halt(&ep->sq);
	ibx_connection_close(&ep->listener);
	ibx_connection_close(&ep->holder);
	take_back(ep);
	ibx_dgram_take_arrivals(ep);
	ibx_dgram_peers_forget(ep, FI_EIO);
	ibx_dgram_fail_receives(ep, FI_EIO);
	ibx_endpoint_report_failure(&ep->base);
}

void ibx_dgram_service(struct ibx_task *task)
{
	struct ibx_dgram *ep = ibx_container(task, struct ibx_dgram, sq.task);

	ibx_sq_service(&ep->sq);
	if (ep->sq.stopped && ibx_has_quirk(ep->base.domain->device, IBX_CANNOT_RESET))
		ep->poller.health.broken = true;
	if (ep->poller.health.broken)
		end_all(ep);
	else if (ep->sq.stopped)
		recover(ep);
}

static void look_around(struct ibx_dgram *ep, int64_t now)
{
	struct ibx_alarm *alarm = &ep->poller.alarm;
	bool due = ibx_alarm_take(alarm, now);

	ep->looked_at = now;
	ibx_alarm_set(alarm, ibx_channel_progress(&ep->channel));
	ibx_dgram_peers_refresh(ep);
	if (!due || !ibx_poller_is_sweep_due(&ep->poller, now))
		return;
	ep->logged_foreign = false;
	ibx_dgram_replenish(ep);
	ibx_dgram_peers_sweep(ep);
	ibx_poller_defer(&ep->poller, &ep->sq.task);
}

static bool has_work(const struct ibx_dgram *ep)
{
	return ibx_poller_has_tasks(&ep->poller) || !ibx_list_is_empty(&ep->arrived);
}

/* All that cannot be done in a completion handler. Returns whether more completions may wait. */
static bool poll_and_act(struct ibx_dgram *ep)
{
	bool more = poll_batch(ep);

	do {
		ibx_poller_run_tasks(&ep->poller);
		if (!ibx_list_is_empty(&ep->arrived))
			ibx_dgram_take_arrivals(ep);
		ibx_dgram_pump(ep);
	} while (unlikely(has_work(ep)));
	ibx_dgram_free_routes(ep);
	return more;
}

void ibx_dgram_progress(struct ibx_dgram *ep)
{
	int64_t now = ibx_now();

	if (unlikely(now != ep->looked_at))
		look_around(ep, now);
	poll_and_act(ep);
}

static void progress(struct ibx_engine *engine)
{
	ibx_dgram_progress(ibx_container(engine, struct ibx_dgram, engine));
}

static int arm(struct ibx_engine *engine)
{
	struct ibx_dgram *ep = ibx_container(engine, struct ibx_dgram, engine);
	int ret = ibx_poller_arm(&ep->poller);
	bool more;

	look_around(ep, ibx_now());
	more = poll_and_act(ep);
	/* Whatever ends the sleep is to be seen by the first poll after it. */
	ep->looked_at = 0;
	return more && !ret ? -FI_EAGAIN : ret;
}

void ibx_dgram_init_engine(struct ibx_dgram *ep)
{
	ep->engine = (struct ibx_engine){
		.progress = progress,
		.arm = arm,
		.fd_count = 3,
		.fds = { ep->poller.channel->fd, ep->poller.alarm.fd, ep->channel.events->fd },
	};
}
