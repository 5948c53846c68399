// SPDX-License-Identifier: BSD-2-Clause
/* The life of a MSG endpoint: its queue pair, from fi_enable() to its end. */
#include "msg/endpoint.h"

#include <sched.h>
#include <sys/random.h>

#include "clock.h"
#include "core/extensions.h"
#include "log.h"
#include "msg/hello.h"
#include "msg/msg.h"
#include "msg/shared.h"
#include "settings.h"
#include "unsupported.h"
#include "verbs/teardown.h"

static uint32_t send_capacity(const struct ibx_msg_endpoint *ep)
{
	return ibx_max(ep->base.tx.size, IBX_SQ_MIN_CAPACITY);
}

static uint32_t send_depth(const struct ibx_msg_endpoint *ep)
{
	return send_capacity(ep) + IBX_SQ_SPARE;
}

static int open_landing(struct ibx_msg_endpoint *ep)
{
	uintptr_t start = (uintptr_t)&ep->landing;

	if (getentropy(&ep->landing.no_result, sizeof(ep->landing.no_result)))
		return ibx_errno("getentropy");
	ep->landing.result = ep->landing.no_result;
	ep->landing.pin = ibx_pin_once(&ep->base.domain->registrar,
				       (struct ibx_range){ start, start + sizeof(ep->landing) },
				       IBV_ACCESS_LOCAL_WRITE);
	return ep->landing.pin ? 0 : -FI_ENOMEM;
}

int ibx_msg_landing(struct ibx_msg_endpoint *ep, uint64_t *word, struct ibv_sge *sge)
{
	int ret = ep->landing.pin ? 0 : open_landing(ep);

	if (!ret)
		*sge = (struct ibv_sge){ (uintptr_t)word, sizeof(*word),
					 ep->landing.pin->mr->lkey };
	return ret;
}

static void drain(struct ibx_msg_endpoint *ep)
{
	ibx_ticker_drain(ep->tx_ticker);
	if (ep->rx_ticker != ep->tx_ticker)
		ibx_ticker_drain(ep->rx_ticker);
}

static bool awaits_receives(const struct ibx_msg_endpoint *ep)
{
	return ibx_rq_used(&ep->rq) > ep->redial.flushed;
}

/* From here on the device has nothing of the endpoint's, in its queue pair or its queues. */
static void destroy_qp(struct ibx_msg_endpoint *ep)
{
	pthread_mutex_t *lock = &ep->base.domain->fabric->lock;

	ibx_lock(lock);
	if (!ibx_sq_is_draining(&ep->sq) && !awaits_receives(ep))
		ibx_connection_reap_if_slow(&ep->connection, ep->base.domain->device,
					    ep->sq.timed_out);
	ibx_connection_destroy_qp(&ep->connection);
	ibx_unlock(lock);
	ep->sq.qp = NULL;
	ep->rq.capacity = 0;
	drain(ep);
	if (ep->by_qp.key)
		ibx_hash_remove(&ibx_msg_shared_of(ep)->by_qp, &ep->by_qp);
	ep->by_qp.key = 0;
}

static bool is_broken(struct ibx_msg_endpoint *ep)
{
	return ibx_ticker_is_broken(ep->tx_ticker) || ibx_ticker_is_broken(ep->rx_ticker);
}

void ibx_msg_terminate(struct ibx_msg_endpoint *ep)
{
	pthread_mutex_t *lock = &ep->base.domain->fabric->lock;
	struct ibx_msg_shared *srx = ibx_msg_shared_of(ep);
	int timeout = is_broken(ep) ? 0 : ep->base.domain->device->flush_timeout;
	struct ibx_teardown teardown;

	if (!ep->sq.qp)
		return;
	if (ibx_has_quirk(ep->base.domain->device, IBX_FLUSHES_UNPOLLED))
		drain(ep);
	ibx_lock(lock);
	ibx_msg_hang_up(ep, FI_ECONNABORTED, 0);
	ibx_unlock(lock);

	teardown = ibx_teardown_start(&ep->sq, timeout, srx ? &srx->drains_unheard : NULL);
	for (drain(ep); !ibx_teardown_is_over(&teardown, awaits_receives(ep)); drain(ep))
		sched_yield();
	drain(ep);
	destroy_qp(ep);
	ibx_msg_cancel_all(ep);
}

/* On iWARP the side that dialled has to send first. */
static bool may_probe(const struct ibx_msg_endpoint *ep)
{
	return ep->state == IBX_MSG_CONNECTED && !ep->sq.stopped &&
	       (!ep->base.domain->device->iwarp || ep->connection.dialled || ep->rq.tail);
}

