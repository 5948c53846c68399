// SPDX-License-Identifier: BSD-2-Clause
/* Peers that are absent, leave, die or restart: every operation that needs them ends once. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../cache/kernel.h"
#include "device.h"
#include "request.h"

static void expect_lost_entries(struct fid_cq *cq, unsigned int ids)
{
	while (ids) {
		struct fi_cq_err_entry entry = next_entry(cq);

		check_that(is_loss(entry.err), "operation %zu ended in \"%s\"",
			   (size_t)entry.op_context, fi_strerror(entry.err));
		check(ids & 1U << (uintptr_t)entry.op_context);
		ids &= ~(1U << (uintptr_t)entry.op_context);
	}
}

RDM_TEST(rdm_absent, a_refusal_fails_what_was_queued_and_the_address_works_once_it_is_served)
{
	struct request *sends[COUNT(protocol_sizes)], *directed;
	union name name;

	open_group(3);
	name = close_endpoint(bob);
	directed = start_receive(alice, SMALL, 1, .peer = bob);
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = start_send(alice, protocol_sizes[i]);
	post(alice, WRITE, SMALL, .id = 1);
	post_atomic(alice, FI_SUM, .id = 2);
	exchange(alice, carol, SMALL);
	FOR_EACH(send, sends)
		expect_failure(*send, FI_ECONNREFUSED);
	check_eq(expect_entry(alice->tx, 1, FI_ECONNREFUSED).flags, FI_RMA | FI_WRITE);
	check_eq(expect_entry(alice->tx, 2, FI_ECONNREFUSED).flags, FI_ATOMIC | FI_WRITE);
	reopen_endpoint(bob, name);
	exchange(alice, bob, SMALL);
	expect_match(directed, start_send(bob, SMALL, 1));
}

RDM_TEST(rdm_absent, an_inject_is_told_to_retry_and_then_of_the_refusal)
{
	struct request *send;
	union name name;

	open_group(2);
	name = close_endpoint(bob);
	send = make_send(alice, (struct request){ SMALL, .form = INJECTED });
	for (int i = 0; i < 3; i++) {
		check_eq(try_request(send), -FI_EAGAIN);
		check_eq(result_of_request(send), -FI_ECONNREFUSED);
	}
	reopen_endpoint(bob, name);
	start(send);
	expect_match(start_receive(bob, SMALL), send);
}

RDM_TEST(rdm_absent, attempts_grow_rarer)
{
	struct request *send;

	open_group(2);
	close_endpoint(bob);
	send = make_send(alice, (struct request){ SMALL, .form = INJECTED });
	for (int64_t end = now_ms() + 300; now_ms() < end;)
		check(try_request(send) < 0);
	check_that(device_use.queue_pairs_made <= 12, "%d attempts", device_use.queue_pairs_made);
}

RC_TEST(rdm_absent, a_peer_that_is_short_of_queue_pairs_is_tried_again)
{
	open_group(2);
	device_use.failing_queue_pair = 2;
	exchange(alice, bob, SMALL);
	check(!device_use.failing_queue_pair);
	expect_connections(1);
}

RC_TEST(rdm_absent, a_lack_of_our_own_queue_pairs_fails_one_send_and_not_the_next)
{
	open_group(2);
	device_use.failing_queue_pair = 1;
	expect_failure(start_send(alice, SMALL), FI_ENOMEM);
	exchange(alice, bob, SMALL);
}

RC_TEST(rdm_absent, idle_registrations_make_room_for_a_queue_pair)
{
	kernel.guards = NO_GUARDS;
	open_group(3);
	exchange(alice, bob, 0);
	post(alice, WRITE, LARGE, .local_region = &(struct region){ alice->memory->bytes },
	     .id = 1);
	expect_entry(alice->tx, 1, 0);
	device_use.failing_queue_pair = 1;
	exchange(alice, carol, SMALL);
	check(!device_use.failing_queue_pair);
}

RC_TEST(rdm_absent, a_step_of_connecting_that_fails_ends_the_send_once_and_the_next_works)
{
	open_group(2);
	for (int step = 1; step <= 4; step++) {
		struct request *receive = start_receive(bob, SMALL, 1), *send;

		situation("step %d", step);
		device_use.failing_step = step;
		send = await(start_send(alice, SMALL, 1));
		check(!device_use.failing_step);
		expect_match(receive, send->entry.err ? start_send(alice, SMALL, 1) : send);
		expect_connections(1);
		reopen_endpoint(alice, close_endpoint(alice));
		expect_connections(0);
	}
}

RDM_TEST(rdm_leaving, fails_what_waited_for_the_peer_and_leaves_directed_receives_posted)
{
	struct request *directed, *offered, *delivered, *queued;
	union name name;

	turn_background_off();
	connect_group(2);
	directed = start_receive(alice, SMALL, 1, .peer = bob);
	offered = start_send(alice, LARGE);
	exchange(alice, bob, 0);
	pause_node(bob);
	delivered = start_send(alice, SMALL, .flags = FI_DELIVERY_COMPLETE);
	post_atomic(alice, FI_SUM, 1, .id = 1);
	queued = start_send(alice, SMALL, .flags = FI_FENCE);
	linger();
	name = close_endpoint(bob);
	expect_lost(offered);
	expect_lost(delivered);
	expect_lost(queued);
	expect_lost_entries(alice->tx, 1 << 1);
	expect_zero(bob->memory->bytes, 8);
	expect_pending(directed);

	reopen_endpoint(bob, name);
	resume_node(bob);
	exchange(alice, bob, LARGE);
	expect_match(directed, start_send(bob, SMALL, 1));
}

RDM_TEST(rdm_leaving, a_restart_that_went_unnoticed_replaces_the_connection)
{
	turn_background_off();
	for (int side = 0; side < 2; side++) {
		struct side *stays = &nodes[side], *restarts = &nodes[!side];
		struct request *directed, *send;

		connect_group(2);
		directed = start_receive(stays, SMALL, 1, .peer = restarts);
		pause_node(stays);
		reopen_endpoint(restarts, close_endpoint(restarts));
		send = start_send(restarts, SMALL, 1);
		linger();
		resume_node(stays);
		expect_match(directed, send);
		exchange(stays, restarts, SMALL);
		expect_connections(1);
	}
}

RC_TEST(rdm_bad_key, fails_its_operation_aborts_those_behind_it_and_the_next_reconnects)
{
	struct region wrong;

	connect_group(3);
	wrong = *bob->memory;
	wrong.key ^= 0x5a5a00;
	for (enum call call = WRITE; call <= READ; call += READ - WRITE) {
		struct request *offered = start_send(alice, LARGE, 1);

		exchange(alice, bob, 0);
		/* As one chain, which the device has whole before it meets the key. */
		post(alice, call + 2, SMALL, .remote_region = &wrong, .flags = FI_MORE, .id = 1);
		post(alice, READMSG, SMALL, .id = 2);
		expect_entry(alice->tx, 1, FI_EACCES);
		expect_entry(alice->tx, 2, FI_ECONNABORTED);
		expect_failure(offered, FI_ECONNRESET);
		exchange(alice, carol, SMALL);
		exchange(alice, bob, LARGE);
		expect_failure(start_receive(bob, 0, 1, .flags = FI_PEEK), FI_ENOMSG);
	}
}

