// SPDX-License-Identifier: BSD-2-Clause
/* When work is posted and when it ends: FI_MORE, FI_FENCE, selective completion and ordering. */
#include <fnmatch.h>
#include <string.h>

#include "harness/operation.h"
#include "spy.h"

enum { SIZE = 8, LARGE = 60000 };

static void await_byte(const struct side *side, size_t offset)
{
	UNTIL(peek(side->memory->bytes + offset))
		;
}

TEST(more, a_chain_goes_out_with_its_last_call_whatever_that_is)
{
	enum { CHAIN = 5 };
	const struct operation endings[] = {
		{ WRITE, SIZE, .remote = WINDOW },
		{ INJECT_WRITE, SIZE, .remote = WINDOW },
		{ READV, SIZE, WINDOW, WINDOW },
		/* fi_msg(3): a call that fails ends the chain too. */
		{ WRITEMSG, .flags = FI_MORE | FI_PEEK },
	};

	/* It would end the chain itself, if the pause took long. */
	turn_background_off();
	connect_pair((struct options){ .selective = true });
	FOR_EACH(ending, endings) {
		situation("ending with %s", call_name(ending->call));
		memset(far.memory->bytes, 0, CHAIN * SIZE);
		fill(near.memory->bytes, CHAIN * SIZE, 1);
		for (size_t at = 0; at < (size_t)CHAIN * SIZE; at += SIZE) {
			must(try_post(&near, WRITEMSG, SIZE, at, at, .flags = FI_MORE | FI_INJECT));
			memset(near.memory->bytes + at, 0, SIZE);
		}
		sleep_ms(QUIET_MS);
		check(!peek(far.memory->bytes));
		check_eq(try_operation(&near, *ending), ending->flags ? -FI_EBADFLAGS : 0);
		await_byte(&far, CHAIN * SIZE - 1);
		settle(&near);
		expect_filled(far.memory->bytes, CHAIN * SIZE, 1);
	}
}

static void expect_posts(void (*body)(void), const char *pattern)
{
	const char *posts = record_posts(body);

	check_that(!fnmatch(pattern, posts, FNM_EXTMATCH), "the device was given \"%s\"", posts);
}

static void post_a_chain(void)
{
	must(try_post(&near, WRITEMSG, SIZE, .flags = FI_MORE));
	must(try_post(&near, READMSG, SIZE, .flags = FI_MORE));
	must(try_post(&near, WRITEMSG, SIZE, .flags = FI_COMPLETION));
}

static void post_a_long_message(void)
{
	post(&near, SEND, 3 * 8192, .id = 1);
}

/* Soft-iWARP would take the bytes of the others from buffers that are in use again. */
TEST(more, a_message_of_several_packets_signals_its_last_or_on_soft_iwarp_all)
{
	turn_background_off();
	use_rc();
	endpoint_type = FI_EP_RDM;
	connect_pair((struct options){ 0 });
	post(&far, RECV, 3 * 8192, .id = 2);
	post_a_long_message();
	expect_done(near.tx, 1);
	expect_posts(post_a_long_message, device_is_by(SOFT_IWARP) ? "S S S " : "s s S ");
	expect_done(near.tx, 1);
}

TEST(more, a_chain_is_one_post_and_signals_only_what_is_owed)
{
	turn_background_off();
	connect_pair((struct options){ .selective = true });
	/* On iWARP a read has a registration of its own, which has to be ended. */
	expect_posts(post_a_chain, device_signals_all() ? "WRW " :
				   device_is_iwarp()	? "wRW " :
							  "wrW ");
	expect_done(near.tx, 0);
}

enum { MIXED_CHAIN = 9 };

static void post_a_mixed_chain(void)
{
	for (size_t i = 0; i < MIXED_CHAIN; i++) {
		must(try_post(&near, i % 2 ? WRITEMSG : SENDMSG, SIZE, i * SIZE, i * SIZE,
			      .flags = FI_INJECT | (i + 1 < MIXED_CHAIN ? FI_MORE : 0)));
		memset(near.memory->bytes + i * SIZE, 0, SIZE);
	}
}

