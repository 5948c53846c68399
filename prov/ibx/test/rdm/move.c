// SPDX-License-Identifier: BSD-2-Clause
/* Moving a peer to another link in mid-stream, and RMA on a link that has no RDMA. */
#define ABOUT_THE_DEVICE true

#include <stdlib.h>
#include <string.h>

#include "../survival/log.h"
#include "device.h"
#include "request.h"

static void connect_without_rdma(uint64_t caps)
{
	connect_group(2, GROUP_CAPS | caps);
	move_and_settle(alice, bob, true);
}

RDM_TEST(rdm_move, keeps_the_order_of_every_protocol_both_ways_and_frees_the_old_link)
{
	enum { MESSAGES = 48 };
	struct request *sends[2][MESSAGES];

	connect_group(2);
	for (int round = 0; round < 4; round++) {
		int made = device_use.queue_pairs_made;

		situation("round %d", round);
		for (int i = 0; i < 2 * MESSAGES; i++) {
			if (i == MESSAGES / 2)
				must(try_move(&nodes[round % 2], nodes[round % 2].peer,
					      round == 1));
			sends[i % 2][i / 2] = start_send(&nodes[i % 2], protocol_sizes[i / 2 % 4]);
			collect();
		}
		/* The offers from before the move are still waiting for their match. */
		UNTIL(device_use.queue_pairs_made == made + 2)
			collect();
		expect_connections(1);
		for (int i = 0; i < 2 * MESSAGES; i++)
			expect_match(start_receive(&nodes[!(i % 2)], LARGE), sends[i % 2][i / 2]);
	}
	FOR_NODES(side)
		check_eq(statistics_of(side->ep).connections_lost, 0);
}

RDM_TEST(rdm_move, sends_nothing_on_the_new_link_until_the_peer_has_taken_all_from_the_old)
{
	turn_background_off();
	connect_group(2);
	must(try_move(alice, alice->peer, false));
	/* `bob` accepts, and then does nothing more. */
	UNTIL(device_use.queue_pairs == 4)
		collect();
	pause_node(bob);
	UNTIL(statistics_of(alice->ep).connections_made == 2)
		collect();
	fill(alice->memory->bytes, SMALL, 1);
	post(alice, WRITE, SMALL, .id = 1);
	linger();
	check(!peek(bob->memory->bytes));
	resume_node(bob);
	expect_entry(alice->tx, 1, 0);
	settle(alice);
	expect_filled(bob->memory->bytes, SMALL, 1);
}

RDM_TEST(rdm_move, a_close_at_any_step_loses_no_inject)
{
	for (int steps = 0; steps < (int)scaled(40, 12); steps += 1 + steps / 8) {
		struct request injects[2] = { { SMALL, 1 }, { SMALL, 2 } };

		situation("after %d steps", steps);
		connect_group(2);
		must(try_move(&nodes[steps % 2], nodes[steps % 2].peer, false));
		FOR_EACH(inject, injects) {
			start_send(alice, SMALL, inject->tag, .form = INJECTED);
			for (int i = 0; i < steps && inject == injects; i++)
				collect();
		}
		close_endpoint(alice);
		FOR_EACH(inject, injects)
			check_eq(await(start_receive(bob, SMALL, inject->tag))->entry.err, 0);
	}
}

enum { FLOOD = 400, LAST = 1 };

/* Beyond the limit on unexpected messages, the injects become offers and stay with their sender. */
static void flood(struct side *sender)
{
	struct request *receive = start_receive(sender->other, SMALL, LAST, .peer = sender);

	for (int i = 0; i < FLOOD; i++)
		start_send(sender, MEDIUM, .form = INJECTED);
	expect_match(receive, start_send(sender, SMALL, LAST));
}

static void begin_move_with_injects_on_offer(int steps, bool both_ways)
{
	situation("after %d steps", steps);
	must(setenv("FI_IBX_UNEXPECTED_LIMIT", "64k", true));
	connect_group(2);
	flood(alice);
	if (both_ways)
		flood(bob);
	must(try_move(alice, alice->peer, false));
	UNTIL(!steps || device_use.queue_pairs == 4)
		collect();
	for (int i = 1; i < steps; i++)
		fi_cq_read(nodes[i % 2].tx, NULL, 0);
}

static void *close_alice(void *closed)
{
	int ret = try_close(alice, &alice->ep->fid);

	*(atomic_bool *)closed = true;
	return (void *)(intptr_t)ret;
}

