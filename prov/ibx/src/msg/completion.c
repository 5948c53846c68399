// SPDX-License-Identifier: BSD-2-Clause
/*
 * Turns the device's completions into the application's.
 *
 * The endpoints of one fi_cq share its pollers. Each sets aside an entry for every slot of its
 * queues, so a poller cannot overrun and no endpoint can starve another. When none has room, the
 * next is as large as all before it, which keeps their number, and an empty poll, small. The slots
 * of a shared receive context are set aside once, in a poller that serves no other such context.
 */
#include "log.h"
#include "msg/shared.h"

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

static struct ibx_msg_endpoint *sender_of(struct ibx_send_queue *sq)
{
	return ibx_container(sq, struct ibx_msg_endpoint, sq);
}

static void fail(struct ibx_msg_endpoint *ep, void *context, uint64_t flags,
		 enum ibv_wc_status status)
{
	if (!ep->closing)
		ibx_endpoint_fail_work(&ep->base, context, flags,
				       ibx_status_code(status, flags & FI_RECV), status);
	else if (flags & FI_INJECT && !ep->lost_inject)
		ep->lost_inject = ep->sq.peer_closed ? FI_ECONNRESET : FI_ETIMEDOUT;
}

/* Returns false if the device has reported an atomic without writing its result. */
static bool take_result(struct ibx_msg_endpoint *ep, const struct ibx_loan *loan)
{
	uint64_t result = ep->landing.result;

	if (!loan->result)
		return true;
	ep->landing.result = ep->landing.no_result;
	if (result != ep->landing.no_result)
		memcpy(loan->result, &result, sizeof(result));
	return result != ep->landing.no_result;
}

static IBX_NOINLINE void transmitted_on_loan(struct ibx_send_queue *sq, struct ibx_work work)
{
	struct ibx_msg_endpoint *ep = sender_of(sq);
	bool whole = take_result(ep, work.context);

	ibx_loan_end(&work.context, &work.flags);
	if (whole)
		ibx_endpoint_transmitted(&ep->base, work.context, work.flags);
	else
		fail(ep, work.context, work.flags, IBV_WC_BAD_RESP_ERR);
}

IBX_INLINE void transmitted(struct ibx_send_queue *sq, const struct ibx_work *work)
{
	if (likely(work->flags & FI_COMPLETION) || likely(!(work->flags & IBX_WORK_LOAN)))
		ibx_endpoint_transmitted(&sender_of(sq)->base, work->context, work->flags);
	else
		transmitted_on_loan(sq, *work);
}

static void transmitted_late(struct ibx_send_queue *sq, const struct ibx_work *work)
{
	transmitted(sq, work);
}

static void transmit_failed(struct ibx_send_queue *sq, const struct ibx_work *work,
			    enum ibv_wc_status status)
{
	struct ibx_work own = *work;

	ibx_loan_end(&own.context, &own.flags);
	fail(sender_of(sq), own.context, own.flags, status);
}

static struct ibx_recv_slot pop_unusual(struct ibx_msg_endpoint *ep)
{
	struct ibx_recv_slot slot = *ibx_rq_pop(&ep->rq);

	ibx_loan_end(&slot.context, &slot.flags);
	return slot;
}

static void receive_failed(struct ibx_msg_endpoint *ep, enum ibv_wc_status status)
{
	fail(ep, pop_unusual(ep).context, FI_MSG | FI_RECV, status);
}

void ibx_msg_cancel_all(struct ibx_msg_endpoint *ep)
{
	ibx_sq_cancel(&ep->sq, transmit_failed);
	while (ibx_rq_used(&ep->rq))
		receive_failed(ep, IBV_WC_WR_FLUSH_ERR);
}

static IBX_NOINLINE void received_data(struct ibx_msg_endpoint *ep, struct ibv_cq_ex *completion,
				       const struct ibx_recv_slot *slot)
{
	bool written = ibv_wc_read_opcode(completion) == IBV_WC_RECV_RDMA_WITH_IMM;
	struct fi_cq_tagged_entry entry = {
		.op_context = slot->context,
		.flags =
			FI_REMOTE_CQ_DATA | (written ? FI_RMA | FI_REMOTE_WRITE : FI_MSG | FI_RECV),
		.len = ibv_wc_read_byte_len(completion),
		.data = be32toh(ibv_wc_read_imm_data(completion)),
	};

	if (written)
		entry.len = ibx_lengths_take(ep, entry.len);
	else
		ibx_tally(&ep->base.statistics.received.eager, entry.len);
	/* The data of a write reaches the application in no other way. */
	if (written || slot->flags & FI_COMPLETION)
		ibx_cq_write(ep->base.rx.cq, entry, FI_ADDR_NOTAVAIL);
	ibx_endpoint_count(&ep->base, entry.flags, false);
}

IBX_INLINE void report(struct ibx_msg_endpoint *ep, struct ibv_cq_ex *completion,
		       const struct ibx_recv_slot *slot)
{
	size_t size;

	if (unlikely(ibv_wc_read_wc_flags(completion) & IBV_WC_WITH_IMM)) {
		received_data(ep, completion, slot);
		return;
	}
	size = ibv_wc_read_byte_len(completion);
	ibx_tally(&ep->base.statistics.received.eager, size);
	if (likely(slot->flags & FI_COMPLETION))
		ibx_cq_write(ep->base.rx.cq,
			     (struct fi_cq_tagged_entry){ .op_context = slot->context,
							  .flags = FI_MSG | FI_RECV,
							  .len = size },
			     FI_ADDR_NOTAVAIL);
	if (unlikely(ep->base.counted & FI_RECV))
		ibx_endpoint_count(&ep->base, FI_RECV, false);
}