void ibx_msg_sweep(struct ibx_msg_endpoint *ep, int64_t now)
{
	struct ibx_send_queue *sq = &ep->sq;
	bool silent = ep->swept_count == (uint32_t)sq->tail + ep->rq.tail;

	ibx_resident_note_driver(&ep->base.resident, ep->base.domain);
	ibx_redial_sweep(ep);
	/* A driver may flush nothing of a connection that has ended, as siw may. */
	if (is_broken(ep) || ep->state == IBX_MSG_ENDED)
		ibx_msg_terminate(ep);
	/* Both of its pollers may be driven, and each sweeps it. */
	if (now - ep->swept_at < ibx_sweep_interval() || !may_probe(ep))
		return;
	ibx_redial_close(&ep->redial);
	ep->swept_at = now;
	ep->swept_count = sq->tail + ep->rq.tail;
	if (ibx_sq_used(sq))
		ibx_ticker_drain(ep->tx_ticker);
	if (sq->stopped)
		ibx_msg_terminate(ep);
	else if (silent && (!ibx_sq_used(sq) || ibx_sq_has_unsignaled_tail(sq)))
		ibx_sq_probe(sq);
}

static void service(struct ibx_task *task)
{
	struct ibx_msg_endpoint *ep = ibx_container(task, struct ibx_msg_endpoint, sq.task);

	ibx_sq_service(&ep->sq);
	if (ep->sq.stopped)
		ibx_msg_terminate(ep);
}

static int create_qp(struct ibx_msg_endpoint *ep, struct ibx_connection *connection)
{
	struct ibx_domain *domain = ep->base.domain;
	struct ibx_msg_shared *srx = ibx_msg_shared_of(ep);
	struct ibv_qp_init_attr attr = {
		.qp_context = &ep->events,
		.srq = srx ? srx->srq : NULL,
		.send_cq = ep->tx_ticker->poller.cq,
		.recv_cq = ep->rx_ticker->poller.cq,
		.cap = { .max_send_wr = send_depth(ep),
			 .max_recv_wr = srx ? 0 : ep->base.rx.size,
			 .max_send_sge = ep->base.tx.iov_limit,
			 .max_recv_sge = srx ? 0 : ep->base.rx.iov_limit,
			 .max_inline_data = domain->device->max_inline },
	};

	return ibx_connection_create_qp(connection, domain->device, domain->queues.pd, &attr);
}

int ibx_msg_replace_qp(struct ibx_msg_endpoint *ep, struct ibx_connection *fresh)
{
	struct ibx_msg_shared *srx = ibx_msg_shared_of(ep);
	int ret = create_qp(ep, fresh);

	if (ret)
		return ret;
	drain(ep);
	ibx_connection_close(&ep->connection);
	drain(ep);
	ep->connection = *fresh;
	ibx_connection_move(&ep->connection, fresh);
	ep->sq.qp = ep->rq.qp = ep->connection.id->qp;
	if (srx) {
		ibx_hash_remove(&srx->by_qp, &ep->by_qp);
		ibx_hash_add(&srx->by_qp, &ep->by_qp, ep->sq.qp->qp_num);
	}
	return 0;
}

static int create_queues(struct ibx_msg_endpoint *ep)
{
	struct ibx_domain *domain = ep->base.domain;
	struct ibx_msg_shared *srx = ibx_msg_shared_of(ep);
	struct ibx_flush_word flush = ep->sq.flush;
	struct ibv_qp *qp;
	int ret;

	/* The poller has set aside an entry for every slot, so they never run low. */
	ibx_sq_group_init(&ep->group, &ep->tx_ticker->poller, INT32_MAX,
			  ibx_endpoint_owed(&ep->base) | IBX_WORK_LOAN, ibx_domain_sink(domain),
			  domain->device);
	ret = create_qp(ep, &ep->connection);
	if (ret)
		return ret;
	qp = ep->connection.id->qp;
	if ((ret = ibx_rq_open(&ep->rq, qp, srx ? 0 : ep->base.rx.size)) ||
	    (ret = ibx_sq_open(&ep->sq, &ep->group, qp, send_capacity(ep), service))) {
		ibx_rq_close(&ep->rq);
		ibx_connection_destroy_qp(&ep->connection);
	} else if (srx) {
		ibx_hash_add(&srx->by_qp, &ep->by_qp, qp->qp_num);
	}
	ep->sq.flush = flush;
	return ret;
}

static int check_bindings(struct ibx_msg_endpoint *ep)
{
	struct ibx_domain *domain = ep->base.domain;

	if (!ep->base.eq && domain->eq)
		ibx_eq_bind(&ep->base.eq, domain->fabric, &domain->eq->fid.fid, 0);
	if (!ep->base.eq)
		return ibx_fail(FI_ENOEQ, EP_CTRL, "a MSG endpoint needs a bound event queue");
	return ibx_endpoint_check_queues(&ep->base, FI_TRANSMIT | FI_RECV);
}

