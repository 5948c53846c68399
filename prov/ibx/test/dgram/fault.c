// SPDX-License-Identifier: BSD-2-Clause
/* Datagrams while softverbs plants faults. */
#include <stdlib.h>

#include "harness.h"

enum { TOTAL = 600, BURST = 8, SIZE = 400 };

static bool ended[TOTAL], arrived[TOTAL];
static size_t end_count, failure_count, arrival_count;

static void post_receive(void)
{
	post(&far, RECV, SIZE, .id = 1);
}

static void collect(void)
{
	struct fi_cq_err_entry entry;

	while (poll_completion(near.tx, &entry)) {
		uintptr_t id = (uintptr_t)entry.op_context;

		check(id < TOTAL && !ended[id]);
		check(!entry.err || entry.err == FI_ECANCELED);
		ended[id] = true;
		end_count++;
		failure_count += !!entry.err;
	}
	while (poll_completion(far.rx, &entry)) {
		check(!entry.err && entry.data < TOTAL && !arrived[entry.data]);
		check_eq(entry.len, entry.data % SIZE);
		expect_filled(far.memory->bytes, entry.len, entry.data);
		arrived[entry.data] = true;
		arrival_count++;
		post_receive();
	}
}

DGRAM_TEST(dgram_fault, with_refused_posts_each_send_ends_once_and_arrives_unless_it_failed)
{
	uint64_t seed = 1;

	must(setenv("SOFTVERBS_FAIL_POST", "2%", true));
	must(setenv("SOFTVERBS_HOLD_COMPLETIONS", "10%", true));
	must(setenv("SOFTVERBS_HOLD_EVENTS", "50%", true));
	must(setenv("SOFTVERBS_PURGE_COMPLETIONS", "yes", true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	open_datagrams(.tx_size = 32, .rx_size = 32);
	post_receive();
	for (size_t id = 0; id < TOTAL; id++) {
		fill(near.memory->bytes + id * SIZE, SIZE, id);
		post(&near, SENDMSG, id % SIZE, id * SIZE, .data = id, .id = id,
		     .flags = FI_REMOTE_CQ_DATA | (draw(&seed, 2) ? FI_MORE : 0));
		if (id % BURST == BURST - 1)
			UNTIL(end_count > id && arrival_count == end_count - failure_count)
				collect();
	}
	check_that(failure_count, "no fault struck: is this softverbs?");
}

DGRAM_TEST(dgram_fault, a_send_outlasts_the_requests_that_the_kernel_gives_up)
{
	turn_background_off();
	must(setenv("SOFTVERBS_CONNECT_TIMEOUT", "100", true));
	open_datagrams(0);
	post(&near, SEND, 8, .id = 1);
	for (int i = 0; i < 12; i++)
		expect_sends_to_wait(&near);
	post(&far, RECV, 8, .id = 2);
	expect_done(near.tx, 1);
	expect_done(far.rx, 2);
}