RDM_TEST(rdm_bad_key, what_is_posted_right_after_its_error_succeeds_though_the_link_is_slow_to_end)
{
	struct request *receive;
	struct region wrong;

	connect_group(2);
	wrong = *bob->memory;
	wrong.key ^= 0x5a5a00;
	device_use.withholds_events = true;
	post(alice, READ, SMALL, .remote_region = &wrong, .id = 1);
	check(next_entry(alice->tx).err);
	receive = start_receive(alice, SMALL, .peer = bob);
	post(alice, WRITE, SMALL, .id = 2);
	expect_entry(alice->tx, 2, 0);
	exchange(alice, bob, SMALL);
	expect_match(receive, start_send(bob, SMALL));
}

RDM_TEST(rdm_leaving, a_send_to_its_successor_is_not_lost_with_a_link_that_is_slow_to_end)
{
	connect_group(2);
	device_use.withholds_events = true;
	reopen_endpoint(bob, close_endpoint(bob));
	linger();
	exchange(alice, bob, SMALL);
}

/* A process to kill. It is `bob` to its parent, which is `bob` to it. */

enum { VICTIMS = 4, ROUNDS = 6 };
enum { WHOLE_TAG = 1, OFFERED_TAG, CLAIMED_TAG, STREAM_TAG };

static struct board {
	union name parent, child;
	struct region memory;
	atomic_int turn, started, ready;
} * board;

static pid_t victims[VICTIMS];

/* They have to be forked before libfabric is used. Each after the first has its address. */
static void fork_victims(void (*body)(int number), int count)
{
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(board != MAP_FAILED);
	for (int i = 0; i < count; i++)
		victims[i] = start_child(body, i + 1);
}

static void become_victim(int number)
{
	while (board->turn != number)
		sleep_ms(5);
	open_strangers(1);
	if (number > 1) {
		close_endpoint(alice);
		reopen_endpoint(alice, board->child);
	}
	insert_name(alice, bob, board->parent);
	board->child = name_of(&alice->ep->fid);
	board->memory = *alice->memory;
	board->started = number;
}

static void wake_victim(int number)
{
	board->parent = name_of(&alice->ep->fid);
	board->turn = number;
	UNTIL(board->started == number)
		;
	if (number == 1)
		alice->peer = insert_name(alice, bob, board->child);
}

