// SPDX-License-Identifier: BSD-2-Clause
/*
 * The endpoints of one fi_cq share its pollers. Each sets aside an entry for every slot of its
 * queues, so a poller cannot overrun and no endpoint can starve another. When none has room, the
 * next is as large as all before it, which keeps their number, and an empty poll, small. The slots
 * of a shared receive context are set aside once, in a poller that serves no other such context.
 */
#include "apart.h"
#include "msg/shared.h"
#include "settings.h"

enum { SMALLEST_POLLER = 2047 };

struct ibx_msg_poller {
	struct ibx_ticker ticker;
	/* The one whose endpoints it takes. Others may drive it. */
	const struct ibx_cq *cq;
	int reserved;
	const struct ibx_msg_shared *srx;
	int srx_users;
	struct ibx_list members;
};

/* On iWARP the side that dialled has to send first. */
static bool may_probe(const struct ibx_msg_endpoint *ep)
{
	return ep->state == IBX_MSG_CONNECTED && !ep->sq.stopped &&
	       (!ep->base.domain->device->iwarp || ep->connection.dialled || ep->rq.tail);
}

/* Probes the connection if it has been silent since the last call. */
static void sweep_endpoint(struct ibx_msg_endpoint *ep, pthread_t driver, int64_t now)
{
	struct ibx_send_queue *sq = &ep->sq;
	bool silent = ep->swept_count == (uint32_t)sq->tail + ep->rq.tail;

	ibx_resident_note_driver(&ep->base.resident, driver);
	ibx_redial_sweep(ep);
	/* A driver may flush nothing of a connection that has ended, as siw may. */
	if (ibx_msg_is_broken(ep) || ep->state == IBX_MSG_ENDED)
		ibx_msg_terminate(ep);
	/* Both of its pollers may be driven, and each sweeps it. */
	if (now / ibx_sweep_interval() == ep->swept_at / ibx_sweep_interval() || !may_probe(ep))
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

static void sweep(struct ibx_ticker *ticker, int64_t now)
{
	struct ibx_msg_poller *poller = (struct ibx_msg_poller *)ticker;
	struct ibx_engine *connections = &poller->cq->domain->fabric->connections;

	/* A dead peer's device may still answer, if a child of its keeps the queue pair. */
	connections->progress(connections);
	IBX_LIST_FOREACH(at, &poller->members)
		sweep_endpoint(((struct ibx_msg_membership *)at)->ep, ticker->driver, now);
}

/* Connection events are the event queue's, so ticks can be rare. */
static const struct ibx_ticker_ops ticker_ops = {
	ibx_msg_progress, ibx_msg_poll, NULL, sweep, 256, NULL
};

static int create(struct ibx_msg_poller **created, struct ibx_cq *cq, size_t size)
{
	const struct ibx_device *device = cq->domain->device;
	struct ibx_msg_poller *poller = ibx_allocate_apart(sizeof(*poller));
	int ret;

	if (!poller)
		return -FI_ENOMEM;
	poller->ticker.ops = &ticker_ops;
	ret = ibx_ticker_open(&poller->ticker, cq->domain, &cq->lock,
			      ibx_min(size, device->attr.max_cqe));
	if (ret) {
		free(poller);
		return ret;
	}
	ibx_list_init(&poller->members);
	poller->cq = cq;
	*created = poller;
	return 0;
}

static bool has_room(const struct ibx_msg_poller *poller, int entries,
		     const struct ibx_msg_shared *srx)
{
	if (srx && poller->srx)
		return poller->srx == srx;
	return poller->ticker.poller.size - poller->reserved >= entries;
}

static int find_room(struct ibx_cq *cq, int entries, const struct ibx_msg_shared *srx,
		     struct ibx_msg_poller **found)
{
	size_t total = 0;

	for (struct ibx_engine_use *use = cq->wait.engines; use != cq->wait.engines_end; use++) {
		*found = (struct ibx_msg_poller *)use->engine;
		if (use->engine->progress != ibx_msg_progress || (*found)->cq != cq)
			continue;
		if (has_room(*found, entries, srx))
			return 0;
		total += (*found)->ticker.poller.size;
	}
	return create(found, cq, ibx_max(ibx_max(total, 2 * entries), SMALLEST_POLLER));
}

static void destroy_if_unused(struct ibx_msg_poller *poller)
{
	if (poller->reserved)
		return;
	ibx_ticker_close(&poller->ticker);
	free(poller);
}

/* A direction without a queue of its own still needs a poller, and takes the other's. */
static uint64_t served_by(const struct ibx_endpoint *ep, uint64_t direction)
{
	if (!ep->tx.cq || !ep->rx.cq)
		return ep->tx.cq ? FI_TRANSMIT : FI_RECV;
	return direction;
}

static struct ibx_msg_membership *membership_of(struct ibx_msg_endpoint *ep, uint64_t direction)
{
	return direction == FI_RECV ? &ep->rx_membership : &ep->tx_membership;
}

int ibx_msg_poller_join(struct ibx_msg_endpoint *ep, uint64_t direction, int entries,
			struct ibx_ticker **joined)
{
	struct ibx_msg_membership *membership = membership_of(ep, direction);
	const struct ibx_msg_shared *srx = direction == FI_RECV ? ibx_msg_shared_of(ep) : NULL;
	struct ibx_msg_poller *poller;
	int ret;

	direction = served_by(&ep->base, direction);
	ret = find_room(direction == FI_RECV ? ep->base.rx.cq : ep->base.tx.cq, entries, srx,
			&poller);
	if (ret)
		return ret;
	ret = ibx_endpoint_attach(&ep->base, &poller->ticker.engine, direction);
	if (ret) {
		destroy_if_unused(poller);
		return ret;
	}
	if (!srx || !poller->srx_users++)
		poller->reserved += entries;
	if (srx) {
		poller->srx = srx;
		poller->ticker.poller.health.srq = srx->srq;
	}
	membership->ep = ep;
	ibx_list_append(&poller->members, &membership->list);
	*joined = &poller->ticker;
	return 0;
}

void ibx_msg_poller_leave(struct ibx_msg_endpoint *ep, uint64_t direction, int entries,
			  struct ibx_ticker *ticker)
{
	struct ibx_msg_poller *poller = (struct ibx_msg_poller *)ticker;

	ibx_endpoint_detach(&ep->base, &poller->ticker.engine, served_by(&ep->base, direction));
	ibx_list_remove(&membership_of(ep, direction)->list);
	if (direction != FI_RECV || !ibx_msg_shared_of(ep) || !--poller->srx_users)
		poller->reserved -= entries;
	if (!poller->srx_users) {
		poller->srx = NULL;
		poller->ticker.poller.health.srq = NULL;
	}
	destroy_if_unused(poller);
}
