// SPDX-License-Identifier: BSD-2-Clause
#include "common/transfer.h"

#include <inttypes.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <string.h>

#include "common/pattern.h"

enum { UNTOUCHED = 0xee };

const struct ft_call ft_calls[] = {
	{ "fi_send", FI_MSG, FT_PLAIN },
	{ "fi_sendv", FI_MSG, FT_VECTOR },
	{ "fi_sendmsg", FI_MSG, FT_MESSAGE },
	{ "fi_inject", FI_MSG, FT_INJECT },
	{ "fi_senddata", FI_MSG, FT_DATA },
	{ "fi_injectdata", FI_MSG, FT_INJECT_DATA },
	{ "fi_tsend", FI_TAGGED, FT_PLAIN },
	{ "fi_tsendv", FI_TAGGED, FT_VECTOR },
	{ "fi_tsendmsg", FI_TAGGED, FT_MESSAGE },
	{ "fi_tinject", FI_TAGGED, FT_INJECT },
	{ "fi_tsenddata", FI_TAGGED, FT_DATA },
	{ "fi_tinjectdata", FI_TAGGED, FT_INJECT_DATA },
	{ "fi_write", FI_WRITE, FT_PLAIN },
	{ "fi_writev", FI_WRITE, FT_VECTOR },
	{ "fi_writemsg", FI_WRITE, FT_MESSAGE },
	{ "fi_inject_write", FI_WRITE, FT_INJECT },
	{ "fi_writedata", FI_WRITE, FT_DATA },
	{ "fi_inject_writedata", FI_WRITE, FT_INJECT_DATA },
	{ "fi_read", FI_READ, FT_PLAIN },
	{ "fi_readv", FI_READ, FT_VECTOR },
	{ "fi_readmsg", FI_READ, FT_MESSAGE },
	{ NULL, 0, FT_PLAIN },
};

/* The arguments of any call. The vector forms take the same bytes in two halves. */
struct arguments {
	struct fid_ep *ep;
	fi_addr_t peer;
	void *bytes;
	size_t size, count;
	struct iovec iov[2];
	void *desc[2];
	struct fi_rma_iov remote;
	uint64_t tag, data;
	struct ft_operation operation;
};

bool ft_call_injects(const struct ft_call *call)
{
	return call->form == FT_INJECT || call->form == FT_INJECT_DATA;
}

bool ft_call_has_data(const struct ft_call *call)
{
	return call->form == FT_DATA || call->form == FT_INJECT_DATA;
}

static struct fi_msg as_message(struct arguments *a)
{
	return (struct fi_msg){ a->iov, a->desc, a->count, a->peer, &a->operation, 0 };
}

static struct fi_msg_tagged as_tagged(struct arguments *a)
{
	return (struct fi_msg_tagged){ a->iov, a->desc, a->count,      a->peer,
				       a->tag, 0,	&a->operation, 0 };
}

static struct fi_msg_rma as_rma(struct arguments *a)
{
	return (struct fi_msg_rma){ a->iov,	a->desc, a->count,	a->peer,
				    &a->remote, 1,	 &a->operation, 0 };
}

static long post_send(struct arguments *a, enum ft_form form)
{
	struct fi_msg message = as_message(a);

	switch (form) {
	case FT_PLAIN:
		return fi_send(a->ep, a->bytes, a->size, *a->desc, a->peer, &a->operation);
	case FT_VECTOR:
		return fi_sendv(a->ep, a->iov, a->desc, a->count, a->peer, &a->operation);
	case FT_MESSAGE:
		return fi_sendmsg(a->ep, &message, FI_COMPLETION);
	case FT_INJECT:
		return fi_inject(a->ep, a->bytes, a->size, a->peer);
	case FT_DATA:
		return fi_senddata(a->ep, a->bytes, a->size, *a->desc, a->data, a->peer,
				   &a->operation);
	default:
		return fi_injectdata(a->ep, a->bytes, a->size, a->data, a->peer);
	}
}

static long post_tagged_send(struct arguments *a, enum ft_form form)
{
	struct fi_msg_tagged message = as_tagged(a);

	switch (form) {
	case FT_PLAIN:
		return fi_tsend(a->ep, a->bytes, a->size, *a->desc, a->peer, a->tag, &a->operation);
	case FT_VECTOR:
		return fi_tsendv(a->ep, a->iov, a->desc, a->count, a->peer, a->tag, &a->operation);
	case FT_MESSAGE:
		return fi_tsendmsg(a->ep, &message, FI_COMPLETION);
	case FT_INJECT:
		return fi_tinject(a->ep, a->bytes, a->size, a->peer, a->tag);
	case FT_DATA:
		return fi_tsenddata(a->ep, a->bytes, a->size, *a->desc, a->data, a->peer, a->tag,
				    &a->operation);
	default:
		return fi_tinjectdata(a->ep, a->bytes, a->size, a->data, a->peer, a->tag);
	}
}

