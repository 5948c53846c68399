// SPDX-License-Identifier: BSD-2-Clause
/* Two processes with new endpoints inject to each other at the same instant, again and again. */
#include <stdatomic.h>
#include <unistd.h>

#include "../rdm/request.h"
#include "census.h"
#include "process.h"

enum { BURST = 4 };

static struct {
	union name names[2];
	/* How many meeting points each process has reached. */
	atomic_int reached[2];
} * board;

static void meet(int self)
{
	int point = ++board->reached[self];

	UNTIL(board->reached[!self] >= point)
		collect();
}

static void dawdle(uint64_t *seed)
{
	if (!draw(seed, 4))
		usleep(draw(seed, 200));
}

static void inject_burst(uint64_t round, uint64_t *seed)
{
	for (uint64_t i = 0; i < BURST; i++) {
		uint64_t value = round * BURST + i;
		ssize_t ret;

		UNTIL((ret = fi_tinject(alice->ep, &value, sizeof(value), alice->peer, 0)) !=
		      -FI_EAGAIN)
			dawdle(seed);
		must(ret);
	}
}

static void cross(int self, uint64_t round)
{
	uint64_t seed = 2 * round + self, values[BURST + 1];

	board->names[self] = name_of(&alice->ep->fid);
	meet(self);
	alice->peer = insert_name(alice, bob, board->names[!self]);
	for (size_t i = 0; i < COUNT(values); i++)
		must(fi_trecv(alice->ep, &values[i], sizeof(*values), NULL, FI_ADDR_UNSPEC, 0, 0,
			      (void *)i));
	meet(self);
	inject_burst(round, &seed);
	for (size_t i = 0; i < BURST; i++) {
		dawdle(&seed);
		expect_entry(alice->rx, i, 0);
		check_eq(values[i], round * BURST + i);
	}
	meet(self);
	UNTIL(held(QUEUE_PAIRS) + count_shm_ends() == 1)
		collect();
	meet(self);
	/*
	 * A message that came twice would have taken the last receive, and closing looks for that.
	 */
	close_endpoint(alice);
	remove_node(alice, bob);
	open_endpoint(alice, NULL);
}

static void take_part(int self)
{
	start_census();
	open_strangers(1);
	for (uint64_t round = 0; round < scaled(1000, 25); round++) {
		situation("round %lu", round);
		cross(self, round);
	}
	close_group();
}

RDM_TEST(crossing, between_processes_delivers_each_message_once_and_leaves_one_connection)
{
	pid_t other;

	board = share_memory(sizeof(*board));
	other = start_child(take_part, 1);
	take_part(0);
	must(reap(other));
}
