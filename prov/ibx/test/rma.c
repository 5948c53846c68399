// SPDX-License-Identifier: BSD-2-Clause
/* The nine RMA calls move exactly the bytes asked for. */
#include <string.h>

#include "harness/operation.h"

enum { MARGIN = 67, DATA = 0x01020384, RECEIVE_ID = 99 };

static void expect_remote_data(const struct operation *operation)
{
	struct fi_cq_err_entry entry =
		expect_done(far.rx, needs_receive(&near, operation) ? RECEIVE_ID : 0);
	size_t size = operation->local_spans ? 0 : operation->size;

	for (size_t i = 0; operation->local_spans && i < operation->local_spans->count; i++)
		size += operation->local_spans->at[i].size;
	check_eq(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	check_eq(entry.data, operation->data);
	check_eq(entry.len, size);
}

static void perform(struct operation operation)
{
	if (needs_receive(&near, &operation))
		post(&far, RECV, .id = RECEIVE_ID);
	must(post_operation(&near, operation));
	if (is_inject(operation.call) || operation.flags & FI_INJECT)
		memset(near.memory->bytes + operation.local, 0, operation.size);
	if (!is_inject(operation.call))
		check_eq(expect_done(near.tx, operation.id).flags,
			 completion_flags(operation.call));
	if (carries_data(&operation))
		expect_remote_data(&operation);
	else if (operation.call < READ)
		settle(&near);
}

static void transfer(enum call call, size_t size, uint64_t flags)
{
	struct operation operation = { call,	       size,	     MARGIN,	    MARGIN,
				       .flags = flags, .data = DATA, .id = size + 1 };
	uint8_t *source = (call < READ ? &near : &far)->memory->bytes;
	uint8_t *target = (call < READ ? &far : &near)->memory->bytes;

	if (!can_post(&near, &operation))
		return;
	situation("%s of %zu bytes, flags %#lx", call_name(call), size, flags);
	fill(source + MARGIN, size + MARGIN, call);
	memset(target, 0, size + 2 * MARGIN);
	perform(operation);
	expect_zero(target, MARGIN);
	expect_filled(target + MARGIN, size, call);
	expect_zero(target + MARGIN + size, MARGIN);
}

static void transfer_each_size(enum call call, uint64_t flags)
{
	size_t inject_size = near.info->tx_attr->inject_size;
	const size_t sizes[] = { 0, 1, 7, inject_size, inject_size + 1, 4096, 4097, 70001 };

	FOR_EACH(size, sizes)
		transfer(call, *size, flags);
}

TEST_EACH_TYPE(rma, every_call_moves_every_size_with_and_without_locks)
{
	static const enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE };

	FOR_EACH(model, models) {
		connect_pair((struct options){ .threading = *model });
		FOR_CALLS(call, WRITE, READMSG)
			transfer_each_size(call, 0);
		expect_nothing(&near);
		expect_nothing(&far);
	}
}

TEST_EACH_TYPE(rma, every_flag_moves_every_size)
{
	static const uint64_t common[] = { FI_MORE, FI_FENCE, FI_INJECT_COMPLETE,
					   FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE };
	static const uint64_t writing[] = { 0, FI_INJECT, FI_REMOTE_CQ_DATA };

	connect_pair((struct options){ 0 });
	FOR_EACH(flag, common) {
		transfer_each_size(READMSG, *flag);
		FOR_EACH(more, writing)
			transfer_each_size(WRITEMSG, *flag | *more);
	}
	expect_nothing(&near);
	expect_nothing(&far);
}

static void transfer_vector(struct operation operation)
{
	static uint8_t expected[WINDOW];
	bool reads = operation.call >= READ;
	uint8_t *source = (reads ? &far : &near)->memory->bytes;
	uint8_t *target = (reads ? &near : &far)->memory->bytes;

	if (!can_post(&near, &operation))
		return;
	memset(target, 0, WINDOW);
	memset(expected, 0, WINDOW);
	copy_spans(expected, reads ? operation.local_spans : operation.remote_spans, source,
		   reads ? operation.remote_spans : operation.local_spans);
	perform(operation);
	expect_same(target, expected, WINDOW);
}

static void transfer_each_shape(enum call call, uint64_t flags, size_t size)
{
	size_t remote_limit =
		call == WRITEV || call == READV ? 1 : near.info->tx_attr->rma_iov_limit;

	fill((call >= READ ? &far : &near)->memory->bytes, WINDOW, call);
	for (size_t locals = 1; locals <= near.info->tx_attr->iov_limit; locals++) {
		for (size_t remotes = 1; remotes <= remote_limit; remotes++) {
			struct spans local = cut(size, locals, (locals + size) % 2);
			struct spans remote = cut(size, remotes, locals % 3 == 0);

			situation("%s of %zu bytes from %zu pieces to %zu, flags %#lx",
				  call_name(call), size, locals, remotes, flags);
			transfer_vector((struct operation){ call, size, .local_spans = &local,
							    .remote_spans = &remote, .flags = flags,
							    .data = DATA, .id = 1 });
		}
	}
}

TEST_EACH_TYPE(rma, vectors_of_every_shape_land_in_order)
{
	static const size_t sizes[] = { 3, 60, 5001 };

	connect_pair((struct options){ .iov_limit = device_piece_limit() });
	check(near.info->tx_attr->rma_iov_limit > 1);
	FOR_EACH(size, sizes) {
		transfer_each_shape(WRITEV, 0, *size);
		transfer_each_shape(WRITEMSG, 0, *size);
		transfer_each_shape(WRITEMSG, FI_MORE | FI_REMOTE_CQ_DATA, *size);
		transfer_each_shape(READV, 0, *size);
		transfer_each_shape(READMSG, 0, *size);
	}
	expect_nothing(&near);
	expect_nothing(&far);
}