static long post_write(struct arguments *a, enum ft_form form)
{
	uint64_t address = a->remote.addr, key = a->remote.key;
	struct fi_msg_rma message = as_rma(a);

	switch (form) {
	case FT_PLAIN:
		return fi_write(a->ep, a->bytes, a->size, *a->desc, a->peer, address, key,
				&a->operation);
	case FT_VECTOR:
		return fi_writev(a->ep, a->iov, a->desc, a->count, a->peer, address, key,
				 &a->operation);
	case FT_MESSAGE:
		return fi_writemsg(a->ep, &message, FI_COMPLETION);
	case FT_INJECT:
		return fi_inject_write(a->ep, a->bytes, a->size, a->peer, address, key);
	case FT_DATA:
		return fi_writedata(a->ep, a->bytes, a->size, *a->desc, a->data, a->peer, address,
				    key, &a->operation);
	default:
		return fi_inject_writedata(a->ep, a->bytes, a->size, a->data, a->peer, address,
					   key);
	}
}

static long post_read(struct arguments *a, enum ft_form form)
{
	uint64_t address = a->remote.addr, key = a->remote.key;
	struct fi_msg_rma message = as_rma(a);

	if (form == FT_VECTOR)
		return fi_readv(a->ep, a->iov, a->desc, a->count, a->peer, address, key,
				&a->operation);
	if (form == FT_MESSAGE)
		return fi_readmsg(a->ep, &message, FI_COMPLETION);
	return fi_read(a->ep, a->bytes, a->size, *a->desc, a->peer, address, key, &a->operation);
}

static long post_receive(struct arguments *a, enum ft_form form)
{
	struct fi_msg message = as_message(a);

	if (form == FT_VECTOR)
		return fi_recvv(a->ep, a->iov, a->desc, a->count, a->peer, &a->operation);
	if (form == FT_MESSAGE)
		return fi_recvmsg(a->ep, &message, FI_COMPLETION);
	return fi_recv(a->ep, a->bytes, a->size, *a->desc, a->peer, &a->operation);
}

static long post_tagged_receive(struct arguments *a, enum ft_form form)
{
	struct fi_msg_tagged message = as_tagged(a);

	if (form == FT_VECTOR)
		return fi_trecvv(a->ep, a->iov, a->desc, a->count, a->peer, a->tag, 0,
				 &a->operation);
	if (form == FT_MESSAGE)
		return fi_trecvmsg(a->ep, &message, FI_COMPLETION);
	return fi_trecv(a->ep, a->bytes, a->size, *a->desc, a->peer, a->tag, 0, &a->operation);
}

static long post(struct arguments *a, const struct ft_call *call)
{
	switch (call->kind) {
	case FI_MSG:
		return post_send(a, call->form);
	case FI_TAGGED:
		return post_tagged_send(a, call->form);
	case FI_WRITE:
		return post_write(a, call->form);
	default:
		return post_read(a, call->form);
	}
}

/* Where descriptors are optional, every other transfer has none. */
static void describe(struct arguments *a, const struct ft_link *link,
		     const struct ft_buffer *buffer, size_t size)
{
	uint64_t step = link->said->step;
	bool described =
		link->plain_buffers || link->info->domain_attr->mr_mode & FI_MR_LOCAL || step & 2;
	void *desc = described ? fi_mr_desc(buffer->mr) : NULL;
	bool halved = !link->plain_buffers && size > 1 && link->info->tx_attr->iov_limit > 1 &&
		      link->info->rx_attr->iov_limit > 1;
	size_t first = halved ? size / 2 : size;

	*a = (struct arguments){
		.ep = link->ep,
		.peer = link->peer,
		.bytes = buffer->bytes,
		.size = size,
		.count = 1 + halved,
		.iov = { { buffer->bytes, first }, { buffer->bytes + first, size - first } },
		.desc = { desc, desc },
		.tag = step << 20 | 0x7a6,
		.data = (uint32_t)(step * 0x01020305),
	};
}

static void expect(const struct ft_call *call, const char *what, uint64_t got, uint64_t expected)
{
	if (got != expected)
		ft_fail("%s: %s is %#" PRIx64 ", expected %#" PRIx64, call->name, what, got,
			expected);
}

