// SPDX-License-Identifier: BSD-2-Clause
/* Every send call meets every receive call, and delivers exactly the bytes that it was given. */
#include <string.h>

#include "harness/operation.h"

enum { MARGIN = 67, DATA = 0x01020384, SEND_ID = 1, RECEIVE_ID = 2 };

static void exchange(struct operation send, struct operation receive)
{
	struct fi_cq_err_entry entry;

	send.data = DATA;
	send.id = SEND_ID;
	receive.id = RECEIVE_ID;
	must(post_operation(&far, receive));
	must(post_operation(&near, send));
	if (is_inject(send.call) || send.flags & FI_INJECT)
		memset(near.memory->bytes, 0, WINDOW);
	if (!is_inject(send.call))
		check_eq(expect_done(near.tx, SEND_ID).flags, FI_MSG | FI_SEND);
	entry = expect_done(far.rx, RECEIVE_ID);
	check_eq(entry.len, send.size);
	check_eq(entry.flags, FI_MSG | FI_RECV | (carries_data(&send) ? FI_REMOTE_CQ_DATA : 0));
	if (carries_data(&send))
		check_eq(entry.data, DATA);
}

static void send_each_size(enum call call, uint64_t flags, enum call receive)
{
	size_t inject_size = near.info->tx_attr->inject_size;
	const size_t sizes[] = { 0, 1, 7, inject_size, inject_size + 1, 4097, 70001 };
	uint8_t *target = far.memory->bytes;

	FOR_EACH(size, sizes) {
		struct operation send = { call, *size, MARGIN, .flags = flags };

		if (!can_post(&near, &send))
			continue;
		situation("%s of %zu bytes, flags %#lx, to %s", call_name(call), *size, flags,
			  call_name(receive));
		fill(near.memory->bytes + MARGIN, *size + MARGIN, call);
		memset(target, 0, *size + 2 * MARGIN);
		/* Half of the receives fit exactly. */
		exchange(send, (struct operation){ receive, *size + *size % 2 * MARGIN, MARGIN });
		expect_zero(target, MARGIN);
		expect_filled(target + MARGIN, *size, call);
		expect_zero(target + MARGIN + *size, MARGIN);
	}
}

TEST_EACH_TYPE(message, every_call_moves_every_size_with_and_without_locks)
{
	static const enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE };

	FOR_EACH(model, models) {
		connect_pair((struct options){ .threading = *model });
		FOR_CALLS(call, SEND, INJECTDATA)
			FOR_CALLS(receive, RECV, RECVMSG)
				send_each_size(call, 0, receive);
		expect_nothing(&near);
		expect_nothing(&far);
	}
}

TEST_EACH_TYPE(message, every_flag_moves_every_size)
{
	static const uint64_t flags[] = { FI_MORE, FI_FENCE, FI_INJECT_COMPLETE,
					  FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE };
	static const uint64_t others[] = { 0, FI_INJECT, FI_REMOTE_CQ_DATA };

	connect_pair((struct options){ 0 });
	FOR_EACH(flag, flags)
		FOR_EACH(other, others)
			send_each_size(SENDMSG, *flag | *other, RECV);
	expect_nothing(&near);
	expect_nothing(&far);
}

static void send_each_shape(enum call call, uint64_t flags, size_t size)
{
	static uint8_t expected[WINDOW];

	for (size_t sources = 1; sources <= near.info->tx_attr->iov_limit; sources++) {
		for (size_t targets = 1; targets <= far.info->rx_attr->iov_limit; targets++) {
			struct spans from = cut(size, sources, (sources + size) % 2);
			struct spans to = cut(size + 2, targets, sources % 3 == 0);

			situation("%s of %zu bytes from %zu pieces to %zu, flags %#lx",
				  call_name(call), size, sources, targets, flags);
			fill(near.memory->bytes, WINDOW, targets);
			memset(far.memory->bytes, 0, WINDOW);
			memset(expected, 0, WINDOW);
			copy_spans(expected, &to, near.memory->bytes, &from);
			exchange((struct operation){ call, size, .local_spans = &from,
						     .flags = flags },
				 (struct operation){ call == SENDV ? RECVV : RECVMSG,
						     .local_spans = &to });
			expect_same(far.memory->bytes, expected, WINDOW);
		}
	}
}

TEST_EACH_TYPE(message, vectors_of_every_shape_land_in_order)
{
	connect_pair((struct options){ .iov_limit = device_piece_limit() });
	send_each_shape(SENDV, 0, 60);
	send_each_shape(SENDMSG, FI_MORE | FI_INJECT, 61);
	send_each_shape(SENDMSG, FI_MORE, 5001);
	exchange((struct operation){ SENDV, .local_spans = &(struct spans){ 0 } },
		 (struct operation){ RECVV, .local_spans = &(struct spans){ 0 } });
}

TEST_EACH_TYPE(message, a_small_payload_needs_no_descriptor)
{
	uint8_t payload[32];

	connect_pair((struct options){ 0 });
	expect_traffic(&near);
	for (uint32_t round = 0; round < 3; round++) {
		fill(payload, sizeof(payload), round);
		post(&far, RECV, sizeof(payload), .id = RECEIVE_ID);
		must(fi_sendv(near.ep, &(struct iovec){ payload, sizeof(payload) }, NULL, 1,
			      near.peer, NULL));
		must(fi_write(near.ep, payload, sizeof(payload), NULL, near.peer,
			      far.memory->address + WINDOW, far.memory->key, NULL));
		expect_done(near.tx, 0);
		expect_done(near.tx, 0);
		expect_done(far.rx, RECEIVE_ID);
		settle(&near);
		expect_filled(far.memory->bytes, sizeof(payload), round);
		expect_filled(far.memory->bytes + WINDOW, sizeof(payload), round);
	}
}

TEST_EACH_TYPE(message, default_flags_apply_and_can_be_changed)
{
	uint64_t flags = FI_TRANSMIT;

	connect_pair((struct options){ .selective = true, .tx_op_flags = FI_COMPLETION });
	must(fi_control(&near.ep->fid, FI_GETOPSFLAG, &flags));
	check_eq(flags, FI_COMPLETION);
	post(&near, WRITE, 8, .id = 1);
	expect_done(near.tx, 1);

	must(fi_control(&near.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_INJECT }));
	must(fi_control(&far.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_RECV | FI_COMPLETION }));
	post(&far, RECV, 8, .id = 2);
	post(&near, SEND, 8, .id = 3);
	expect_done(far.rx, 2);
	check_eq(try_post(&near, SEND, near.info->tx_attr->inject_size + 1), -FI_EMSGSIZE);
	/* FI_INJECT says nothing about reads. */
	post(&near, READ, WINDOW, .id = 4);
	settle(&near);
	expect_nothing(&near);

	check_eq(fi_control(&near.ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_PEEK }),
		 -FI_EBADFLAGS);
	check_eq(fi_control(&near.ep->fid, FI_GETOPSFLAG, &(uint64_t){ FI_TRANSMIT | FI_RECV }),
		 -FI_EINVAL);
}

TEST(message, a_receive_into_null_holds_no_bytes)
{
	connect_pair((struct options){ 0 });
	for (uintptr_t id = 1; id <= 2; id++)
		must(fi_recv(far.ep, NULL, 1024, NULL, 0, (void *)id));
	post(&near, SEND, 0);
	check_eq(expect_done(far.rx, 1).len, 0);
	post(&near, SEND, 1);
	expect_error(far.rx, 2, FI_ETRUNC);
}
