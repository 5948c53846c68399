// SPDX-License-Identifier: BSD-2-Clause
#include "core/endpoint.h"

#include <inttypes.h>

#include "core/calls.h"
#include "core/locked.h"
#include "core/unsupported.h"
#include "info/match.h"
#include "info/offer.h"
#include "log.h"

static const uint64_t counted_flags[IBX_COUNTED] = {
	[IBX_COUNT_SEND] = FI_SEND,
	[IBX_COUNT_RECV] = FI_RECV,
	[IBX_COUNT_READ] = FI_READ,
	[IBX_COUNT_WRITE] = FI_WRITE,
};

static struct ibx_form make_form(const struct ibx_endpoint *ep, uint32_t flags)
{
	unsigned int signal = flags & ibx_endpoint_owed(ep) ? IBV_SEND_SIGNALED : 0;
	bool fast = ep->caps & flags & (FI_SEND | FI_READ | FI_WRITE) &&
		    !(signal && flags & IBX_SQ_FLAGS);

	return (struct ibx_form){
		.flags = flags & ~IBX_SQ_FLAGS,
		.kind = IBX_WORK_OPERATION,
		.send_flags = signal,
		.inline_send_flags = signal | IBV_SEND_INLINE,
		.max_size = fast && !(flags & FI_INJECT) ? ep->max_request : 0,
		.max_inline = fast ? ep->max_inline : 0,
	};
}

/* Follows every change to the bindings or the op_flags. */
static void derive_defaults(struct ibx_endpoint *ep)
{
	uint64_t flags = ep->tx.op_flags | ep->tx.forced;
	/* An inject has no entry, but its counter waits for the level that the defaults ask for. */
	uint64_t inject = FI_INJECT | (flags & FI_DELIVERY_COMPLETE);

	ep->tx.defaults = flags;
	ep->rx.defaults = ep->rx.op_flags | ep->rx.forced;
	ep->forms[IBX_FORM_SEND] = make_form(ep, FI_MSG | FI_SEND | flags);
	ep->forms[IBX_FORM_INJECT] = make_form(ep, FI_MSG | FI_SEND | inject);
	ep->forms[IBX_FORM_READ] = make_form(ep, FI_RMA | FI_READ | (flags & FI_COMPLETION));
	ep->forms[IBX_FORM_WRITE] = make_form(ep, FI_RMA | FI_WRITE | flags);
	ep->forms[IBX_FORM_INJECT_WRITE] = make_form(ep, FI_RMA | FI_WRITE | inject);
}

static void choose_calls(struct ibx_endpoint *ep)
{
	ep->msg_ops = ibx_general_msg;
	ep->tagged_ops = ibx_general_tagged;
	ep->rma_ops = ibx_general_rma;
	ep->atomic_ops = ep->locked_atomic_ops = ibx_general_atomic;
	ep->locked_atomic_ops.writemsg = ibx_locked_atomic.writemsg;
	ep->locked_atomic_ops.readwritemsg = ibx_locked_atomic.readwritemsg;
	ep->locked_atomic_ops.compwritemsg = ibx_locked_atomic.compwritemsg;

	ep->fid.msg = ep->lock ? &ibx_locked_msg : &ep->msg_ops;
	ep->fid.tagged = ep->lock ? &ibx_locked_tagged : &ep->tagged_ops;
	ep->fid.rma = ep->lock ? &ibx_locked_rma : &ep->rma_ops;
	ep->fid.atomic = ep->lock ? &ep->locked_atomic_ops : &ep->atomic_ops;
	ep->fid.collective = &ibx_no_collective;
	if (!(ep->caps & FI_MSG))
		ep->fid.msg = &ibx_no_msg;
	if (!(ep->caps & FI_TAGGED))
		ep->fid.tagged = &ibx_no_tagged;
	if (!(ep->caps & FI_RMA))
		ep->fid.rma = &ibx_no_rma;
	if (!(ep->caps & FI_ATOMIC))
		ep->fid.atomic = &ibx_no_atomic;
}

