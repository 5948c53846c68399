// SPDX-License-Identifier: BSD-2-Clause
/* Messages on shared memory, beside reads and writes on the device. */
#include <pthread.h>
#include <stdlib.h>

#include "shm.h"

static void connect_both_ways(void)
{
	turn_background_off();
	connect_group(2);
	connect_devices();
}

SHM_TEST(shm_twin, rma_behind_messages_needs_no_call_by_its_target_and_nor_does_a_send_behind_it)
{
	struct request *sends[3];

	connect_both_ways();
	alice->other = NULL;
	pause_node(bob);
	for (uintptr_t i = 0; i < COUNT(sends); i++) {
		fill(alice->memory->bytes, LARGE, i);
		post(alice, WRITE, LARGE, .remote_region = bob->memory, .id = i);
		sends[i] = start_send(alice, SMALL, .peer = bob);
		expect_entry(alice->tx, i, 0);
		expect_sent(sends[i]);
		expect_filled(bob->memory->bytes, LARGE, i);
	}
	resume_node(bob);
	FOR_EACH(send, sends)
		expect_received(start_receive(bob, SMALL), *send);
}

SHM_TEST(shm_twin, cq_data_and_messages_are_reported_in_the_order_of_their_calls)
{
	enum { STEPS = 24, PATTERN = 0x6cb1d2 };

	connect_both_ways();
	for (int is_paused = 0; is_paused < 2; is_paused++) {
		for (int i = 0; i < STEPS; i++)
			if (PATTERN >> i & 1)
				post(bob, RECV, SMALL, LARGE);
		alice->other = is_paused ? NULL : bob;
		for (int i = 0; i < STEPS; i++)
			post(alice, PATTERN >> i & 1 ? SENDDATA : WRITEDATA, SMALL,
			     .remote_region = bob->memory, .data = i);
		for (int i = 0; i < STEPS; i++) {
			struct fi_cq_err_entry entry;

			/* So `alice` has sent all that she can before `bob` takes any of it. */
			UNTIL(poll_completion(bob->rx, &entry))
				for (int turn = 0; turn < 20; turn++)
					drive(alice);
			check(!entry.err && entry.data == (uint64_t)i);
		}
		for (int i = 0; i < STEPS; i++)
			expect_entry(alice->tx, 0, 0);
	}
}

SHM_TEST(shm_twin, a_message_behind_a_write_that_is_refused_never_arrives)
{
	struct request *behind, *directed;
	struct region wrong;

	connect_both_ways();
	directed = start_receive(alice, SMALL, .peer = bob);
	wrong = *bob->memory;
	wrong.key ^= 0x5a5a00;
	post(alice, WRITEMSG, SMALL, .remote_region = &wrong, .flags = FI_MORE, .id = 1);
	behind = start_send(alice, SMALL, 1);
	check(is_error(next_entry(alice->tx).err, FI_EACCES));
	check(await(behind)->entry.err == FI_ECONNABORTED || is_loss(behind->entry.err));
	exchange(alice, bob, SMALL);
	expect_match(directed, start_send(bob, SMALL));
	expect_failure(start_receive(bob, 0, 1, .flags = FI_PEEK), FI_ENOMSG);
	linger();
	check_eq(statistics_of(alice->ep).connections_lost, 1);
}

SHM_TEST(shm_twin, a_first_message_right_after_such_a_write_is_not_lost_with_its_link)
{
	struct region wrong;

	open_group(2);
	connect_devices();
	wrong = *bob->memory;
	wrong.key ^= 0x5a5a00;
	device_use.withholds_events = true;
	post(alice, READ, SMALL, .remote_region = &wrong, .id = 1);
	check(next_entry(alice->tx).err);
	for (int64_t end = now_ms() + 300; now_ms() < end; linger())
		exchange(alice, bob, LARGE);
}

static void *close_alice(void *result)
{
	*(atomic_int *)result = try_close(alice, &alice->ep->fid);
	return NULL;
}