/* Each round starts at another place of the send queue's allowance. */
TEST_EACH_TYPE(more, injects_of_both_kinds_are_one_post_and_keep_their_bytes)
{
	use_rc();
	turn_background_off();
	connect_pair((struct options){ .selective = true, .rx_op_flags = FI_COMPLETION });
	for (uint32_t round = 0; round < 20; round++) {
		const char *posts;

		settle(&near);
		fill(near.memory->bytes, MIXED_CHAIN * SIZE, round);
		for (size_t i = 0; i < MIXED_CHAIN; i += 2)
			post(&far, RECV, SIZE, i * SIZE, .id = i);
		posts = record_posts(post_a_mixed_chain);
		check_that(strchr(posts, ' ') - posts == MIXED_CHAIN, "the device was given \"%s\"",
			   posts);
		for (size_t i = 0; i < MIXED_CHAIN; i += 2)
			expect_done(far.rx, i);
		expect_filled(far.memory->bytes, MIXED_CHAIN * SIZE, round);
	}
}

static void write_once(void)
{
	post(&near, WRITE, SIZE, .id = 1);
	expect_done(near.tx, 1);
}

/* A write has no match, so delivery is the most that it can wait for. */
TEST(delivery, is_what_a_default_of_match_complete_asks_of_a_write)
{
	use_rc();
	turn_background_off();
	endpoint_type = FI_EP_RDM;
	connect_pair((struct options){ .tx_op_flags = FI_MATCH_COMPLETE });
	write_once();
	/* The link's timers may send a packet at any point, and a probe once it is idle. */
	expect_posts(write_once, "*([sS] )w *([sS] )R *([sSW] )");
}

static void deliver_three_writes(void)
{
	for (uintptr_t id = 0; id < 3; id++)
		must(try_post(&near, WRITEMSG, SIZE, .flags = FI_DELIVERY_COMPLETE, .id = id));
	for (uintptr_t id = 0; id < 3; id++)
		expect_done(near.tx, id);
}

/* A NIC may acknowledge any number of writes early. Only a read proves that they have landed. */
TEST(delivery, a_run_of_writes_is_confirmed_by_one_read)
{
	turn_background_off();
	connect_pair((struct options){ 0 });
	/* The last poll may find a sweep due, which probes the idle connection. */
	expect_posts(deliver_three_writes, device_is_iwarp() || device_signals_all() ?
						   "w R w R w R ?(W )" :
						   "w w w R ?(W )");
}

static void deliver_around_an_inject(void)
{
	must(try_post(&near, WRITEMSG, SIZE, .flags = FI_DELIVERY_COMPLETE | FI_MORE, .id = 1));
	must(try_post(&near, INJECT_WRITE, SIZE));
	must(try_post(&near, WRITEMSG, SIZE, .flags = FI_DELIVERY_COMPLETE, .id = 2));
}

/* There, a read that comes after the peer has left could not show that the write had landed. */
TEST(delivery, has_its_read_go_before_any_poll_on_iwarp_whatever_came_before)
{
	const char *posts;

	turn_background_off();
	connect_pair((struct options){ 0 });
	write_once();
	/* On Soft-iWARP the last write has not gone yet: it waits for the read of the first. */
	posts = record_posts(deliver_around_an_inject);
	check_that(!fnmatch("*R ", posts, 0) == (device_is_iwarp() || device_signals_all()),
		   "the device was given \"%s\"", posts);
	expect_done(near.tx, 1);
	expect_done(near.tx, 2);
}

TEST_EACH_TYPE(more, a_chain_longer_than_the_queue_completes)
{
	enum { TOTAL = 300 };

	connect_pair((struct options){ .tx_size = 8 });
	fill(near.memory->bytes, TOTAL, 1);
	for (size_t i = 0; i < TOTAL; i++)
		post(&near, WRITEMSG, 1, i, i, .flags = i + 1 < TOTAL ? FI_MORE : 0, .id = i);
	for (size_t i = 0; i < TOTAL; i++)
		expect_done(near.tx, i);
	settle(&near);
	expect_filled(far.memory->bytes, TOTAL, 1);
}

