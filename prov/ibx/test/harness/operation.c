// SPDX-License-Identifier: BSD-2-Clause
#include "operation.h"

#include <string.h>

const char *call_name(enum call call)
{
	static const char *const names[] = {
		"fi_send",     "fi_sendv",	  "fi_sendmsg",	  "fi_inject",
		"fi_senddata", "fi_injectdata",	  "fi_write",	  "fi_writev",
		"fi_writemsg", "fi_inject_write", "fi_writedata", "fi_inject_writedata",
		"fi_read",     "fi_readv",	  "fi_readmsg",	  "fi_recv",
		"fi_recvv",    "fi_recvmsg",
	};

	return names[call];
}

bool is_inject(enum call call)
{
	return call == INJECT || call == INJECTDATA || call == INJECT_WRITE ||
	       call == INJECT_WRITEDATA;
}

bool carries_data(const struct operation *operation)
{
	enum call call = operation->call;

	return call == SENDDATA || call == INJECTDATA || call == WRITEDATA ||
	       call == INJECT_WRITEDATA || operation->flags & FI_REMOTE_CQ_DATA;
}

uint64_t completion_flags(enum call call)
{
	if (call < WRITE || call >= RECV)
		return FI_MSG | (call < WRITE ? FI_SEND : FI_RECV);
	return FI_RMA | (call < READ ? FI_WRITE : FI_READ);
}

bool can_post(const struct side *side, const struct operation *operation)
{
	bool injected = is_inject(operation->call) || operation->flags & FI_INJECT;

	return (!carries_data(operation) || side->info->domain_attr->cq_data_size) &&
	       (!injected || operation->size <= side->info->tx_attr->inject_size);
}

bool needs_receive(const struct side *side, const struct operation *operation)
{
	return operation->call < WRITE ||
	       (carries_data(operation) && side->info->mode & FI_RX_CQ_DATA);
}

/* An operation's arguments, in the most general form. */
struct arguments {
	struct fi_msg_rma msg;
	struct iovec iov[SPAN_LIMIT];
	void *desc[SPAN_LIMIT];
	struct fi_rma_iov remote[SPAN_LIMIT];
};

static void describe(struct arguments *to, const struct side *side, const struct operation *from)
{
	const struct spans whole_local = { 1, { { from->local, from->size } } };
	const struct spans whole_remote = { 1, { { from->remote, from->size } } };
	const struct spans *local = from->local_spans ? from->local_spans : &whole_local;
	const struct spans *remote = from->remote_spans ? from->remote_spans : &whole_remote;
	const struct region *ours = from->local_region ? from->local_region : side->memory;
	const struct region *theirs = from->remote_region;

	if (!theirs)
		theirs = side->other ? side->other->memory : side->memory;
	for (size_t i = 0; i < local->count; i++) {
		to->iov[i] = (struct iovec){ ours->bytes + local->at[i].offset, local->at[i].size };
		to->desc[i] = ours->desc;
	}
	for (size_t i = 0; i < remote->count; i++)
		to->remote[i] = (struct fi_rma_iov){ theirs->address + remote->at[i].offset,
						     remote->at[i].size, theirs->key };
	to->msg = (struct fi_msg_rma){ to->iov,	   to->desc,	  local->count,	    side->peer,
				       to->remote, remote->count, (void *)from->id, from->data };
}

ssize_t call_message(struct fid_ep *ep, enum call call, const struct fi_msg *msg, uint64_t flags)
{
	void *buf = msg->msg_iov->iov_base, *desc = *msg->desc, *context = msg->context;
	size_t size = msg->msg_iov->iov_len;

	switch (call) {
	case SEND:
		return fi_send(ep, buf, size, desc, msg->addr, context);
	case SENDV:
		return fi_sendv(ep, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, context);
	case SENDMSG:
		return fi_sendmsg(ep, msg, flags);
	case INJECT:
		return fi_inject(ep, buf, size, msg->addr);
	case SENDDATA:
		return fi_senddata(ep, buf, size, desc, msg->data, msg->addr, context);
	case INJECTDATA:
		return fi_injectdata(ep, buf, size, msg->data, msg->addr);
	case RECV:
		return fi_recv(ep, buf, size, desc, msg->addr, context);
	case RECVV:
		return fi_recvv(ep, msg->msg_iov, msg->desc, msg->iov_count, msg->addr, context);
	default:
		return fi_recvmsg(ep, msg, flags);
	}
}