TEST_EACH_TYPE(rma, each_piece_uses_its_own_descriptor_and_key)
{
	enum { PIECES = 3, SIZE = 5000 };
	struct region *ours[PIECES], *theirs[PIECES];
	struct fi_rma_iov remote[PIECES];
	struct iovec local[PIECES];
	void *desc[PIECES];
	struct fi_msg_rma msg = { local, desc, PIECES, 0, remote, PIECES, (void *)1, 0 };

	connect_pair((struct options){ 0 });
	expect_traffic(&near);
	msg.addr = near.peer;
	if (near.info->tx_attr->iov_limit < PIECES) {
		check_eq(fi_writemsg(near.ep, &msg, 0), -FI_EINVAL);
		return;
	}
	for (int i = 0; i < PIECES; i++) {
		ours[i] = add_region(&near, SIZE, FI_READ | FI_WRITE);
		theirs[i] = add_region(&far, SIZE, FI_REMOTE_READ | FI_REMOTE_WRITE);
		local[i] = (struct iovec){ ours[i]->bytes, SIZE };
		desc[i] = ours[i]->desc;
		remote[i] = (struct fi_rma_iov){ theirs[i]->address, SIZE, theirs[i]->key };
		fill(ours[i]->bytes, SIZE, i);
	}
	must(fi_writemsg(near.ep, &msg, FI_DELIVERY_COMPLETE));
	expect_done(near.tx, 1);
	for (int i = 0; i < PIECES; i++) {
		expect_filled(theirs[i]->bytes, SIZE, i);
		fill(theirs[i]->bytes, SIZE, PIECES + i);
	}
	must(fi_readmsg(near.ep, &msg, 0));
	expect_done(near.tx, 1);
	for (int i = 0; i < PIECES; i++)
		expect_filled(ours[i]->bytes, SIZE, PIECES + i);
}

TEST_EACH_TYPE(rma, a_transfer_of_no_pieces_completes)
{
	const struct spans none = { 0 };

	connect_pair((struct options){ 0 });
	FOR_CALLS(call, WRITE, READMSG) {
		if (call != WRITEV && call != WRITEMSG && call != READV && call != READMSG)
			continue;
		situation("%s", call_name(call));
		post(&near, call, .local_spans = &none, .remote_spans = &none, .id = call);
		expect_done(near.tx, call);
	}
}

TEST_EACH_TYPE(rma, megabytes_go_there_and_back)
{
	enum { SIZE = 3 * 1024 * 1024 + 5 };
	struct region *ours, *theirs;

	connect_pair((struct options){ 0 });
	ours = add_region(&near, SIZE, ALL_ACCESS);
	theirs = add_region(&far, SIZE, ALL_ACCESS);
	fill(ours->bytes, SIZE, 1);
	post(&near, WRITE, SIZE, .local_region = ours, .remote_region = theirs, .id = 1);
	expect_done(near.tx, 1);
	memset(ours->bytes, 0, SIZE);
	post(&near, READ, SIZE, .local_region = ours, .remote_region = theirs, .id = 2);
	expect_done(near.tx, 2);
	expect_filled(ours->bytes, SIZE, 1);
}

/* More than a receive queue's worth, and all that it can hold before the target looks. */
TEST_EACH_TYPE(rma, each_write_with_data_has_its_own_whole_length_among_other_traffic)
{
	enum { BATCH = 8 };

	connect_pair((struct options){ .rx_size = BATCH });
	for (size_t round = 0; round < 5 && near.info->domain_attr->cq_data_size; round++) {
		for (size_t i = 0; i < BATCH; i++) {
			struct spans remote = cut(100 + i + round, 1 + i % 4, false);
			bool sends = (i + round) % 3 == 0;

			if (sends || endpoint_type == FI_EP_MSG)
				post(&far, RECV, 8, MEMORY_SIZE - 8);
			if (sends)
				post(&near, INJECT, 8);
			else
				post(&near, WRITEMSG, 100 + i + round, .remote_spans = &remote,
				     .flags = FI_REMOTE_CQ_DATA);
		}
		for (size_t i = 0; i < BATCH; i++)
			check_eq(expect_done(far.rx, 0).len, (i + round) % 3 ? 100 + i + round : 8);
	}
}

/* The end of an OpenSHMEM job: the target leaves once it sees the last write. */
TEST_EACH_TYPE(rma, a_write_that_landed_is_done_though_its_target_then_closes)
{
	enum { WRITES_IN_ALL = 6 };

	connect_pair((struct options){ .tx_op_flags = FI_DELIVERY_COMPLETE | FI_COMPLETION });
	settle(&near);
	fill(near.memory->bytes, WINDOW, 1);
	for (uintptr_t i = 1; i <= WRITES_IN_ALL; i++)
		must(try_post(&near, WRITE, 8, WINDOW - 8, WINDOW + 8 * i, .id = i));
	UNTIL(peek(far.memory->bytes + WINDOW + 8 * (size_t)WRITES_IN_ALL))
		;
	sleep_ms(QUIET_MS);
	close_early(&far, &far.ep->fid);
	for (uintptr_t i = 1; i <= WRITES_IN_ALL; i++)
		expect_done(near.tx, i);
}
