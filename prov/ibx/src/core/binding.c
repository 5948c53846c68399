// SPDX-License-Identifier: BSD-2-Clause
/* What an endpoint is bound to: taking each object, the defaults that follow, and being driven. */
#include "core/endpoint.h"
#include "core/shared.h"
#include "log.h"
#include "verbs/replay.h"

static const uint64_t counted_flags[IBX_COUNTED] = { FI_READ, FI_WRITE,	      FI_RECV,
						     FI_SEND, FI_REMOTE_READ, FI_REMOTE_WRITE };

static uint64_t counted_in(uint64_t directions)
{
	return (directions & FI_TRANSMIT ? IBX_TX_COUNTED : 0) |
	       (directions & FI_RECV ? IBX_RX_COUNTED : 0);
}

static bool has_cq(const struct ibx_direction *direction)
{
	return direction->cq && direction->cq != &ibx_cq_nowhere;
}

/* See ibx_domain_read_access(), verbs/replay.h, and `waits_for_reads` in verbs/send_queue.h. */
static size_t largest_plain_request(const struct ibx_endpoint *ep, uint32_t flags)
{
	const struct ibx_device *device = ep->domain->device;

	if (flags & FI_READ && (device->iwarp || ep->waits_for_reads))
		return 0;
	if (flags & (FI_READ | FI_WRITE) && device->replays_badly)
		return flags & FI_READ ? IBX_SMALLEST_MTU : IBX_REPLAY_LARGEST_WRITE;
	return ep->max_request;
}

static struct ibx_preset make_preset(const struct ibx_endpoint *ep, uint32_t flags)
{
	unsigned int signal = flags & ibx_endpoint_owed(ep) ? IBV_SEND_SIGNALED : 0;
	bool fast = ep->caps & flags & (FI_SEND | FI_READ | FI_WRITE) &&
		    !(signal && flags & (IBX_SQ_FLAGS | FI_MATCH_COMPLETE));

	return (struct ibx_preset){
		.flags = flags & (IBX_KIND_FLAGS | FI_COMPLETION | FI_INJECT),
		.kind = IBX_WORK_OPERATION,
		.entry = flags & FI_COMPLETION && !(flags & ep->counted) ? flags & IBX_KIND_FLAGS :
									   0,
		.send_flags = signal,
		.inline_send_flags = signal | IBV_SEND_INLINE,
		.max_size = fast && !(flags & FI_INJECT) ? largest_plain_request(ep, flags) : 0,
		.max_inline = fast ? ep->max_inline : 0,
	};
}

/* An inject has no entry, but its counter waits for the level that the defaults ask for. */
static uint64_t flags_of(const struct ibx_endpoint *ep, enum ibx_form form)
{
	if (form >= IBX_FORM_FLAGGED)
		return (form - IBX_FORM_FLAGGED) * FI_COMPLETION;
	return form == IBX_FORM_PLAIN ? ep->tx.defaults :
					FI_INJECT | (ep->tx.defaults & IBX_SLOW_LEVELS);
}

void ibx_endpoint_derive_defaults(struct ibx_endpoint *ep)
{
	ep->tx.defaults = ep->tx.op_flags | ep->tx.forced;
	ep->tx.implied = ep->tx.forced | (ep->tx.op_flags & IBX_SLOW_LEVELS);
	ep->rx.defaults = ep->rx.op_flags | ep->rx.forced;
	for (enum ibx_form form = 0; form < IBX_FORMS; form++) {
		uint64_t flags = flags_of(ep, form);

		ep->sends[form] = make_preset(ep, FI_MSG | FI_SEND | flags);
		ep->writes[form] = make_preset(ep, FI_RMA | FI_WRITE | flags);
		/* The other defaults are about what is sent. */
		ep->reads[form] = make_preset(
			ep, FI_RMA | FI_READ |
				    (form == IBX_FORM_PLAIN ? flags & FI_COMPLETION : flags));
	}
}

static void bind_direction(struct ibx_direction *direction, struct ibx_cq *cq, uint64_t flags)
{
	direction->cq = cq;
	direction->forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	cq->users++;
}