int ibx_msg_enable(struct ibx_msg_endpoint *ep)
{
	struct ibx_fabric *fabric = ep->base.domain->fabric;
	int ret;

	if (ep->state == IBX_MSG_ENDED)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL, "the endpoint's one connection has ended");
	if (ep->base.enabled)
		return 0;
	if ((ret = check_bindings(ep)) || (ret = ibx_lengths_open(ep)) ||
	    (ret = ibx_redial_open(ep)) ||
	    (ret = ibx_endpoint_attach(&ep->base, &fabric->connections, 0)))
		return ret;
	ret = ibx_msg_poller_join(ep, FI_TRANSMIT, send_depth(ep), &ep->tx_ticker);
	if (ret)
		goto detach;
	ret = ibx_msg_poller_join(ep, FI_RECV, ep->base.receiver->rx.size, &ep->rx_ticker);
	if (ret)
		goto leave_tx;
	ibx_lock(&fabric->lock);
	ret = create_queues(ep);
	ep->base.enabled = !ret;
	ep->allowed = ret || ep->state == IBX_MSG_ENDED || ep->redial.receives ?
			      0 :
			      ep->base.caps & FI_RECV;
	ibx_unlock(&fabric->lock);
	if (!ret)
		return 0;

	ibx_msg_poller_leave(ep, FI_RECV, ep->base.receiver->rx.size, ep->rx_ticker);
leave_tx:
	ibx_msg_poller_leave(ep, FI_TRANSMIT, send_depth(ep), ep->tx_ticker);
detach:
	ibx_endpoint_detach(&ep->base, &fabric->connections, 0);
	return ret;
}

static int endpoint_control(struct fid *fid, int command, void *arg)
{
	struct ibx_msg_endpoint *ep = (struct ibx_msg_endpoint *)fid;
	int ret;

	ibx_lock(ep->base.lock);
	ret = command == FI_ENABLE ? ibx_msg_enable(ep) :
				     ibx_endpoint_control(&ep->base, command, arg);
	ibx_unlock(ep->base.lock);
	return ret;
}

static void disable(struct ibx_msg_endpoint *ep)
{
	destroy_qp(ep);
	ibx_sq_close(&ep->sq);
	ibx_rq_close(&ep->rq);
	ibx_sq_group_release(&ep->group);
	ibx_msg_forget_fences(ep);
	ibx_msg_poller_leave(ep, FI_RECV, ep->base.receiver->rx.size, ep->rx_ticker);
	ibx_msg_poller_leave(ep, FI_TRANSMIT, send_depth(ep), ep->tx_ticker);
	ibx_endpoint_detach(&ep->base, &ep->base.domain->fabric->connections, 0);
}

static int endpoint_close(struct fid *fid)
{
	struct ibx_msg_endpoint *ep = (struct ibx_msg_endpoint *)fid;
	struct ibx_fabric *fabric = ep->base.domain->fabric;
	int ret;

	ibx_lock(ep->base.lock);
	ep->leaving = true;
	ret = ibx_msg_finish(ep);
	ibx_lock(&fabric->lock);
	ibx_msg_hang_up(ep, FI_ECONNABORTED, 0);
	ibx_connection_close(&ep->connection);
	ibx_eq_withdraw(&ep->outcome);
	ibx_eq_withdraw(&ep->shutdown);
	ibx_unlock(&fabric->lock);
	if (ep->base.enabled)
		disable(ep);
	ibx_loans_close(&ep->loans);
	ibx_lengths_close(&ep->lengths);
	ibx_outbox_close(&ep->outbox);
	ibx_redial_close(&ep->redial);
	if (ep->landing.pin)
		ibx_pin_release(ep->landing.pin);
	ibx_shared_leave(&ep->base);
	ibx_unlock(ep->base.lock);
	ibx_endpoint_release(&ep->base);
	free(ep);
	return ret;
}

static struct fi_ops fid_ops = IBX_EXTENDED_FID_OPS(endpoint_close, ibx_endpoint_bind,
						    endpoint_control, ibx_open_statistics);

/* Posted work is in the device's hands, and cannot be cancelled. */
static struct fi_ops_ep ep_ops = IBX_EP_OPS(IBX_ENOSYS, ibx_msg_getopt, IBX_ENOPROTOOPT);

int ibx_msg_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
		 void *context)
{
	struct ibx_msg_endpoint *ep = calloc(1, sizeof(*ep));
	int ret;

	if (!ep)
		return -FI_ENOMEM;
	ret = ibx_endpoint_init(&ep->base, (struct ibx_domain *)domain, info, &fid_ops, context);
	if (ret)
		goto free_ep;
	ibx_list_init(&ep->loans);
	ep->base.fid.ops = &ep_ops;
	ep->base.fid.cm = &ibx_msg_cm_ops;
	ibx_msg_set_transfer_ops(&ep->base);
	ibx_msg_set_atomic_ops(&ep->base);
	ret = ibx_msg_take_address(ep, info);
	if (ret)
		goto release;
	*opened = &ep->base.fid;
	return 0;

release:
	ibx_endpoint_release(&ep->base);
free_ep:
	free(ep);
	return ret;
}