/* Her link on the device is through long before the injects that were only offered have gone. */
SHM_TEST(shm_twin, a_close_ends_neither_link_for_the_end_of_the_other)
{
	atomic_int result = 1;
	struct request *directed;
	pthread_t thread;
	int messages = 0;

	must(setenv("FI_IBX_UNEXPECTED_LIMIT", "64k", true));
	connect_both_ways();
	directed = start_receive(bob, SMALL, 2, .peer = alice);
	for (; messages < 200; messages++)
		start_send(alice, MEDIUM, .form = INJECTED);
	must(pthread_create(&thread, NULL, close_alice, &result));
	UNTIL(result != 1) {
		collect_from(bob);
		sleep_ms(5);
	}
	must(pthread_join(thread, NULL));
	alice->ep = NULL;
	forget_requests(alice);
	must(result);
	while (messages--)
		must(await(start_receive(bob, MEDIUM))->entry.err);
	expect_pending(directed);
}

SHM_TEST(shm_twin, removing_an_address_closes_a_link_that_is_dialled_only_afterwards)
{
	struct request *send;

	turn_background_off();
	open_group(2);
	send = start_send(alice, SMALL);
	post(alice, WRITE, SMALL, .id = 1);
	remove_node(alice, bob);
	expect_match(start_receive(bob, SMALL), send);
	expect_entry(alice->tx, 1, 0);
	expect_connections(0);
}

SHM_TEST(shm_twin, an_inject_that_is_retried_slowly_hears_that_nobody_is_there)
{
	ssize_t ret = -FI_EAGAIN;

	open_group(2);
	close_endpoint(bob);
	for (int calls = 0; calls < 3 && ret == -FI_EAGAIN; calls++) {
		collect_for(!!calls * 600);
		ret = fi_tinject(alice->ep, NULL, 0, alice->peer, 0);
	}
	check_eq(ret, -FI_ECONNREFUSED);
}

SHM_TEST(shm_twin, a_message_behind_a_write_that_finds_no_connection_never_arrives)
{
	struct request *behind;

	leave_out_ud();
	connect_group(2);
	device_use.failing_queue_pair = 1;
	pause_node(bob);
	post_atomic(alice, FI_SUM, 1, .id = 1);
	post(alice, WRITE, SMALL, .id = 2);
	behind = start_send(alice, SMALL, 1);
	resume_node(bob);
	expect_entry(alice->tx, 1, 0);
	expect_entry(alice->tx, 2, FI_ENOMEM);
	expect_failure(behind, FI_ENOMEM);
	exchange(alice, bob, SMALL);
	expect_failure(start_receive(bob, 0, 1, .flags = FI_PEEK), FI_ENOMSG);
}

SHM_TEST(shm_twin, a_message_goes_on_when_the_write_before_it_is_cancelled)
{
	struct request *behind;

	turn_background_off();
	connect_group(2);
	pause_node(bob);
	post(alice, WRITE, SMALL, .id = 1);
	behind = start_send(alice, SMALL);
	expect_pending(behind);
	must(fi_cancel(&alice->ep->fid, (void *)1));
	expect_entry(alice->tx, 1, FI_ECANCELED);
	expect_sent(behind);
}

SHM_TEST(shm_twin, a_fence_needs_no_further_call_by_a_peer_that_has_taken_everything)
{
	connect_both_ways();
	alice->other = NULL;
	for (int round = 0; round < 5; round++) {
		struct request *send = start_send(alice, SMALL, .peer = bob);

		expect_sent(send);
		linger();
		pause_node(alice);
		expect_received(start_receive(bob, SMALL), send);
		resume_node(alice);
		pause_node(bob);
		send = start_send(alice, SMALL, .peer = bob, .flags = FI_FENCE);
		/* A sweep would find the acknowledgement too, but later. */
		for (int polls = 0; polls < 100; polls++)
			collect();
		check(send->ended);
		resume_node(bob);
		expect_received(start_receive(bob, SMALL), send);
	}
}
