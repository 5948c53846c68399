// SPDX-License-Identifier: BSD-2-Clause
#include "request.h"

#include <stdlib.h>
#include <string.h>

enum {
	/* Contexts below this are the harness's ids. */
	ID_LIMIT = 65536,
	SEEDS = 4093,
	/* Bytes after each buffer that nothing may touch. */
	GUARD = 16,
	SPOILT = 0xdd,
	BATCH = 4,
	LOOSE_LIMIT = 1024,
};

#define OWN_TAG UINT64_C(0x7e577e577e577e57)

static struct ledger {
	struct request *newest;
	struct loose {
		struct fid_cq *cq;
		struct fi_cq_err_entry entry;
	} loose[LOOSE_LIMIT];
	size_t loose_count;
} ledgers[GROUP_LIMIT];

static unsigned long entries_read;

static struct ledger *ledger_of(const struct side *side)
{
	return &ledgers[side - nodes];
}

/* Every message is a window on one pattern, which is quicker than making each its own. */
const uint8_t *contents(const struct request *send)
{
	static uint8_t *pattern;
	static size_t size;

	if (size < send->size + SEEDS) {
		size = send->size + SEEDS;
		free(pattern);
		pattern = malloc(size);
		check(pattern);
		fill(pattern, size, 0);
	}
	return pattern + send->seed;
}

/* Pieces are of uneven sizes, and the second of four is empty. */
static void make_buffers(struct request *request)
{
	size_t done = 0;

	for (size_t i = 0; i < request->pieces; i++) {
		size_t left = request->size - done, size = left / 3;
		uint8_t *bytes;

		if (i + 1 == request->pieces)
			size = left;
		else if (i == 1 && request->pieces == PIECE_LIMIT)
			size = 0;
		bytes = calloc(1, size + GUARD);
		check(bytes);
		if (!request->receives)
			memcpy(bytes, contents(request) + done, size);
		request->iov[i] = (struct iovec){ bytes, size };
		if (request->access && size)
			must(fi_mr_reg(request->side->domain, bytes, size, request->access, 0, 0, 0,
				       &request->mrs[i], NULL));
		done += size;
	}
}

static void free_buffers(struct request *request)
{
	for (size_t i = 0; i < request->pieces && request->iov[i].iov_base; i++) {
		struct iovec *piece = &request->iov[i];

		if (request->mrs[i])
			must(fi_close(&request->mrs[i]->fid));
		request->mrs[i] = NULL;
		expect_zero((uint8_t *)piece->iov_base + piece->iov_len, GUARD);
		memset(piece->iov_base, SPOILT, piece->iov_len);
		/* Or the compiler would drop a store to memory that is about to be freed. */
		__asm__ volatile("" : : "r"(piece->iov_base) : "memory");
		free(piece->iov_base);
		piece->iov_base = NULL;
	}
}

static struct request *make(struct side *side, struct request fields)
{
	static uint32_t made;
	struct request *request = malloc(sizeof(*request));

	check(request);
	*request = fields;
	request->side = side;
	request->seed = ++made * 61 % SEEDS;
	if (request->form == PLAIN && (fields.flags || fields.pieces > 1))
		request->form = fields.flags ? GENERAL : VECTOR;
	if (!fields.pieces || (request->form != VECTOR && request->form != GENERAL))
		request->pieces = 1;
	if (fields.untagged)
		request->tag = request->ignore = 0;
	request->older = ledger_of(side)->newest;
	ledger_of(side)->newest = request;
	make_buffers(request);
	return request;
}

struct request *make_send(struct side *side, struct request fields)
{
	if (!fields.peer)
		fields.peer = side->other;
	return make(side, fields);
}

struct request *make_receive(struct side *side, struct request fields)
{
	fields.receives = true;
	return make(side, fields);
}

static bool has_no_entry(const struct request *send)
{
	return send->form >= INJECTED;
}

static bool has_data(const struct request *send)
{
	return send->form == WITH_DATA || send->form == INJECTED_WITH_DATA ||
	       send->flags & FI_REMOTE_CQ_DATA;
}

static struct fid_ep *endpoint_for(const struct request *request)
{
	return request->receives ? receiver_of(request->side) : request->side->ep;
}