static void unbind_direction(struct ibx_direction *direction)
{
	if (has_cq(direction))
		direction->cq->users--;
	direction->cq = &ibx_cq_nowhere;
}

static int bind_cq(struct ibx_endpoint *ep, struct ibx_cq *cq, uint64_t flags)
{
	if (cq->domain != ep->domain)
		return ibx_fail(FI_EDOMAIN, EP_CTRL, "the queue belongs to another domain");
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return ibx_fail(FI_EBADFLAGS, EP_CTRL,
				"a queue is bound for FI_TRANSMIT or FI_RECV");
	if ((flags & FI_TRANSMIT && has_cq(&ep->tx)) || (flags & FI_RECV && has_cq(&ep->rx)))
		return ibx_fail(FI_EINVAL, EP_CTRL, "that direction already has a queue");
	if (flags & FI_TRANSMIT)
		bind_direction(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_direction(&ep->rx, cq, flags);
	ibx_endpoint_derive_defaults(ep);
	return 0;
}

static int check_counter(const struct ibx_endpoint *ep, const struct ibx_counter *counter,
			 uint64_t flags)
{
	/* Without remote access there is nothing to miss. */
	bool misses_remote =
		ep->caps & (FI_REMOTE_READ | FI_REMOTE_WRITE) && !(ep->caps & FI_RMA_EVENT);

	if (counter->domain != ep->domain)
		return ibx_fail(FI_EDOMAIN, EP_CTRL, "the counter belongs to another domain");
	if (flags & ~(IBX_TX_COUNTED | (misses_remote ? FI_RECV : IBX_RX_COUNTED)))
		return ibx_fail(
			FI_EBADFLAGS, EP_CTRL,
			"a counter is bound for FI_SEND, FI_RECV, FI_READ or FI_WRITE, and with FI_RMA_EVENT for remote access");
	if (flags & ep->counted)
		return ibx_fail(FI_EINVAL, EP_CTRL, "those operations already have a counter");
	return 0;
}

static int bind_counter(struct ibx_endpoint *ep, struct ibx_counter *counter, uint64_t flags)
{
	int ret = check_counter(ep, counter, flags);

	if (ret)
		return ret;
	for (int i = 0; i < IBX_COUNTED; i++) {
		if (flags & counted_flags[i]) {
			ep->counters[i] = counter;
			counter->users++;
		}
	}
	ep->counted |= flags;
	ibx_endpoint_derive_defaults(ep);
	return 0;
}

static int bind_stx(struct ibx_endpoint *ep, struct fid *fid)
{
	struct ibx_stx *stx = (struct ibx_stx *)fid;

	if (stx->domain != ep->domain)
		return ibx_fail(FI_EDOMAIN, EP_CTRL, "the context belongs to another domain");
	if (ep->stx)
		return ibx_fail(FI_EINVAL, EP_CTRL, "a transmit context is already bound");
	ep->stx = stx;
	stx->users++;
	return 0;
}

static ssize_t post_to_the_context(void)
{
	return ibx_fail(FI_EOPNOTSUPP, EP_DATA, "the endpoint's receives go to its shared context");
}

static int bind_srx(struct ibx_endpoint *ep, struct fid *fid)
{
	struct ibx_endpoint *srx = (struct ibx_endpoint *)fid;

	if (srx->domain != ep->domain)
		return ibx_fail(FI_EDOMAIN, EP_CTRL, "the context belongs to another domain");
	if (srx->type != ep->type || ep->is_buffered)
		return ibx_fail(FI_EINVAL, EP_CTRL,
				"the context is for the domain's type of endpoint");
	if (ibx_shares_receives(ep) || !(ep->caps & FI_RECV))
		return ibx_fail(FI_EINVAL, EP_CTRL,
				"the endpoint has a receive context, or no FI_RECV");
	ep->msg_ops.recv = (void *)post_to_the_context;
	ep->msg_ops.recvmsg = (void *)post_to_the_context;
	ep->tagged_ops.recv = (void *)post_to_the_context;
	ep->tagged_ops.recvmsg = (void *)post_to_the_context;
	ibx_lock(&ep->lock);
	ep->receiver = srx;
	ibx_list_append(&srx->sharers, &ep->among_sharers);
	ibx_unlock(&ep->lock);
	return 0;
}

static void join_within(struct ibx_endpoint *ep, const struct ibx_domain *domain,
			struct ibx_lock *lock)
{
	if (domain == ep->domain)
		ibx_lock_join(lock, &ep->lock);
}

void ibx_endpoint_join(struct ibx_endpoint *ep, struct fid *other)
{
	struct ibx_counter *counter = (struct ibx_counter *)other;
	struct ibx_endpoint *srx = (struct ibx_endpoint *)other;
	struct ibx_cq *cq = (struct ibx_cq *)other;
	size_t class = other ? other->fclass : FI_CLASS_UNSPEC;

	if (class == FI_CLASS_CQ)
		join_within(ep, cq->domain, &cq->lock);
	else if (class == FI_CLASS_CNTR)
		join_within(ep, counter->domain, &counter->lock);
	else if (class == FI_CLASS_SRX_CTX)
		join_within(ep, srx->domain, &srx->lock);
}

int ibx_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibx_endpoint *ep = (struct ibx_endpoint *)fid;

	if (ep->enabled)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL, "cannot bind to an enabled endpoint");
	ibx_endpoint_join(ep, other);
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return bind_cq(ep, (struct ibx_cq *)other, flags);
	case FI_CLASS_CNTR:
		return bind_counter(ep, (struct ibx_counter *)other, flags);
	case FI_CLASS_EQ:
		return ibx_eq_bind(&ep->eq, ep->domain->fabric, other, flags);
	case FI_CLASS_STX_CTX:
		return bind_stx(ep, other);
	case FI_CLASS_SRX_CTX:
		return bind_srx(ep, other);
	default:
		return ibx_fail(FI_EINVAL, EP_CTRL, "that object cannot be bound to this endpoint");
	}
}