/* Under manual progress nothing has completed until the queue is read. */
TEST(fence, holds_back_its_work_and_all_later_until_earlier_work_has_completed)
{
	const struct operation earlier[] = {
		{ WRITE, SIZE },
		{ INJECT_WRITE, SIZE },
		{ WRITEMSG, SIZE, .flags = FI_MORE },
		{ WRITEMSG, SIZE, .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE, .id = 1 },
		{ WRITEMSG, SIZE, .flags = FI_COMPLETION, .id = 1 },
	};
	const uint8_t *target;

	turn_background_off();
	connect_pair((struct options){ .selective = true });
	target = far.memory->bytes;
	fill(near.memory->bytes, 3 * SIZE, 1);
	FOR_EACH(first, earlier) {
		situation("after %s, flags %#lx", call_name(first->call), first->flags);
		memset(far.memory->bytes, 0, 3 * SIZE);
		must(try_operation(&near, *first));
		must(try_post(&near, WRITEMSG, SIZE, SIZE, SIZE, .flags = FI_FENCE));
		must(try_post(&near, WRITE, SIZE, 2 * SIZE, 2 * SIZE));
		await_byte(&far, 0);
		sleep_ms(QUIET_MS);
		check(!peek(target + SIZE) && !peek(target + 2 * SIZE));
		UNTIL(peek(target + 2 * SIZE))
			drive(&near);
		if (first->id)
			expect_done(near.tx, first->id);
		settle(&near);
		expect_filled(target, 3 * SIZE, 1);
	}
}

TEST_EACH_TYPE(fence, later_work_sees_and_does_not_disturb_an_earlier_read)
{
	enum { COPY = LARGE, OTHER = 2 * LARGE };

	connect_pair((struct options){ .selective = true });
	for (uint32_t round = 0; round < 3; round++) {
		fill(far.memory->bytes, LARGE, round);
		fill(near.memory->bytes + OTHER, LARGE, round + 10);
		post(&near, READ, LARGE);
		post(&near, WRITEMSG, LARGE, 0, COPY, .flags = FI_FENCE);
		post(&near, WRITE, LARGE, OTHER, 0);
		settle(&near);
		expect_filled(far.memory->bytes + COPY, LARGE, round);
		expect_filled(far.memory->bytes, LARGE, round + 10);
	}
}

/* Even a payload that could go inline must be read from its buffer only after the fence. */
TEST_EACH_TYPE(fence, a_small_payload_is_taken_after_the_read_that_fills_it)
{
	connect_pair((struct options){ .selective = true });
	for (uint32_t round = 0; round < 3; round++) {
		fill(far.memory->bytes, SIZE, round);
		post(&far, RECVMSG, SIZE, 3 * SIZE, .flags = FI_COMPLETION, .id = 1);
		post(&near, READMSG, SIZE, .flags = FI_MORE);
		post(&near, WRITEMSG, SIZE, 0, SIZE, .flags = FI_FENCE);
		post(&near, WRITE, SIZE, 0, 2 * SIZE);
		post(&near, SEND, SIZE);
		expect_done(far.rx, 1);
		settle(&near);
		for (size_t copy = 1; copy <= 3; copy++)
			expect_filled(far.memory->bytes + copy * SIZE, SIZE, round);
	}
}

TEST_EACH_TYPE(selective, only_operations_that_ask_have_an_entry)
{
	static const uint64_t defaults[] = { 0, FI_COMPLETION };

	FOR_EACH(flags, defaults) {
		connect_pair((struct options){
			.selective = true, .tx_op_flags = *flags, .rx_op_flags = *flags });
		FOR_CALLS(call, SEND, READMSG) {
			bool own_flags = call == SENDMSG || call == WRITEMSG || call == READMSG;
			struct operation operation = { call, SIZE, .flags = *flags ^ FI_COMPLETION,
						       .id = 1 };
			bool entry = !is_inject(call) && (own_flags ? operation.flags : *flags);
			enum call receive = RECV + call % 3;

			if (!can_post(&near, &operation) ||
			    (call >= WRITE && carries_data(&operation)))
				continue;
			situation("%s with default flags %#lx", call_name(call), *flags);
			if (call < WRITE)
				post(&far, receive, SIZE, .flags = operation.flags, .id = 2);
			must(post_operation(&near, operation));
			if (entry)
				expect_done(near.tx, 1);
			if (call < WRITE && (receive == RECVMSG ? operation.flags : *flags))
				expect_done(far.rx, 2);
			settle(&near);
			expect_traffic(&near);
		}
	}
}

TEST_EACH_TYPE(selective, the_data_of_a_write_is_reported_all_the_same)
{
	struct operation write = { WRITEDATA, SIZE, .data = UINT32_MAX };

	connect_pair((struct options){ .selective = true });
	if (!can_post(&near, &write)) {
		check(!device_has_cq_data());
		return;
	}
	if (needs_receive(&near, &write))
		post(&far, RECV, SIZE);
	must(post_operation(&near, write));
	check_eq(expect_done(far.rx, 0).data, UINT32_MAX);
	expect_nothing(&near);
}