static ssize_t call_tagged(const struct request *request, const struct fi_msg_tagged *msg)
{
	void *buf = msg->msg_iov->iov_base, *desc = msg->desc ? *msg->desc : NULL;
	uint64_t tag = msg->tag, ignore = msg->ignore;
	struct fid_ep *ep = endpoint_for(request);
	size_t size = request->size;
	fi_addr_t peer = msg->addr;

	switch (request->form) {
	case PLAIN:
		return request->receives ?
			       fi_trecv(ep, buf, size, desc, peer, tag, ignore, msg->context) :
			       fi_tsend(ep, buf, size, desc, peer, tag, msg->context);
	case VECTOR:
		return request->receives ? fi_trecvv(ep, msg->msg_iov, msg->desc, msg->iov_count,
						     peer, tag, ignore, msg->context) :
					   fi_tsendv(ep, msg->msg_iov, msg->desc, msg->iov_count,
						     peer, tag, msg->context);
	case GENERAL:
		return (request->receives ? fi_trecvmsg : fi_tsendmsg)(ep, msg, request->flags);
	case WITH_DATA:
		return fi_tsenddata(ep, buf, size, desc, msg->data, peer, tag, msg->context);
	case INJECTED:
		return fi_tinject(ep, buf, size, peer, tag);
	default:
		return fi_tinjectdata(ep, buf, size, msg->data, peer, tag);
	}
}

static ssize_t call_untagged(const struct request *request, const struct fi_msg_tagged *tagged)
{
	static const enum call sends[] = { SEND, SENDV, SENDMSG, SENDDATA, INJECT, INJECTDATA };
	void *no_desc[PIECE_LIMIT] = { 0 };

	return call_message(
		endpoint_for(request),
		request->receives ? RECV + request->form : sends[request->form],
		&(struct fi_msg){ tagged->msg_iov, tagged->desc ? tagged->desc : no_desc,
				  tagged->iov_count, tagged->addr, tagged->context, tagged->data },
		request->flags);
}

ssize_t try_request(struct request *request)
{
	struct iovec iov[PIECE_LIMIT];
	void *desc[PIECE_LIMIT] = { 0 };
	struct fi_msg_tagged msg = {
		iov,
		request->access ? desc : NULL,
		request->pieces,
		request->peer ? address_of(request->side, request->peer) : FI_ADDR_UNSPEC,
		request->tag,
		request->ignore,
		request,
		request->data,
	};
	ssize_t ret;

	memcpy(iov, request->iov, sizeof(iov));
	for (size_t i = 0; i < request->pieces; i++)
		desc[i] = request->mrs[i] ? fi_mr_desc(request->mrs[i]) : NULL;
	ret = (request->untagged ? call_untagged : call_tagged)(request, &msg);
	explicit_bzero(iov, sizeof(iov));
	explicit_bzero(desc, sizeof(desc));
	if (!ret && (has_no_entry(request) || request->flags & FI_INJECT))
		free_buffers(request);
	return ret;
}

ssize_t result_of_request(struct request *request)
{
	ssize_t ret;

	UNTIL((ret = retried(try_request(request))) != -FI_EAGAIN)
		collect();
	return ret;
}

struct request *start(struct request *request)
{
	must(result_of_request(request));
	return request;
}

struct request *claim(struct request *peeked, size_t size, uint64_t flags)
{
	free(peeked->received);
	peeked->received = NULL;
	peeked->ended = 0;
	peeked->size = size;
	peeked->flags = FI_CLAIM | flags;
	make_buffers(peeked);
	return start(peeked);
}

struct request *peek_until_found(struct side *side, struct request fields)
{
	struct request *peeked;

	fields.flags |= FI_PEEK;
	UNTIL((peeked = await(start(make_receive(side, fields))))->entry.err != FI_ENOMSG)
		;
	return peeked;
}

static void keep_received(struct request *receive)
{
	uint8_t *at = receive->received = malloc(receive->size + 1);

	check(at);
	for (size_t i = 0; i < receive->pieces; i++)
		at = mempcpy(at, receive->iov[i].iov_base, receive->iov[i].iov_len);
}