int ibx_endpoint_init(struct ibx_endpoint *ep, struct ibx_domain *domain,
		      const struct fi_info *info, struct fi_ops *ops, void *context)
{
	struct ibx_offer offer;

	ibx_offer_make(&offer, &domain->interface, info->ep_attr->type);
	if (!ibx_match_endpoint(&offer, info))
		return ibx_fail(FI_EINVAL, EP_CTRL, "%s", offer.refusal);
	ep->fid.fid = (struct fid){ FI_CLASS_EP, context, ops };
	ep->lock = domain->lock;
	ep->caps = offer.caps;
	choose_calls(ep);
	ep->inject_size = offer.tx.inject_size;
	ep->max_msg_size = offer.ep.max_msg_size;
	ep->max_inline = domain->device->max_inline;
	ep->max_request = domain->interface.port.max_msg_sz;
	ep->tx = (struct ibx_direction){ .op_flags = offer.tx.op_flags,
					 .valid_op_flags = offer.most.tx_op_flags,
					 .size = offer.tx.size,
					 .iov_limit = offer.tx.iov_limit };
	ep->rx = (struct ibx_direction){ .op_flags = offer.rx.op_flags,
					 .valid_op_flags = offer.most.rx_op_flags,
					 .size = offer.rx.size,
					 .iov_limit = offer.rx.iov_limit };
	derive_defaults(ep);
	ep->domain = domain;
	domain->users++;
	return 0;
}

void ibx_endpoint_release(struct ibx_endpoint *ep)
{
	for (int i = 0; i < IBX_COUNTED; i++)
		if (ep->counters[i])
			ep->counters[i]->users--;
	if (ep->tx.cq)
		ep->tx.cq->users--;
	if (ep->rx.cq)
		ep->rx.cq->users--;
	if (ep->eq)
		ep->eq->users--;
	ep->domain->users--;
}

int ibx_endpoint_source(const struct ibx_domain *domain, const void *address, size_t size,
			union ibx_address *source)
{
	uint16_t port = 0;

	if (address) {
		if (ibx_address_set(source, address, size))
			return ibx_fail(FI_EINVAL, EP_CTRL, "the source is not an IP address");
		if (!ibx_address_is_wildcard(source))
			return 0;
		port = ibx_address_port(source);
	}
	*source = domain->interface.address;
	ibx_address_set_port(source, port);
	return 0;
}

static void bind_direction(struct ibx_direction *direction, struct ibx_cq *cq, uint64_t flags)
{
	direction->cq = cq;
	direction->forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	cq->users++;
}

static int bind_cq(struct ibx_endpoint *ep, struct ibx_cq *cq, uint64_t flags)
{
	if (cq->domain != ep->domain)
		return ibx_fail(FI_EDOMAIN, EP_CTRL, "the queue belongs to another domain");
	if (!(flags & (FI_TRANSMIT | FI_RECV)) ||
	    flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return ibx_fail(FI_EBADFLAGS, EP_CTRL,
				"a queue is bound for FI_TRANSMIT or FI_RECV");
	if ((flags & FI_TRANSMIT && ep->tx.cq) || (flags & FI_RECV && ep->rx.cq))
		return ibx_fail(FI_EINVAL, EP_CTRL, "that direction already has a queue");
	if (flags & FI_TRANSMIT)
		bind_direction(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_direction(&ep->rx, cq, flags);
	derive_defaults(ep);
	return 0;
}

static int bind_counter(struct ibx_endpoint *ep, struct ibx_counter *counter, uint64_t flags)
{
	if (counter->domain != ep->domain)
		return ibx_fail(FI_EDOMAIN, EP_CTRL, "the counter belongs to another domain");
	if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
		return ibx_fail(FI_EBADFLAGS, EP_CTRL,
				"a counter is bound for FI_SEND, FI_RECV, FI_READ or FI_WRITE");
	if (flags & ep->counted)
		return ibx_fail(FI_EINVAL, EP_CTRL, "those operations already have a counter");
	for (int i = 0; i < IBX_COUNTED; i++) {
		if (flags & counted_flags[i]) {
			ep->counters[i] = counter;
			counter->users++;
		}
	}
	ep->counted |= flags;
	derive_defaults(ep);
	return 0;
}

int ibx_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibx_endpoint *ep = (struct ibx_endpoint *)fid;

	if (ep->enabled)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL, "cannot bind to an enabled endpoint");
	switch (other ? other->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return bind_cq(ep, (struct ibx_cq *)other, flags);
	case FI_CLASS_CNTR:
		return bind_counter(ep, (struct ibx_counter *)other, flags);
	case FI_CLASS_EQ:
		return ibx_eq_bind(&ep->eq, ep->domain->fabric, other, flags);
	default:
		return ibx_fail(FI_EINVAL, EP_CTRL, "that object cannot be bound to this endpoint");
	}
}