static void kill_victim(int number)
{
	int status;

	must(kill(victims[number - 1], SIGKILL));
	status = reap(victims[number - 1]);
	check(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

/* Its CQ data says which bytes it has, for a receiver in another process. */
static struct request *send_to_parent(size_t size, uint64_t tag)
{
	struct request *send =
		make_send(alice, (struct request){ size, tag, .peer = bob, .form = WITH_DATA });

	send->data = send->seed;
	return start(send);
}

static void expect_from_victim(struct request *receive)
{
	uint64_t seed = await(receive)->entry.data;

	expect_received(receive, &(struct request){ receive->size, receive->tag, .form = WITH_DATA,
						    .data = seed, .seed = seed });
}

static void send_and_fall_silent(int number)
{
	become_victim(number);
	send_to_parent(LARGE, OFFERED_TAG);
	send_to_parent(LARGE, CLAIMED_TAG);
	expect_sent(send_to_parent(PUSHED, WHOLE_TAG));
	board->ready = number;
	pause();
}

static void meet_silent_victim(int number)
{
	wake_victim(number);
	UNTIL(board->ready == number)
		collect();
	peek_until_found(alice, (struct request){ 0, WHOLE_TAG });
}

RDM_TEST(rdm_killed, every_operation_that_needed_the_peer_fails_once_and_no_other)
{
	struct request *lost[5], *claimed, *undirected;

	turn_background_off();
	fork_victims(send_and_fall_silent, 1);
	open_strangers(1);
	meet_silent_victim(1);
	claimed = await(start_receive(alice, 0, CLAIMED_TAG, .flags = FI_PEEK | FI_CLAIM));
	undirected = start_receive(alice, SMALL, 99);
	lost[0] = start_receive(alice, SMALL, 99, .peer = bob);
	lost[1] = start_receive(alice, SMALL, .peer = bob, .untagged = true);
	lost[2] = start_send(alice, LARGE, .peer = bob);
	lost[3] = start_send(alice, SMALL, .peer = bob, .flags = FI_DELIVERY_COMPLETE);
	post_atomic(alice, FI_SUM, .region = &board->memory, .id = 1);
	post(alice, READ, SMALL, .remote_region = &board->memory, .id = 2);
	lost[4] = start_send(alice, SMALL, .peer = bob);
	expect_pending(lost[2]);
	kill_victim(1);
	FOR_EACH(request, lost)
		expect_lost(*request);
	expect_lost_entries(alice->tx, 1 << 1 | 1 << 2);
	expect_lost(claim(claimed, LARGE, 0));
	expect_from_victim(start_receive(alice, PUSHED, WHOLE_TAG, .peer = bob));
	expect_failure(start_receive(alice, 0, OFFERED_TAG, .flags = FI_PEEK), FI_ENOMSG);
	expect_failure(start_send(alice, SMALL, .peer = bob), FI_ECONNREFUSED);
	expect_pending(undirected);
	expect_connections(0);
}

static void stream(int number)
{
	become_victim(number);
	for (int i = 0; i < ROUNDS; i++) {
		start_receive(alice, LARGE, STREAM_TAG);
		send_to_parent(i % 2 ? LARGE : PUSHED, STREAM_TAG + i % 2);
	}
	UNTIL(false)
		collect();
}

/* Returns once the victim is dead, and all that was posted for it has ended. */
static void transfer_until_killed(int number)
{
	struct request *sends[ROUNDS], *receives[ROUNDS], *unmatched;
	unsigned int ended = 0;

	post(alice, READ, SMALL, .remote_region = &board->memory, .id = 1);
	expect_entry(alice->tx, 1, 0);
	for (int i = 0; i < ROUNDS; i++) {
		receives[i] = start_receive(alice, i % 2 ? LARGE : PUSHED, STREAM_TAG + i % 2,
					    .peer = bob);
		sends[i] = start_send(alice, LARGE, STREAM_TAG, .peer = bob);
		post(alice, i % 2 ? READ : WRITE, LARGE, .remote_region = &board->memory, .id = i);
	}
	/* All else may end first, and on UD nobody would then ask after the victim. */
	unmatched = start_receive(alice, SMALL, STREAM_TAG + 2, .peer = bob);
	await(receives[number - 1]);
	kill_victim(number);
	for (int i = 0; i < ROUNDS; i++) {
		struct fi_cq_err_entry entry = next_entry(alice->tx);

		check(!entry.err || is_loss(entry.err) || entry.err == FI_EACCES);
		ended |= 1U << (uintptr_t)entry.op_context;
		if (await(sends[i])->entry.err)
			expect_lost(sends[i]);
		if (await(receives[i])->entry.err)
			expect_lost(receives[i]);
		else
			expect_from_victim(receives[i]);
	}
	check_eq(ended, (1 << ROUNDS) - 1);
	expect_lost(unmatched);
}

RDM_TEST(rdm_killed, in_mid_transfer_it_disturbs_no_other_peer_and_its_successor_is_reached)
{
	fork_victims(stream, VICTIMS);
	open_strangers(3);
	close_endpoint(bob);
	insert_node(alice, carol);
	insert_node(carol, alice);
	for (int number = 1; number <= VICTIMS; number++) {
		struct request *bystander = start_receive(alice, LARGE, 1, .peer = carol);
		struct request *offered = start_send(alice, LARGE, 1, .peer = carol);

		situation("victim %d", number);
		exchange(alice, carol, 0);
		wake_victim(number);
		transfer_until_killed(number);
		expect_connections(1);
		expect_match(bystander, start_send(carol, LARGE, 1, .peer = alice));
		expect_match(start_receive(carol, LARGE, 1), offered);
	}
}