static void check_arrival(const struct ft_call *call, const struct arguments *sent,
			  const struct fi_cq_tagged_entry *entry)
{
	uint64_t flags = call->kind == FI_WRITE ? FI_RMA | FI_REMOTE_WRITE : call->kind | FI_RECV;

	if (ft_call_has_data(call)) {
		flags |= FI_REMOTE_CQ_DATA;
		expect(call, "the CQ data", entry->data, sent->data);
	}
	expect(call, "the target's flags", entry->flags & (flags | FI_REMOTE_CQ_DATA), flags);
	if (call->kind != FI_WRITE)
		expect(call, "the received length", entry->len, sent->size);
	if (call->kind == FI_TAGGED)
		expect(call, "the tag", entry->tag, sent->tag);
}

static void check_bytes(const struct ft_link *link, const struct ft_call *call, size_t size,
			uint32_t seed)
{
	size_t good = ft_pattern_length(link->target.bytes, size, seed);

	if (good < size)
		ft_fail("%s: byte %zu of %zu is wrong", call->name, good, size);
	for (size_t i = size; i < size + FT_GUARD; i++)
		if (link->target.bytes[i] != UNTOUCHED)
			ft_fail("%s: byte %zu changed, past the %zu sent", call->name, i, size);
}

/* Posts whatever receive the peer's call needs. Returns where its arrival is reported, if it is. */
static struct ft_operation *await_peer(struct ft_link *link, const struct ft_call *call,
				       struct arguments *in)
{
	if (call->kind == FI_TAGGED) {
		FT_POST(link, post_tagged_receive(in, call->form));
	} else if (call->kind == FI_MSG) {
		FT_POST(link, post_receive(in, call->form));
	} else if (!ft_call_has_data(call)) {
		return NULL;
	} else if (link->info->mode & FI_RX_CQ_DATA) {
		in->size = 0;
		FT_POST(link, post_receive(in, FT_PLAIN));
	} else {
		return &link->notice;
	}
	return &in->operation;
}

void ft_transfer(struct ft_link *link, const struct ft_call *call, size_t size)
{
	bool reading = call->kind == FI_READ;
	const struct ft_window *window = reading ? &link->peer_source : &link->peer_target;
	uint32_t seed = 2 * link->said->step + !link->options.server;
	struct ft_operation *arrival;
	struct arguments out, in;

	ft_pattern_fill(link->source.bytes, size, seed);
	memset(link->target.bytes, UNTOUCHED, size + FT_GUARD);
	ft_prepare(link);
	describe(&out, link, reading ? &link->target : &link->source, size);
	out.remote = (struct fi_rma_iov){ window->address, size, window->key };
	describe(&in, link, &link->target, size + FT_GUARD);
	arrival = await_peer(link, call, &in);
	ft_start(link);

	FT_POST(link, post(&out, call));
	if (ft_call_injects(call))
		memset(link->source.bytes, 0, size);
	else
		ft_wait(link, &out.operation);

	/* A completion at the target vouches for the data. Without one, a later message does. */
	if (arrival) {
		ft_wait(link, arrival);
		check_arrival(call, &out, &arrival->entry);
		check_bytes(link, call, size, seed ^ 1);
		ft_barrier(link);
	} else {
		ft_barrier(link);
		check_bytes(link, call, size, seed ^ 1);
	}
}

static void transfer_sizes(struct ft_link *link, const struct ft_call *call)
{
	size_t size, transfers = 0, bytes = 0;

	if (ft_call_has_data(call) && link->info->domain_attr->cq_data_size < sizeof(uint32_t)) {
		printf("  %-20s not offered: the device has no CQ data\n", call->name);
		return;
	}
	for (size_t index = 0; ft_size_at(&link->options, index, &size); index++) {
		if (ft_call_injects(call) && size > link->info->tx_attr->inject_size)
			break;
		for (unsigned int i = 0; i < link->options.iterations; i++, transfers++) {
			ft_transfer(link, call, size);
			bytes += size;
		}
	}
	if (transfers)
		printf("  %-20s %zu transfers each way, %zu bytes verified\n", call->name,
		       transfers, bytes);
	else
		printf("  %-20s not tried: it takes at most %zu bytes\n", call->name,
		       link->info->tx_attr->inject_size);
}

void ft_transfer_all(struct ft_link *link, uint64_t kinds)
{
	for (const struct ft_call *call = ft_calls; call->name; call++)
		if (call->kind & kinds)
			transfer_sizes(link, call);
}