int ibx_endpoint_control(struct ibx_endpoint *ep, int command, void *arg)
{
	struct ibx_direction *direction;
	uint64_t *flags = arg, which;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	which = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	if (which != FI_TRANSMIT && which != FI_RECV)
		return ibx_fail(FI_EINVAL, EP_CTRL, "name one of FI_TRANSMIT and FI_RECV");
	direction = which == FI_TRANSMIT ? &ep->tx : &ep->rx;
	if (command == FI_GETOPSFLAG)
		*flags = direction->op_flags;
	else if (*flags & ~(which | direction->valid_op_flags))
		return ibx_fail(FI_EBADFLAGS, EP_CTRL,
				"op_flags: asked %#" PRIx64 ", offered %#" PRIx64, *flags & ~which,
				direction->valid_op_flags);
	else
		direction->op_flags = *flags & ~which;
	derive_defaults(ep);
	return 0;
}

int ibx_endpoint_check_queues(const struct ibx_endpoint *ep)
{
	if (!ep->tx.cq && ep->caps & (FI_SEND | FI_READ | FI_WRITE))
		return ibx_fail(FI_ENOCQ, EP_CTRL, "no completion queue is bound for FI_TRANSMIT");
	if (!ep->rx.cq && (ep->caps & FI_RECV || !ep->tx.cq))
		return ibx_fail(FI_ENOCQ, EP_CTRL, "no completion queue is bound for FI_RECV");
	return 0;
}

enum { WAIT_LIMIT = 2 + IBX_COUNTED + 1 };

static int list_waits(struct ibx_endpoint *ep, uint64_t directions, struct ibx_wait **waits)
{
	int count = 0;

	if (directions & FI_TRANSMIT && ep->tx.cq)
		waits[count++] = &ep->tx.cq->wait;
	if (directions & FI_RECV && ep->rx.cq)
		waits[count++] = &ep->rx.cq->wait;
	for (int i = 0; i < IBX_COUNTED; i++)
		if (ep->counters[i] && directions & (i == IBX_COUNT_RECV ? FI_RECV : FI_TRANSMIT))
			waits[count++] = &ep->counters[i]->wait;
	if (ep->domain->worker)
		waits[count++] = &ep->domain->worker->wait;
	return count;
}

int ibx_endpoint_attach(struct ibx_endpoint *ep, struct ibx_source *source, uint64_t directions)
{
	struct ibx_wait *waits[WAIT_LIMIT];
	int count = list_waits(ep, directions, waits);

	for (int i = 0; i < count; i++) {
		int ret = ibx_wait_add(waits[i], source);

		if (ret) {
			while (i--)
				ibx_wait_remove(waits[i], source);
			return ret;
		}
	}
	return 0;
}

void ibx_endpoint_detach(struct ibx_endpoint *ep, struct ibx_source *source, uint64_t directions)
{
	struct ibx_wait *waits[WAIT_LIMIT];

	for (int i = list_waits(ep, directions, waits); i--;)
		ibx_wait_remove(waits[i], source);
}

int ibx_give_option(size_t value, void *optval, size_t *optlen)
{
	size_t room = *optlen;

	*optlen = sizeof(value);
	if (room < sizeof(value))
		return -FI_ETOOSMALL;
	*(size_t *)optval = value;
	return 0;
}

void ibx_endpoint_count(struct ibx_endpoint *ep, uint64_t flags, bool failed)
{
	for (int i = 0; i < IBX_COUNTED; i++)
		if (flags & ep->counted & counted_flags[i])
			ibx_counter_count(ep->counters[i], failed);
}

void ibx_endpoint_fail(struct ibx_endpoint *ep, struct ibx_completion *failed)
{
	bool transmit = failed->entry.flags & (FI_SEND | FI_READ | FI_WRITE);

	ibx_cq_store_error(transmit ? ep->tx.cq : ep->rx.cq, failed);
	ibx_endpoint_count(ep, failed->entry.flags, true);
}

void ibx_endpoint_fail_work(struct ibx_endpoint *ep, void *context, uint64_t flags, int error,
			    int status)
{
	ibx_endpoint_fail(
		ep, &(struct ibx_completion){
			    .entry = { .op_context = context, .flags = flags & IBX_KIND_FLAGS },
			    .error = error,
			    .status = status,
		    });
}
