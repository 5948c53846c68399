// SPDX-License-Identifier: BSD-2-Clause
/* Rails that fail, and that return. */
#include <stdatomic.h>
#include <stdlib.h>

#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "../stress/imports.h"
#include "../stress/process.h"
#include "harness.h"

enum { MESSAGES = 24 };

static void connect_rails(void)
{
	open_group(2);
	await_rail(alice, bob, 1);
	await_rail(bob, alice, 1);
}

static void expect_no_loss(void)
{
	FOR_NODES(node) {
		check_eq(statistics_of(node->ep).connections_made, 1);
		check_eq(statistics_of(node->ep).connections_lost, 0);
	}
}

/* Both ways, with the cut after so many polls. Their order is what matches them. */
static void stream_through_cut(int device, int polls)
{
	static const size_t sizes[] = { SMALL, 8 * LARGE, PUSHED, MEDIUM, LARGE };
	struct request *sends[MESSAGES], *receives[MESSAGES];

	for (int i = 0; i < MESSAGES; i++) {
		receives[i] = start_receive(&nodes[i % 2], 8 * LARGE, .untagged = true);
		sends[i] = start_send(&nodes[1 - i % 2], sizes[i % COUNT(sizes)], .untagged = true,
				      .access = i % 3 ? FI_SEND : 0);
		if (i != MESSAGES / 2)
			continue;
		while (polls--)
			collect();
		cut_cable(device);
	}
	for (int i = 0; i < MESSAGES; i++)
		expect_match(receives[i], sends[i]);
}

RDM_TEST(cable, messages_outlive_a_cut_of_either_and_take_it_again_when_it_returns)
{
	use_rails(2, "all");
	connect_rails();
	for (int round = 0; round < 6; round++) {
		uint64_t failures = statistics_of(bob->ep).rails.failures;

		situation("round %d", round);
		stream_through_cut(round % 2, round / 2 * 2);
		UNTIL(statistics_of(bob->ep).rails.failures > failures)
			collect();
		mend_cable(round % 2);
		await_rail(alice, bob, round % 2);
		await_rail(bob, alice, round % 2);
	}
	linger();
	check_eq(statistics_of(bob->ep).unexpected_bytes, 0);
	expect_no_loss();
}

RDM_TEST(cable, a_striped_message_finishes_on_the_rail_that_is_left)
{
	use_rails(2, "all");
	must(setenv("SOFTVERBS_RATE", "50", true));
	for (int device = 0; device < 2; device++) {
		struct request *send, *receive;
		uint64_t before;

		connect_rails();
		before = sliced_on(bob, device);
		send = start_send(alice, STRIPED);
		receive = start_receive(bob, STRIPED);
		UNTIL(sliced_on(bob, device) > before)
			collect();
		cut_cable(device);
		check(!receive->ended);
		expect_match(receive, send);
		expect_no_loss();
		mend_cable(device);
	}
}

RDM_TEST(cable, atomics_count_once_across_cuts)
{
	enum { COUNT = 20 };

	use_rails(2, "all");
	connect_rails();
	for (int i = 1; i <= COUNT; i++) {
		post_atomic(alice, FI_SUM, 1, .id = i);
		if (i == COUNT / 2)
			cut_cable(0);
	}
	for (int i = 1; i <= COUNT; i++)
		expect_entry(alice->tx, i, 0);
	check_eq(bob->memory->bytes[0], COUNT);
	expect_no_loss();
}

static void write_and_read(uint32_t seed)
{
	fill(alice->memory->bytes, LARGE, seed);
	post(alice, WRITEDATA, LARGE, .id = 1);
	post(alice, READ, LARGE, .local = LARGE, .id = 2);
	check(next_entry(bob->rx).flags & FI_REMOTE_CQ_DATA);
	expect_filled(bob->memory->bytes, LARGE, seed);
	for (int i = 0; i < 2; i++)
		check_eq(next_entry(alice->tx).err, 0);
	expect_filled(alice->memory->bytes + LARGE, LARGE, seed);
}

