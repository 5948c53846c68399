// SPDX-License-Identifier: BSD-2-Clause
/* RDM endpoints while softverbs plants faults. Each seed needs a process of its own. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "model.h"

static int *failures;

static void run_seeds(void (*body)(int seed), int count)
{
	failures = mmap(NULL, sizeof(*failures), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			-1, 0);
	check(failures != MAP_FAILED);
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	for (int seed = 1; seed <= count; seed++) {
		char text[16];

		situation("seed %d", seed);
		snprintf(text, sizeof(text), "%d", seed);
		must(setenv("SOFTVERBS_SEED", text, true));
		must(reap(start_child(body, seed)));
	}
}

static void follow_model(int seed)
{
	run_model(seed, 400);
	close_group();
}

RDM_TEST(rdm_fault, late_completions_events_and_writes_change_no_match_and_no_byte)
{
	must(setenv("SOFTVERBS_HOLD_COMPLETIONS", "20%", true));
	must(setenv("SOFTVERBS_HOLD_EVENTS", "50%", true));
	must(setenv("SOFTVERBS_LATE_WRITES", "50%", true));
	run_seeds(follow_model, 8);
}

enum { NODES = 3, MESSAGES = 300 };

static struct side *receiver_of(const struct request *send)
{
	return &nodes[send->peer - nodes];
}

/* A send that succeeded has arrived. One that failed may have, but then whole. */
static void check_outcome(struct request *send, struct request *receive)
{
	int error = await(send)->entry.err;

	*failures += !!error;
	check_that(!error || is_loss(error) || error == FI_ENOMEM || error == FI_ECONNREFUSED,
		   "a send ended in \"%s\"", fi_strerror(error));
	if (error)
		must(fi_cancel(&receive->side->ep->fid, receive));
	if (!error || !await(receive)->entry.err)
		expect_received(receive, send);
	else if (receive->entry.err != FI_ECANCELED)
		expect_lost(receive);
}

static void send_through_faults(int number)
{
	static const uint64_t flags[] = { 0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_MORE };
	struct request *sends[MESSAGES], *receives[MESSAGES];
	uint64_t seed = number;

	open_group(NODES, .shared_cq = number % 2);
	for (int i = 0; i < MESSAGES; i++) {
		struct request fields = { protocol_sizes[draw(&seed, 4)], i };
		struct side *sender = &nodes[draw(&seed, NODES)];

		fields.peer = &nodes[draw(&seed, NODES)];
		fields.flags = flags[draw(&seed, COUNT(flags))];
		receives[i] =
			draw(&seed, 2) ? start_receive(receiver_of(&fields), fields.size, i) : NULL;
		sends[i] = start(make_send(sender, fields));
		for (int polls = draw(&seed, 8); polls--;)
			collect_from(&nodes[draw(&seed, NODES)]);
	}
	for (int i = 0; i < MESSAGES; i++) {
		situation("seed %d, message %d", number, i);
		if (!receives[i])
			receives[i] = start_receive(receiver_of(sends[i]), sends[i]->size, i);
		check_outcome(sends[i], receives[i]);
	}
	close_group();
}

RDM_TEST(rdm_fault, broken_connections_end_each_send_once_and_confirm_nothing_false)
{
	must(setenv("SOFTVERBS_BREAK_CONNECTION", "2%", true));
	run_seeds(send_through_faults, 8);
	check_that(*failures, "nothing failed: is this softverbs?");
	must(setenv("SOFTVERBS_HOLD_EVENTS", "30%", true));
	must(setenv("SOFTVERBS_HOLD_COMPLETIONS", "10%", true));
	run_seeds(send_through_faults, 8);
}

RDM_TEST(rdm_fault, refused_posts_end_each_send_once_and_confirm_nothing_false)
{
	must(setenv("SOFTVERBS_FAIL_POST", "1%", true));
	run_seeds(send_through_faults, 8);
	check_that(*failures, "nothing failed: is this softverbs?");
}

static void add_through_faults(int number)
{
	enum { ADDITIONS = 400 };
	static uint64_t results[ADDITIONS];
	uint64_t done = 0, failed = 0, next = 0;

	open_group(2);
	for (int i = 0; i < ADDITIONS; i++) {
		post_atomic(alice, FI_SUM, 1, &results[i], .id = i);
		if (i % 20 < 19)
			continue;
		while (done + failed <= (uint64_t)i) {
			struct fi_cq_err_entry entry = next_entry(alice->tx);

			failed += !!entry.err;
			if (entry.err)
				continue;
			done++;
			check(results[(uintptr_t)entry.op_context] >= next);
			next = results[(uintptr_t)entry.op_context] + 1;
		}
	}
	linger();
	check(*(uint64_t *)bob->memory->bytes >= done &&
	      *(uint64_t *)bob->memory->bytes <= ADDITIONS);
	*failures += failed;
	close_group();
}

RDM_TEST(rdm_fault, an_atomic_on_a_broken_connection_is_never_done_twice)
{
	must(setenv("SOFTVERBS_BREAK_CONNECTION", "1%", true));
	run_seeds(add_through_faults, 4);
	check_that(*failures, "nothing failed: is this softverbs?");
}
