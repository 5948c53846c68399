// SPDX-License-Identifier: BSD-2-Clause
/* Turns a record into its call. */
#include <rdma/fi_tagged.h>

#include "history.h"

enum { ATTEMPTS = 6 };

struct record *draft(struct node *node, enum kind kind, struct node *peer)
{
	struct record *record = &history->records[history->record_count];

	check(history->record_count < RECORD_LIMIT);
	*record = (struct record){ kind,
				   node->life,
				   peer,
				   .operation = { .id = record_number(record),
						  .local_region = node->views,
						  .local_spans = &record->local,
						  .remote_spans = &record->remote },
				   .cancelled = NEVER,
				   .ended = NEVER,
				   .reported = NEVER };
	return record;
}

static ssize_t call_tagged(struct side *side, const struct record *record, uint64_t flags)
{
	const struct operation *operation = &record->operation;
	const struct region *view = operation->local_region;
	void *desc[SPAN_LIMIT] = { 0 }, *context = (void *)operation->id;
	uint64_t tag = record->tag, ignore = record->ignore, data = operation->data;
	size_t count = record->local.count, size = operation->size;
	void *buf = view->bytes + record->local.at->offset;
	struct iovec iov[SPAN_LIMIT];
	struct fi_msg_tagged msg = { iov, desc, count, side->peer, tag, ignore, context, data };

	for (size_t i = 0; i < count; i++) {
		iov[i] = (struct iovec){ view->bytes + record->local.at[i].offset,
					 record->local.at[i].size };
		desc[i] = view->desc;
	}
	switch (operation->call) {
	case SEND:
		return fi_tsend(side->ep, buf, size, *desc, msg.addr, tag, context);
	case SENDV:
		return fi_tsendv(side->ep, iov, desc, count, msg.addr, tag, context);
	case SENDMSG:
		return fi_tsendmsg(side->ep, &msg, flags);
	case INJECT:
		return fi_tinject(side->ep, buf, size, msg.addr, tag);
	case SENDDATA:
		return fi_tsenddata(side->ep, buf, size, *desc, data, msg.addr, tag, context);
	case INJECTDATA:
		return fi_tinjectdata(side->ep, buf, size, data, msg.addr, tag);
	case RECV:
		return fi_trecv(side->ep, buf, size, *desc, msg.addr, tag, ignore, context);
	case RECVV:
		return fi_trecvv(side->ep, iov, desc, count, msg.addr, tag, ignore, context);
	default:
		return fi_trecvmsg(side->ep, &msg, flags);
	}
}

/* The operand covers the whole tally, so a fetch shows which atomics came before it. */
static ssize_t call_atomic(struct side *side, const struct record *record)
{
	const struct operation *operation = &record->operation;
	const struct region *target = operation->remote_region;
	struct fi_rma_ioc remote = { target->address, TALLY_SIZE, target->key };
	static uint8_t window[2 * TALLY_SIZE] = { [TALLY_SIZE] = 1 };
	struct fi_ioc operand = { window + TALLY_SIZE - record->tally_index, TALLY_SIZE };
	struct fi_ioc result = { operation->local_region->bytes + record->local.at->offset,
				 TALLY_SIZE };
	struct fi_msg_atomic msg = { &operand,	     NULL,    1,
				     side->peer,     &remote, 1,
				     FI_UINT8,	     FI_SUM,  (void *)operation->id,
				     operation->data };

	if (operation->call == INJECT_WRITE)
		return fi_inject_atomic(side->ep, operand.addr, TALLY_SIZE, side->peer, remote.addr,
					remote.key, FI_UINT8, FI_SUM);
	if (operation->call == READMSG)
		return fi_fetch_atomicmsg(side->ep, &msg, &result, NULL, 1, operation->flags);
	return fi_atomicmsg(side->ep, &msg, operation->flags);
}

static ssize_t call_once(struct record *record)
{
	struct node *node = record->life->node;
	struct region target = (record->peer ? record->peer : node)->views[2];
	struct side *side = &node->side;
	ssize_t ret;

	target.address += record->bad_address ? target.size : 0;
	record->operation.remote_region = &target;
	side->peer = record->peer ? reach(node, record->peer) : FI_ADDR_UNSPEC;
	record->posted = ++history->now;
	record->nameless_before = record->life->nameless_errors;
	if (record->kind == ATOMIC)
		ret = call_atomic(side, record);
	else if (record->tagged)
		ret = call_tagged(side, record, record->operation.flags);
	else
		ret = try_operation(side, record->operation);
	record->operation.remote_region = NULL;
	return ret;
}

static bool wants_entry(const struct record *record)
{
	const struct options *options = &record->life->node->side.options;
	enum call call = record->operation.call;
	bool own_flags = call == SENDMSG || call == WRITEMSG || call == READMSG;

	return record->kind == RECEIVE ||
	       (!is_inject(call) &&
		(!options->selective ||
		 (own_flags ? record->operation.flags : options->tx_op_flags) & FI_COMPLETION));
}

static ssize_t call_patiently(struct record *record, bool careful)
{
	struct node *node = record->life->node;
	ssize_t ret = -FI_EAGAIN;

	for (int attempt = 0; attempt < ATTEMPTS && ret == -FI_EAGAIN; attempt++) {
		if (attempt)
			observe_all();
		while (careful && observe(node))
			;
		ret = call_once(record);
	}
	return ret;
}

bool submit(struct record *record, bool careful)
{
	struct node *node = record->life->node;
	ssize_t ret;

	record->wants_entry = wants_entry(record);
	record->informed =
		careful && history->is_manual && node->side.options.progress != FI_PROGRESS_AUTO;
	if (record->kind == MESSAGE || record->kind == RMA_WRITE)
		put_bytes(node, &record->local, bytes_of(record));
	if (record->kind == RMA_READ && !record->source)
		put_bytes(record->peer, &record->remote, bytes_of(record));
	if (record->bad_address && record->kind != ATOMIC)
		disturb(node, record->peer);
	ret = call_patiently(record, careful);
	check_that(
		!ret || (record->kind != RECEIVE &&
			 (ret == -FI_EAGAIN || history->lossy ||
			  (ret == -FI_ECONNREFUSED && node->disturbed[node_number(record->peer)]))),
		"%s: %s", call_name(record->operation.call), fi_strerror(-ret));
	if (ret || is_inject(record->operation.call) || record->operation.flags & FI_INJECT)
		wipe(node, &record->local);
	if (ret && record->kind == RMA_READ && !record->source)
		wipe(record->peer, &record->remote);
	history->record_count += !ret;
	return !ret;
}

void receive_claimed(struct record *record)
{
	struct side *side = &record->life->node->side;

	side->peer = FI_ADDR_UNSPEC;
	record->has_claim = false;
	record->operation.flags &= ~FI_PEEK;
	must(call_tagged(side, record, record->operation.flags));
}

void cancel(struct record *record)
{
	if (record->cancelled == NEVER)
		record->cancelled = ++history->now;
	must(fi_cancel(&record->life->node->side.ep->fid, (void *)record->operation.id));
}