/* RDMA needs nothing of its target. */
static bool is_rdma(void)
{
	uint8_t byte = ++alice->memory->bytes[0];
	bool has_landed;

	pause_node(bob);
	post(alice, WRITE, 1, .id = 1);
	linger();
	has_landed = peek(bob->memory->bytes) == byte;
	resume_node(bob);
	expect_entry(alice->tx, 1, 0);
	return has_landed;
}

RDM_TEST(cable, reads_and_writes_go_by_another_rail_and_are_rdma_again_later)
{
	turn_background_off();
	use_rails(2, "all");
	connect_rails();
	write_and_read(1);
	check(is_rdma());
	cut_cable(0);
	exchange(alice, bob, SMALL);
	write_and_read(2);
	check(!is_rdma());
	mend_cable(0);
	UNTIL(is_rdma())
		;
	write_and_read(3);
	expect_no_loss();
}

RDM_TEST(cable, a_write_that_meets_the_cut_fails_and_later_operations_take_another_rail)
{
	use_rails(2, "all");
	connect_rails();
	cut_cable(0);
	post(alice, WRITE, LARGE, .id = 1);
	check(is_loss(next_entry(alice->tx).err));
	UNTIL(statistics_of(bob->ep).connections_lost)
		collect();
	write_and_read(1);
	exchange(bob, alice, STRIPED);
	exchange(alice, bob, STRIPED);
}

/* Without a shared receive queue a peer has seven credits, and the sweeps here are twenty. */
RDM_TEST(cable, a_peer_that_makes_no_call_takes_writes_for_as_long_as_they_come)
{
	struct request *send;

	turn_background_off();
	must(setenv("SOFTVERBS_PROFILE", "no-srq", true));
	use_rails(2, "all");
	connect_rails();
	linger();
	pause_node(bob);
	send = start_send(alice, SMALL);
	for (uint8_t i = 1; i <= 20; i++, collect_for(100)) {
		alice->memory->bytes[0] = i;
		post(alice, WRITE, 1, .id = i);
		expect_entry(alice->tx, i, 0);
		check_eq(peek(bob->memory->bytes), i);
	}
	resume_node(bob);
	expect_match(start_receive(bob, SMALL), send);
}

static atomic_int queue_pairs_ended;

STAND_IN(void, rdma_destroy_qp, (struct rdma_cm_id * id))
{
	next_rdma_destroy_qp(id);
	queue_pairs_ended++;
}

RDM_TEST(cable, a_write_takes_another_rail_once_the_idle_first_has_lost_its_connection)
{
	use_rails(2, "all");
	check(DIVERT(rdma_destroy_qp));
	connect_rails();
	collect_for(300);
	cut_cable(0);
	queue_pairs_ended = 0;
	UNTIL(queue_pairs_ended >= 2)
		collect();
	collect_for(10);
	write_and_read(1);
	UNTIL(statistics_of(alice->ep).rails.failures)
		collect();
	expect_no_loss();
}

RDM_TEST(cable, a_close_is_orderly_though_its_rail_has_just_been_cut)
{
	struct request *send, *receive, *waiting;

	turn_background_off();
	use_rails(2, "all");
	connect_rails();
	waiting = start_receive(alice, SMALL, 7, .peer = bob);
	receive = start_receive(bob, SMALL);
	pause_node(bob);
	send = start_send(alice, SMALL);
	linger();
	cut_cable(0);
	resume_node(bob);
	expect_received(receive, send);
	close_endpoint(bob);
	expect_sent(send);
	collect_for(2000);
	expect_pending(waiting);
	check_eq(statistics_of(alice->ep).connections_lost, 0);
}