/* Work that nothing counts may leave no trace, so a counter has to come before the first. */
static bool has_posted(const struct ibx_endpoint *ep, uint64_t flags)
{
	const struct fi_ibx_statistics *all = &ep->statistics;
	bool atomics = all->atomics.count || all->shm.atomics.count;
	bool sends = all->sent.eager.count || all->sent.pushed.count ||
		     all->sent.rendezvous.count || all->shm.sent.eager.count ||
		     all->shm.sent.pushed.count || all->shm.sent.rendezvous.count;

	return (flags & FI_SEND && sends) || (flags & FI_READ && (all->reads.count || atomics)) ||
	       (flags & FI_WRITE && (all->writes.count || atomics));
}

static int bind_late_counter(struct ibx_endpoint *ep, struct ibx_engine *engine,
			     struct ibx_counter *counter, uint64_t flags)
{
	int uses = __builtin_popcountll(flags), ret;

	if (has_posted(ep, flags))
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL,
				"a counter is bound before the first operation that it counts");
	if ((ret = check_counter(ep, counter, flags)) ||
	    (uses && (ret = ibx_wait_add(&counter->wait, engine))))
		return ret;
	/* ibx_endpoint_detach() removes it once for each flag. Only the first can fail. */
	while (uses-- > 1)
		ibx_wait_add(&counter->wait, engine);
	return bind_counter(ep, counter, flags);
}

int ibx_endpoint_bind_late(struct ibx_endpoint *ep, struct ibx_engine *engine, struct fid *other,
			   uint64_t flags)
{
	if (other && other->fclass == FI_CLASS_CNTR)
		return bind_late_counter(ep, engine, (struct ibx_counter *)other, flags);
	if (other && other->fclass == FI_CLASS_STX_CTX)
		return bind_stx(ep, other);
	return ibx_fail(FI_EOPBADSTATE, EP_CTRL,
			"an enabled endpoint takes only a counter or a shared transmit context");
}