static ssize_t call_rma(struct fid_ep *ep, enum call call, const struct fi_msg_rma *msg,
			uint64_t flags)
{
	void *buf = msg->msg_iov->iov_base, *desc = *msg->desc, *context = msg->context;
	uint64_t address = msg->rma_iov->addr, key = msg->rma_iov->key;
	size_t size = msg->msg_iov->iov_len, count = msg->iov_count;
	fi_addr_t peer = msg->addr;

	switch (call) {
	case WRITE:
		return fi_write(ep, buf, size, desc, peer, address, key, context);
	case WRITEV:
		return fi_writev(ep, msg->msg_iov, msg->desc, count, peer, address, key, context);
	case WRITEMSG:
		return fi_writemsg(ep, msg, flags);
	case INJECT_WRITE:
		return fi_inject_write(ep, buf, size, peer, address, key);
	case WRITEDATA:
		return fi_writedata(ep, buf, size, desc, msg->data, peer, address, key, context);
	case INJECT_WRITEDATA:
		return fi_inject_writedata(ep, buf, size, msg->data, peer, address, key);
	case READ:
		return fi_read(ep, buf, size, desc, peer, address, key, context);
	case READV:
		return fi_readv(ep, msg->msg_iov, msg->desc, count, peer, address, key, context);
	default:
		return fi_readmsg(ep, msg, flags);
	}
}

ssize_t try_operation(struct side *side, struct operation operation)
{
	struct arguments arguments = { 0 };
	const struct fi_msg_rma *msg = &arguments.msg;
	ssize_t ret;

	describe(&arguments, side, &operation);
	if (completion_flags(operation.call) & FI_RMA)
		ret = call_rma(side->ep, operation.call, msg, operation.flags);
	else
		ret = call_message(operation.call >= RECV ? receiver_of(side) : side->ep,
				   operation.call,
				   &(struct fi_msg){ msg->msg_iov, msg->desc, msg->iov_count,
						     msg->addr, msg->context, msg->data },
				   operation.flags);
	/* The lists are the caller's again, even if the operation is being held back. */
	explicit_bzero(&arguments, sizeof(arguments));
	return ret;
}

ssize_t post_operation(struct side *side, struct operation operation)
{
	ssize_t ret;

	UNTIL((ret = retried(try_operation(side, operation))) != -FI_EAGAIN)
		drive_both(side);
	return ret;
}

bool poll_completion(struct fid_cq *cq, struct fi_cq_err_entry *entry)
{
	ssize_t ret;

	/* Every format is a prefix of an error entry. */
	*entry = (struct fi_cq_err_entry){ 0 };
	ret = fi_cq_read(cq, entry, 1);
	if (ret == -FI_EAGAIN)
		return false;
	if (ret == -FI_EAVAIL) {
		ret = fi_cq_readerr(cq, entry, 0);
		check(entry->err > 0);
	}
	check_eq(ret, 1);
	return true;
}

struct fi_cq_err_entry next_completion(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry;

	/* Not at once, or no entry would ever go straight from the device to its reader. */
	UNTIL(poll_completion(cq, &entry))
		if (patience.turns % 4 == 0)
			drive_both(cq->fid.context);
	return entry;
}

struct fi_cq_err_entry expect_error(struct fid_cq *cq, uintptr_t id, int error)
{
	struct fi_cq_err_entry entry = next_completion(cq);

	check_that(is_error(entry.err, error) && (uintptr_t)entry.op_context == id,
		   "operation %zu ended in \"%s\" (%d); expected operation %zu to end in \"%s\"",
		   (size_t)entry.op_context, fi_strerror(entry.err), entry.prov_errno, (size_t)id,
		   fi_strerror(error));
	return entry;
}