static IBX_NOINLINE void received_unusually(struct ibx_recv_queue *rq, struct ibv_cq_ex *completion)
{
	struct ibx_msg_endpoint *ep = ibx_container(rq, struct ibx_msg_endpoint, rq);
	struct ibx_recv_slot slot = pop_unusual(ep);

	if (!ep->closing)
		report(ep, completion, &slot);
}

IBX_INLINE void received(struct ibx_recv_queue *rq, struct ibv_cq_ex *completion)
{
	struct ibx_msg_endpoint *ep = ibx_container(rq, struct ibx_msg_endpoint, rq);

	if (unlikely(ep->receives_unusually))
		received_unusually(rq, completion);
	else
		report(ep, completion, ibx_rq_pop(rq));
}

/* The buffer is not the endpoint's, so it is reported even while that closes. */
static IBX_NOINLINE struct ibx_msg_endpoint *received_shared(struct ibv_cq_ex *completion)
{
	struct ibx_recv_slot slot;
	struct ibx_msg_endpoint *ep = ibx_msg_shared_take(completion, &slot);

	if (completion->status)
		ibx_endpoint_fail_work(&ep->base, slot.context, FI_MSG | FI_RECV,
				       ibx_status_code(completion->status, true),
				       completion->status);
	else
		report(ep, completion, &slot);
	return ep;
}

/* Any failure leaves the queue pair in error, so the endpoint's task will end the connection. */
static IBX_COLD void failed(struct ibx_msg_poller *poller, struct ibv_cq_ex *completion)
{
	struct ibx_msg_endpoint *ep;

	if (completion->wr_id & IBX_WR_SHARED) {
		ep = received_shared(completion);
		ibx_sq_halt(&ep->sq);
	} else if (completion->wr_id & IBX_WR_RECEIVE) {
		ep = ibx_container(ibx_rq_of(completion->wr_id), struct ibx_msg_endpoint, rq);
		if (completion->status == IBV_WC_WR_FLUSH_ERR && ibx_redial_spares_receive(ep))
			return;
		receive_failed(ep, completion->status);
		ibx_sq_halt(&ep->sq);
	} else {
		struct ibx_send_slot *slot = (void *)(uintptr_t)completion->wr_id;

		ep = sender_of(slot->queue);
		ibx_sq_fail(slot, completion->status, transmitted_late, transmit_failed);
	}
	if (completion->status != IBV_WC_WR_FLUSH_ERR && !ep->closing)
		ibx_warn(EP_DATA, "the connection to %s ends: %s", ibx_address_text(&ep->peer),
			 ibv_wc_status_str(completion->status));
	/* The task moves to this poller: the application may never read the other. */
	ibx_poller_defer(&poller->ticker.poller, &ep->sq.task);
}

IBX_INLINE void handle(void *poller, struct ibv_cq_ex *completion)
{
	struct ibx_send_slot *slot = (void *)(uintptr_t)completion->wr_id;

	/* Every status fits a byte, which is compared without being loaded. */
	if (unlikely((uint8_t)completion->status))
		failed(poller, completion);
	else if (!(completion->wr_id & IBX_WR_RECEIVE))
		transmitted(slot->queue, ibx_sq_retire(slot, transmitted_late));
	else if (unlikely(completion->wr_id & IBX_WR_SHARED))
		received_shared(completion);
	else
		received(ibx_rq_of(completion->wr_id), completion);
}

static IBX_NOINLINE bool consume(struct ibx_msg_poller *poller)
{
	return ibx_poller_consume(&poller->ticker.poller, poller, handle);
}

static bool poll_batch(struct ibx_ticker *ticker)
{
	return ibx_poller_start(&ticker->poller) && consume((struct ibx_msg_poller *)ticker);
}

static void sweep(struct ibx_ticker *ticker, int64_t now)
{
	struct ibx_msg_poller *poller = (struct ibx_msg_poller *)ticker;
	struct ibx_engine *connections = &poller->cq->domain->fabric->connections;

	/* A dead peer's device may still answer, if a child of its keeps the queue pair. */
	connections->progress(connections);
	IBX_LIST_FOREACH(at, &poller->members)
		ibx_msg_sweep(((struct ibx_msg_membership *)at)->ep, now);
}

static void progress(struct ibx_engine *engine)
{
	poll_batch((struct ibx_ticker *)engine);
	ibx_ticker_count((struct ibx_ticker *)engine);
}

/* Connection events are the event queue's, so ticks can be rare. */
static const struct ibx_ticker_ops ticker_ops = { progress, poll_batch, NULL, sweep, 256 };

static int create(struct ibx_msg_poller **created, const struct ibx_cq *cq, size_t size)
{
	const struct ibx_device *device = cq->domain->device;
	struct ibx_msg_poller *poller = calloc(1, sizeof(*poller));
	int ret;

	if (!poller)
		return -FI_ENOMEM;
	poller->ticker.ops = &ticker_ops;
	ret = ibx_ticker_open(&poller->ticker, device, ibx_min(size, device->attr.max_cqe),
			      cq->domain->poller_options);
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
		if (use->engine->progress != progress || (*found)->cq != cq)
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

int ibx_msg_expect_fences(struct ibx_msg_endpoint *ep)
{
	int ret = ep->fences ? 0 : ibx_endpoint_attach(&ep->base, &ep->tx_ticker->engine, FI_RECV);

	ep->fences = !ret;
	return ret;
}

void ibx_msg_forget_fences(struct ibx_msg_endpoint *ep)
{
	if (ep->fences)
		ibx_endpoint_detach(&ep->base, &ep->tx_ticker->engine, FI_RECV);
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