/* Applications bind both contexts of a pair with the same flags, so the other's are ignored. */
int ibx_endpoint_bind_direction(struct ibx_endpoint *ep, uint64_t direction, struct fid *other,
				uint64_t flags)
{
	flags &= ~counted_in(direction ^ (FI_TRANSMIT | FI_RECV));
	if (other && other->fclass == FI_CLASS_CQ)
		return bind_cq(ep, (struct ibx_cq *)other, flags);
	if (other && other->fclass == FI_CLASS_CNTR)
		return bind_counter(ep, (struct ibx_counter *)other, flags);
	return ibx_fail(FI_EINVAL, EP_CTRL, "a context takes only a queue and counters");
}

void ibx_endpoint_unbind(struct ibx_endpoint *ep, uint64_t directions)
{
	for (int i = 0; i < IBX_COUNTED; i++) {
		if (ep->counted & counted_flags[i] & counted_in(directions)) {
			ep->counters[i]->users--;
			ep->counters[i] = NULL;
		}
	}
	ep->counted &= ~counted_in(directions);
	if (directions & FI_TRANSMIT)
		unbind_direction(&ep->tx);
	if (directions & FI_RECV)
		unbind_direction(&ep->rx);
}

int ibx_endpoint_check_queues(const struct ibx_endpoint *ep, uint64_t directions)
{
	if (directions & FI_TRANSMIT && !has_cq(&ep->tx) && ep->caps & IBX_TX_COUNTED)
		return ibx_fail(FI_ENOCQ, EP_CTRL, "no completion queue is bound for FI_TRANSMIT");
	if (directions & FI_RECV && !has_cq(&ep->rx) && (ep->caps & FI_RECV || !ep->tx.cq))
		return ibx_fail(FI_ENOCQ, EP_CTRL, "no completion queue is bound for FI_RECV");
	if (ep->expects_srx && !ibx_shares_receives(ep))
		return ibx_fail(FI_EINVAL, EP_CTRL,
				"FI_SHARED_CONTEXT needs a bound receive context");
	return 0;
}

enum { WAIT_LIMIT = 2 + IBX_COUNTED };

static int list_waits(struct ibx_endpoint *ep, uint64_t directions, struct ibx_wait **waits)
{
	int count = 0;

	if (directions & FI_TRANSMIT && has_cq(&ep->tx))
		waits[count++] = &ep->tx.cq->wait;
	if (directions & FI_RECV && has_cq(&ep->rx))
		waits[count++] = &ep->rx.cq->wait;
	for (int i = 0; i < IBX_COUNTED; i++)
		if (ep->counters[i] && counted_flags[i] & counted_in(directions))
			waits[count++] = &ep->counters[i]->wait;
	return count;
}

int ibx_endpoint_attach(struct ibx_endpoint *ep, struct ibx_engine *engine, uint64_t directions)
{
	struct ibx_wait *waits[WAIT_LIMIT];
	int count = list_waits(ep, directions, waits);

	for (int i = 0; i < count; i++) {
		int ret = ibx_wait_add(waits[i], engine);

		if (ret) {
			while (i--)
				ibx_wait_remove(waits[i], engine);
			return ret;
		}
	}
	if (!ep->is_member)
		ibx_background_add(ep->domain->background, engine);
	return 0;
}

void ibx_endpoint_detach(struct ibx_endpoint *ep, struct ibx_engine *engine, uint64_t directions)
{
	struct ibx_wait *waits[WAIT_LIMIT];

	for (int i = list_waits(ep, directions, waits); i--;)
		ibx_wait_remove(waits[i], engine);
	if (!ep->is_member)
		ibx_background_remove(ep->domain->background, engine);
}

struct ibx_counter *ibx_endpoint_counter(const struct ibx_endpoint *ep, uint64_t flags)
{
	for (int i = 0; i < IBX_COUNTED; i++)
		if (flags & counted_flags[i])
			return ep->counters[i];
	return NULL;
}

void ibx_endpoint_count(struct ibx_endpoint *ep, uint64_t flags, bool failed)
{
	for (int i = 0; i < IBX_COUNTED; i++)
		if (flags & ep->counted & counted_flags[i])
			ibx_counter_count(ep->counters[i], failed);
}