struct fi_cq_err_entry expect_done(struct fid_cq *cq, uintptr_t id)
{
	return expect_error(cq, id, 0);
}

void expect_nothing(struct side *side)
{
	struct fi_cq_err_entry entry;

	for (int64_t end = now_ms() + QUIET_MS; now_ms() < end; sleep_ms(1))
		drive_both(side);
	check_that(!poll_completion(side->tx, &entry) && !poll_completion(side->rx, &entry),
		   "an entry for operation %zu, with \"%s\"", (size_t)entry.op_context,
		   fi_strerror(entry.err));
}

enum { OWN_ID = 0x7e57, OWN_SIZE = 16, OWN_OFFSET = MEMORY_SIZE - OWN_SIZE };

void settle(struct side *side)
{
	post(side, WRITEMSG, .flags = FI_COMPLETION | FI_FENCE | FI_DELIVERY_COMPLETE,
	     .id = OWN_ID);
	expect_done(side->tx, OWN_ID);
}

void expect_traffic(struct side *side)
{
	struct side *other = side->other;

	fill(side->memory->bytes + OWN_OFFSET, OWN_SIZE, OWN_ID);
	memset(other->memory->bytes + OWN_OFFSET, 0, OWN_SIZE);
	post(other, RECVMSG, OWN_SIZE, OWN_OFFSET, .flags = FI_COMPLETION, .id = OWN_ID);
	post(side, SENDMSG, OWN_SIZE, OWN_OFFSET, .flags = FI_COMPLETION, .id = OWN_ID);
	expect_done(side->tx, OWN_ID);
	expect_done(other->rx, OWN_ID);
	expect_filled(other->memory->bytes + OWN_OFFSET, OWN_SIZE, OWN_ID);
}

static uint8_t pattern(size_t offset, uint32_t seed)
{
	uint32_t mixed = (offset + 1) * 2654435761U ^ (seed + 1) * 2246822519U;

	return (mixed * 3266489917U >> 24) % 255 + 1;
}

void fill(uint8_t *bytes, size_t size, uint32_t seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = pattern(i, seed);
}

static void expect_byte(size_t offset, size_t size, uint8_t actual, uint8_t expected)
{
	if (actual != expected)
		fail_at(__FILE__, __LINE__, "byte %zu of %zu is %#x, not %#x", offset, size, actual,
			expected);
}

void expect_filled(const uint8_t *bytes, size_t size, uint32_t seed)
{
	for (size_t i = 0; i < size; i++)
		expect_byte(i, size, bytes[i], pattern(i, seed));
}

void expect_zero(const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		expect_byte(i, size, bytes[i], 0);
}

void expect_same(const uint8_t *bytes, const uint8_t *expected, size_t size)
{
	for (size_t i = 0; i < size; i++)
		expect_byte(i, size, bytes[i], expected[i]);
}

__attribute__((no_sanitize("thread"))) uint8_t peek(const uint8_t *byte)
{
	return *(const volatile uint8_t *)byte;
}

struct spans cut(size_t size, size_t count, bool hole)
{
	struct spans spans = { .count = count };

	for (size_t i = 0; i < count; i++) {
		size_t share = hole && i == (count - 1) / 2 ? 0 : size / (count - i + 1) + 1;

		spans.at[i].size = i + 1 == count || share > size ? size : share;
		spans.at[i].offset = WINDOW / count * (count - 1 - i) + i;
		size -= spans.at[i].size;
	}
	return spans;
}

struct spans cut_to_fit(size_t size, size_t count)
{
	return cut(size, count <= device_piece_limit() ? count : 1, false);
}

void copy_spans(uint8_t *to, const struct spans *to_spans, const uint8_t *from,
		const struct spans *from_spans)
{
	size_t target = 0, used = 0;

	for (size_t source = 0; source < from_spans->count; source++) {
		for (size_t i = 0; i < from_spans->at[source].size; i++) {
			for (; target < to_spans->count && used == to_spans->at[target].size;
			     used = 0)
				target++;
			if (target == to_spans->count)
				return;
			to[to_spans->at[target].offset + used++] =
				from[from_spans->at[source].offset + i];
		}
	}
}