static void record(struct side *side, struct fid_cq *cq, struct fi_cq_err_entry entry,
		   fi_addr_t source)
{
	struct request *request = entry.op_context;
	struct ledger *ledger = ledger_of(side);

	if ((uintptr_t)entry.op_context < ID_LIMIT) {
		check(ledger->loose_count < LOOSE_LIMIT);
		ledger->loose[ledger->loose_count++] = (struct loose){ cq, entry };
		return;
	}
	check_that(!request->ended, "a second entry, with \"%s\"", fi_strerror(entry.err));
	check(request->side == side && cq == (request->receives ? side->rx : side->tx));
	request->ended = ++entries_read;
	request->entry = entry;
	request->source = source;
	check(entry.err_data_size <= sizeof(request->error_data));
	if (entry.err_data_size)
		memcpy(&request->error_data, entry.err_data, entry.err_data_size);
	if (request->receives)
		keep_received(request);
	free_buffers(request);
}

static void read_queue(struct side *side, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry batch[BATCH];
	fi_addr_t sources[BATCH] = { 0 };
	ssize_t count = side->options.caps & FI_SOURCE ? fi_cq_readfrom(cq, batch, BATCH, sources) :
							 fi_cq_read(cq, batch, BATCH);
	struct fi_cq_err_entry entry = { 0 };

	if (count == -FI_EAVAIL) {
		check_eq(fi_cq_readerr(cq, &entry, 0), 1);
		check(entry.err > 0);
		record(side, cq, entry, FI_ADDR_NOTAVAIL);
		return;
	}
	check(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++) {
		memcpy(&entry, &batch[i], sizeof(batch[i]));
		record(side, cq, entry, sources[i]);
	}
}

void collect_from(struct side *side)
{
	read_queue(side, side->rx);
	if (side->tx != side->rx)
		read_queue(side, side->tx);
}

void collect(void)
{
	FOR_NODES(side)
		if (!is_paused(side))
			collect_from(side);
}

void collect_for(int milliseconds)
{
	for (int64_t end = now_ms() + milliseconds; now_ms() < end; sleep_ms(1))
		collect();
}

void linger(void)
{
	int64_t end = now_ms() + QUIET_MS;

	for (int turns = 0; turns < QUIET_MS || now_ms() < end; turns++) {
		collect();
		sleep_ms(1);
	}
}

/* With a flag for each entry, so that it works when completion is selective. */
void exchange(struct side *sender, struct side *receiver, size_t size)
{
	struct request *receive = start_receive(receiver, size, OWN_TAG, .flags = FI_COMPLETION);

	expect_match(receive,
		     start_send(sender, size, OWN_TAG, .peer = receiver, .flags = FI_COMPLETION));
}

uint64_t inject_until_refused(struct side *sender, const struct side *receiver)
{
	uint64_t count = 0;
	ssize_t ret;

	while (!(ret = fi_tinject(sender->ep, &count, sizeof(count), address_of(sender, receiver),
				  0)))
		check_that(++count < 10000, "nothing holds the sender back");
	check_eq(ret, -FI_EAGAIN);
	return count;
}

struct request *send_until_held(size_t limit)
{
	enum { MOST_OVERHEAD = 256 };

	for (size_t count = 0;; count++) {
		struct request *send = start_send(alice, EAGER_SIZE, .flags = FI_DELIVERY_COMPLETE);

		if (count * (EAGER_SIZE + MOST_OVERHEAD) <= limit)
			expect_sent(send);
		else
			linger();
		if (!send->ended)
			return send;
		check_that(count * EAGER_SIZE <= limit, "message %zu was let in", count);
	}
}

struct request *await(struct request *request)
{
	UNTIL(request->ended)
		collect();
	return request;
}

void expect_failure(struct request *request, int error)
{
	uint64_t kind =
		(request->untagged ? FI_MSG : FI_TAGGED) | (request->receives ? FI_RECV : FI_SEND);

	check_eq(-await(request)->entry.err, -error);
	check_eq(request->entry.flags & ~FI_REMOTE_CQ_DATA, kind);
}

void expect_pending(const struct request *request)
{
	linger();
	check_that(!request->ended, "it has ended, in \"%s\"", fi_strerror(request->entry.err));
}

bool is_loss(int error)
{
	return error == FI_ECONNRESET || error == FI_ETIMEDOUT || error == FI_ECONNABORTED;
}