RDM_TEST(cable, a_close_does_not_wait_to_answer_a_probe_on_a_rail_that_is_cut)
{
	struct request *send;
	int64_t began;

	turn_background_off();
	use_rails(2, "all");
	must(unsetenv("FI_IBX_PEER_TIMEOUT"));
	connect_rails();
	pause_node(bob);
	send = start_send(alice, SMALL);
	collect_for(1500);
	cut_cable(1);
	resume_node(bob);
	expect_received(start_receive(bob, SMALL), send);
	began = now_ms();
	close_endpoint(bob);
	check_that(now_ms() - began < 5000, "it waited for the device to give up");
	expect_sent(send);
}

static atomic_bool has_closed;

static void *poll_alice(void *unused)
{
	UNTIL(has_closed)
		fi_cq_read(alice->rx, NULL, 0);
	return NULL;
}

/* The peer may end its link at one rail's LEAVE, and then knows nothing of the other's. */
static void close_beside_a_polling_peer(int rounds)
{
	turn_background_off();
	use_rails(2, "all");
	while (rounds--) {
		pthread_t thread;

		connect_rails();
		has_closed = false;
		must(pthread_create(&thread, NULL, poll_alice, NULL));
		sleep_ms(5);
		close_endpoint(bob);
		has_closed = true;
		must(pthread_join(thread, NULL));
	}
}

RDM_TEST(cable, a_close_takes_no_rail_for_down)
{
	const char *log;

	log_warnings();
	log = log_of_child(close_beside_a_polling_peer, 20);
	check_that(!strstr(log, "is down"), "%s", log);
}

RDM_TEST(cable, a_write_passes_a_message_that_is_not_taken_and_whose_loss_is_then_reported)
{
	struct request *send;

	turn_background_off();
	use_rails(2, "all");
	connect_rails();
	pause_node(bob);
	send = start_send(alice, SMALL);
	alice->memory->bytes[0] = 7;
	post(alice, WRITE, 1, .id = 1);
	expect_entry(alice->tx, 1, 0);
	check_eq(peek(bob->memory->bytes), 7);
	check(!send->ended);
	cut_cable(0);
	cut_cable(1);
	expect_lost(send);
}

RDM_TEST(cable, a_peer_is_lost_with_its_last_rail_and_is_found_on_any)
{
	struct request *receive;

	use_rails(2, "all");
	connect_rails();
	receive = start_receive(bob, SMALL, 7, .peer = alice);
	cut_cable(0);
	cut_cable(1);
	check(await(start_send(alice, STRIPED))->entry.err);
	expect_lost(receive);
	check(await(start_send(alice, SMALL))->entry.err);
	mend_cable(1);
	exchange(alice, bob, STRIPED);
}

static struct board {
	union name parent, child;
	atomic_int turn, started;
} * board;

static void live_until_killed(int life)
{
	UNTIL(board->turn == life)
		sleep_ms(5);
	open_strangers(2);
	if (life > 1) {
		close_endpoint(alice);
		reopen_endpoint(alice, board->child);
	}
	board->child = name_of(&alice->ep->fid);
	insert_name(alice, bob, board->parent);
	board->started = life;
	for (;;)
		await(start_receive(alice, STRIPED));
}

RDM_TEST(cable, a_killed_peer_is_lost_at_once_and_its_successor_is_reached)
{
	pid_t lives[2];

	use_rails(2, "all");
	board = share_memory(sizeof(*board));
	for (int i = 0; i < 2; i++)
		lives[i] = start_child(live_until_killed, i + 1);
	open_strangers(2);
	close_endpoint(bob);
	board->parent = name_of(&alice->ep->fid);
	for (int i = 0; i < 2; i++) {
		struct request *unmatched;

		board->turn = i + 1;
		UNTIL(board->started == i + 1)
			sleep_ms(5);
		if (!i)
			insert_name(alice, bob, board->child);
		expect_sent(start_send(alice, STRIPED));
		/* The first dies while all is idle. */
		unmatched = i ? start_send(alice, STRIPED, 1) : NULL;
		linger();
		kill_child(lives[i]);
		UNTIL(statistics_of(alice->ep).connections_lost == i + 1U)
			collect();
		if (unmatched)
			expect_lost(unmatched);
	}
}