/* Whatever has no completion of its own must still free its place in the queue. */
TEST_EACH_TYPE(selective, silent_work_never_clogs_the_queue)
{
	static const enum call calls[] = { WRITE, READ, WRITEV, INJECT_WRITE };

	connect_pair((struct options){ .selective = true, .tx_size = 40 });
	FOR_EACH(call, calls) {
		situation("%s", call_name(*call));
		for (int i = 0; i < 300; i++)
			post(&near, *call, SIZE);
		settle(&near);
	}
	expect_nothing(&near);
}

static void check_orders(uint64_t orders)
{
	check_eq(near.info->tx_attr->msg_order & orders, orders);
	check_eq(near.info->rx_attr->msg_order & orders, orders);
}

/* In each pair a large operation is followed by a small one on its last bytes. */
TEST(order, a_write_a_read_and_a_send_each_follow_a_write)
{
	enum { TAIL = LARGE - SIZE, SPARE = 2 * LARGE };

	connect_pair((struct options){ .selective = true });
	check_orders(FI_ORDER_WAW | FI_ORDER_RAW | FI_ORDER_SAW | FI_ORDER_RMA_WAW |
		     FI_ORDER_RMA_RAW);
	check(near.info->ep_attr->max_order_raw_size >= LARGE);
	check(near.info->ep_attr->max_order_waw_size >= LARGE);
	fill(near.memory->bytes, LARGE, 1);
	fill(near.memory->bytes + SPARE, SIZE, 2);

	post(&near, WRITE, LARGE);
	post(&near, READMSG, SIZE, LARGE, TAIL, .flags = FI_COMPLETION, .id = 1);
	expect_done(near.tx, 1);
	expect_same(near.memory->bytes + LARGE, near.memory->bytes + TAIL, SIZE);

	post(&near, WRITE, LARGE);
	post(&near, INJECT_WRITE, SIZE, SPARE, TAIL);
	settle(&near);
	expect_filled(far.memory->bytes + TAIL, SIZE, 2);

	post(&far, RECVMSG, SIZE, SPARE, .flags = FI_COMPLETION, .id = 2);
	post(&near, WRITE, LARGE, 0, LARGE);
	post(&near, INJECT, SIZE);
	expect_done(far.rx, 2);
	expect_filled(far.memory->bytes + LARGE, LARGE, 1);
}

TEST(order, a_write_a_read_and_a_send_each_follow_a_send)
{
	enum { TAIL = LARGE - SIZE, SPARE = 2 * LARGE };

	connect_pair((struct options){ .selective = true });
	check_orders(FI_ORDER_WAS | FI_ORDER_RAS | FI_ORDER_SAS);
	fill(near.memory->bytes, LARGE, 1);
	fill(near.memory->bytes + SPARE, SIZE, 2);

	post(&far, RECV, LARGE);
	post(&near, SEND, LARGE);
	post(&near, READMSG, SIZE, LARGE, TAIL, .flags = FI_COMPLETION, .id = 1);
	expect_done(near.tx, 1);
	expect_same(near.memory->bytes + LARGE, near.memory->bytes + TAIL, SIZE);

	post(&far, RECV, LARGE);
	post(&near, SEND, LARGE);
	post(&near, INJECT_WRITE, SIZE, SPARE, TAIL);
	settle(&near);
	expect_filled(far.memory->bytes + TAIL, SIZE, 2);

	post(&far, RECVMSG, LARGE, .flags = FI_COMPLETION, .id = 2);
	post(&far, RECVMSG, LARGE, LARGE, .flags = FI_COMPLETION, .id = 3);
	post(&near, SEND, LARGE);
	post(&near, INJECT, SIZE);
	check_eq(expect_done(far.rx, 2).len, LARGE);
	check_eq(expect_done(far.rx, 3).len, SIZE);
}

TEST(order, a_read_follows_a_read_and_nothing_else_is_promised_to)
{
	enum { TAIL = LARGE - SIZE };

	connect_pair((struct options){ .selective = true });
	check_orders(FI_ORDER_RAR | FI_ORDER_RMA_RAR);
	check(!(near.info->tx_attr->msg_order &
		(FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_WAR | FI_ORDER_ATOMIC_WAR)));
	check_eq(near.info->ep_attr->max_order_war_size, 0);
	fill(far.memory->bytes, LARGE, 1);
	fill(far.memory->bytes + LARGE, SIZE, 2);
	post(&near, READ, LARGE);
	post(&near, READ, SIZE, TAIL, LARGE);
	settle(&near);
	expect_filled(near.memory->bytes + TAIL, SIZE, 2);
}
