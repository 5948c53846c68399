// SPDX-License-Identifier: BSD-2-Clause
/* Counters count each operation once, by its kind, whether or not it has an entry. */
#include "harness/operation.h"

enum { SIZE = 8 };

static void await_count(struct side *side, enum counted kind, uint64_t count)
{
	UNTIL(fi_cntr_read(side->counters[kind]) >= count)
		if (endpoint_type != FI_EP_MSG)
			drive(side->other);
	check_eq(fi_cntr_read(side->counters[kind]), count);
}

static void count_each_call(void)
{
	uint64_t expected[COUNTED] = { 0 };
	struct spans pieces = cut(600, 3, false), local = cut_to_fit(600, 3);

	FOR_CALLS(call, SEND, READMSG) {
		enum counted kind = call < WRITE ? SENDS : call < READ ? WRITES : READS;
		struct operation operation = { call, SIZE };

		if (call == WRITEMSG || call == READMSG) {
			operation.local_spans = &local;
			operation.remote_spans = &pieces;
		}
		situation("%s", call_name(call));
		for (int i = 0; i < 3 && can_post(&near, &operation); i++) {
			if (needs_receive(&near, &operation))
				post(&far, RECV, SIZE, WINDOW);
			must(post_operation(&near, operation));
			expected[kind]++;
			expected[RECEIVES] += kind == SENDS;
		}
		for (kind = SENDS; kind < COUNTED; kind++)
			await_count(kind == RECEIVES ? &far : &near, kind, expected[kind]);
	}
	for (enum counted kind = SENDS; kind < COUNTED; kind++) {
		check_eq(fi_cntr_read((kind == RECEIVES ? &near : &far)->counters[kind]), 0);
		check_eq(fi_cntr_readerr(near.counters[kind]), 0);
	}
}

TEST_EACH_TYPE(counter, every_call_counts_once)
{
	const struct options cases[] = {
		{ .counters = true },
		{ .counters = true, .selective = true },
		{ .counters = true, .selective = true, .tx_op_flags = FI_DELIVERY_COMPLETE },
	};

	FOR_EACH(options, cases) {
		connect_pair(*options);
		count_each_call();
	}
}

TEST(counter, a_failure_counts_as_an_error_and_ends_a_wait)
{
	connect_pair((struct options){ .counters = true, .selective = true, .wait = FI_WAIT_FD });
	post(&near, RECV, SIZE, .id = 3);
	post(&near, WRITE, SIZE, .id = 1);
	post(&near, WRITE, SIZE, .remote = MEMORY_SIZE, .id = 2);
	check_eq(fi_cntr_wait(near.counters[WRITES], 2, PATIENCE_MS), -FI_EAVAIL);
	check_eq(fi_cntr_read(near.counters[WRITES]), 1);
	check_eq(fi_cntr_readerr(near.counters[WRITES]), 1);
	check_eq(fi_cntr_wait(near.counters[WRITES], 2, 1), -FI_ETIMEDOUT);
	/* This error came before the wait began, and the application has not yet seen it. */
	check_eq(fi_cntr_wait(near.counters[RECEIVES], 1, PATIENCE_MS), -FI_EAVAIL);
	expect_error(near.tx, 2, FI_EACCES);
	expect_error(near.rx, 3, FI_ECANCELED);
}

TEST(counter, the_application_can_set_and_add)
{
	struct fid_cntr *counter;

	open_side(&near, (struct options){ .counters = true, .wait = FI_WAIT_UNSPEC });
	counter = near.counters[SENDS];
	must(fi_cntr_set(counter, UINT32_MAX));
	must(fi_cntr_add(counter, 2));
	must(fi_cntr_seterr(counter, 5));
	must(fi_cntr_adderr(counter, 2));
	check_eq(fi_cntr_read(counter), UINT32_MAX + 2UL);
	must(fi_cntr_wait(counter, UINT32_MAX + 2UL, 0));
	check_eq(fi_cntr_wait(counter, UINT32_MAX + 3UL, 1), -FI_ETIMEDOUT);
	check_eq(fi_cntr_readerr(counter), 7);

	check_eq(fi_cntr_open(near.domain, &(struct fi_cntr_attr){ .events = 9 }, &counter, NULL),
		 -FI_EINVAL);
	check_eq(fi_cntr_open(near.domain, &(struct fi_cntr_attr){ .flags = 1 }, &counter, NULL),
		 -FI_EBADFLAGS);
}