static int join_closer(pthread_t thread)
{
	void *ret;

	must(pthread_join(thread, &ret));
	alice->ep = NULL;
	forget_requests(alice);
	return (int)(intptr_t)ret;
}

RDM_TEST(rdm_move, a_close_at_any_step_delivers_the_injects_that_are_on_offer)
{
	turn_background_off();
	for (int steps = 0; steps < (int)scaled(8, 3); steps++) {
		atomic_bool closed = false;
		pthread_t thread;

		begin_move_with_injects_on_offer(steps, false);
		must(pthread_create(&thread, NULL, close_alice, &closed));
		UNTIL(closed)
			collect_from(bob);
		must(join_closer(thread));
		for (int i = 0; i < FLOOD; i++)
			check_eq(await(start_receive(bob, MEDIUM))->entry.err, 0);
	}
}

RDM_TEST(rdm_move, two_ends_that_close_at_any_step_do_not_wait_for_each_other)
{
	turn_background_off();
	for (int steps = 0; steps < (int)scaled(8, 3); steps++) {
		atomic_bool closed = false;
		pthread_t thread;
		int results[2];

		begin_move_with_injects_on_offer(steps, true);
		must(pthread_create(&thread, NULL, close_alice, &closed));
		results[0] = try_close(bob, &bob->ep->fid);
		results[1] = join_closer(thread);
		/* Neither has taken the other's injects, which the later one may report. */
		FOR_EACH(result, results)
			check(!*result || *result == -FI_ECONNRESET);
		bob->ep = NULL;
		forget_requests(bob);
	}
}

static void invent_an_alias(uint8_t *hello)
{
	static uint8_t count;

	hello[49] = ++count;
}

RDM_TEST(rdm_move, a_peer_cannot_pile_up_sessions_by_asking_under_new_aliases)
{
	capture_log("warn");
	connect_group(2);
	device_use.alter_request = invent_an_alias;
	for (int i = 0; i < 65; i++) {
		UNTIL(!try_move(alice, alice->peer, false))
			collect();
		expect_connections(1);
	}
	check(strstr(take_log(), "more than 64 of our addresses"));
	exchange(alice, bob, SMALL);
}

RDM_TEST(rdm_access, every_call_moves_its_bytes_and_needs_the_target)
{
	static const size_t sizes[] = { 0, 1, INLINE_SIZE, EAGER_SIZE, 3 * EAGER_SIZE + 5 };

	turn_background_off();
	connect_without_rdma(0);
	FOR_CALLS(call, WRITE, READMSG)
		FOR_EACH(size, sizes) {
			struct side *from = call < READ ? alice : bob, *to = from->other;
			struct operation operation = { call, *size, .data = 7, .id = 1 };

			if (!can_post(alice, &operation))
				continue;
			situation("%s of %zu bytes", call_name(call), *size);
			fill(from->memory->bytes, *size, call);
			memset(to->memory->bytes, 0, *size + 1);
			pause_node(bob);
			must(post_operation(alice, operation));
			collect();
			check(!peek(to->memory->bytes));
			resume_node(bob);
			if (carries_data(&operation))
				check_eq(expect_entry(bob->rx, 0, 0).len, *size);
			if (!is_inject(call))
				expect_entry(alice->tx, 1, 0);
			settle(alice);
			expect_filled(to->memory->bytes, *size, call);
			check(!to->memory->bytes[*size]);
		}
}

RDM_TEST(rdm_access, a_refused_write_fails_alone_and_its_target_hears_nothing_of_it)
{
	for (int counts = 0; counts < 2; counts++) {
		struct region *read_only;

		connect_without_rdma(counts ? FI_RMA_EVENT : 0);
		read_only = add_region(bob, SMALL, FI_REMOTE_READ);
		fill(alice->memory->bytes, SMALL, 1);
		post(alice, WRITEDATA, SMALL, .remote_region = read_only, .data = 1, .id = 1);
		post(alice, WRITEDATA, SMALL, 0, MEMORY_SIZE - 1, .data = 2, .id = 2);
		post(alice, READ, SMALL + 1, WINDOW, .remote_region = read_only, .id = 3);
		post(alice, WRITEDATA, SMALL, .data = 4, .id = 4);
		for (uintptr_t id = 1; id <= 4; id++)
			expect_entry(alice->tx, id, id < 4 ? FI_EACCES : 0);
		check_eq(expect_entry(bob->rx, 0, 0).data, 4);
		expect_zero(read_only->bytes, SMALL);
		expect_zero(bob->memory->bytes + MEMORY_SIZE - 1, 1);
		expect_filled(bob->memory->bytes, SMALL, 1);
	}
}