void expect_lost(struct request *request)
{
	int error = await(request)->entry.err;

	check_that(is_loss(error), "it ended in \"%s\"", fi_strerror(error));
	expect_failure(request, error);
}

void expect_sent(struct request *send)
{
	if (!has_no_entry(send))
		expect_failure(send, 0);
}

static void expect_envelope(const struct fi_cq_err_entry *entry, const struct request *send)
{
	check_eq(entry->tag, send->tag);
	check_eq(entry->flags & FI_REMOTE_CQ_DATA, has_data(send) ? FI_REMOTE_CQ_DATA : 0);
	if (has_data(send))
		check_eq(entry->data, send->data);
}

void expect_received(struct request *receive, const struct request *send)
{
	size_t size = send->size < receive->size ? send->size : receive->size;

	expect_failure(receive, size < send->size ? FI_ETRUNC : 0);
	expect_envelope(&receive->entry, send);
	check_eq(receive->entry.len, size);
	check_eq(receive->entry.olen, send->size - size);
	if (memcmp(receive->received, contents(send), size) != 0)
		expect_same(receive->received, contents(send), size);
	expect_zero(receive->received + size, receive->size - size);
	free(receive->received);
	receive->received = NULL;
}

void expect_match(struct request *receive, struct request *send)
{
	expect_received(receive, send);
	expect_sent(send);
}

void expect_peeked(struct request *peeked, const struct request *send)
{
	expect_failure(peeked, 0);
	expect_envelope(&peeked->entry, send);
	check_eq(peeked->entry.len, send->size);
}

/* An operand has to stay as it is until its operation ends. */
static uint64_t *lasting(uint64_t value)
{
	static uint64_t ring[LOOSE_LIMIT];
	static size_t used;
	uint64_t *place = &ring[used++ % COUNT(ring)];

	*place = value;
	return place;
}

void start_atomic(struct side *side, struct word_atomic atomic)
{
	const struct region *region = atomic.region ? atomic.region : side->other->memory;
	struct fi_ioc operand = { lasting(atomic.operand), 1 }, result = { atomic.result, 1 };
	struct fi_rma_ioc target = { region->address + atomic.offset, 1, region->key };
	struct fi_msg_atomic msg = {
		&operand, NULL,	     1,		side->peer,	   &target,
		1,	  FI_UINT64, atomic.op, (void *)atomic.id, atomic.data
	};
	ssize_t ret;

	UNTIL((ret = retried(atomic.result ? fi_fetch_atomicmsg(side->ep, &msg, &result, NULL, 1,
								atomic.flags) :
					     fi_atomicmsg(side->ep, &msg, atomic.flags))) !=
	      -FI_EAGAIN)
		collect();
	must(ret);
}

static bool take_loose(struct fid_cq *cq, struct fi_cq_err_entry *entry)
{
	struct ledger *ledger = ledger_of(cq->fid.context);

	for (size_t i = 0; i < ledger->loose_count; i++) {
		if (ledger->loose[i].cq != cq)
			continue;
		*entry = ledger->loose[i].entry;
		memmove(&ledger->loose[i], &ledger->loose[i + 1],
			(--ledger->loose_count - i) * sizeof(*ledger->loose));
		return true;
	}
	return false;
}

struct fi_cq_err_entry next_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry;

	UNTIL(take_loose(cq, &entry))
		collect();
	return entry;
}

struct fi_cq_err_entry expect_entry(struct fid_cq *cq, uintptr_t id, int error)
{
	struct fi_cq_err_entry entry = next_entry(cq);

	if (!is_error(entry.err, error))
		check_eq(-entry.err, -error);
	check_eq(entry.op_context, id);
	return entry;
}

void forget_requests(struct side *side)
{
	struct ledger *ledger = ledger_of(side);
	struct fi_cq_err_entry entry;
	struct request *request;

	check_that(!ledger->loose_count, "an entry for operation %zu, with \"%s\"",
		   (size_t)ledger->loose->entry.op_context, fi_strerror(ledger->loose->entry.err));
	check_that(!poll_completion(side->tx, &entry) && !poll_completion(side->rx, &entry),
		   "an entry is left, with \"%s\"", fi_strerror(entry.err));
	while ((request = ledger->newest)) {
		ledger->newest = request->older;
		free_buffers(request);
		free(request->received);
		free(request);
	}
}
