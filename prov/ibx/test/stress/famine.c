// SPDX-License-Identifier: BSD-2-Clause
/* A receiver that can get no memory for a while loses nothing, and keeps the order. */
#include "../rdm/request.h"
#include "shortage.h"

enum { ATOMIC_ID = 1, WRITE_ID, MARK = 77 };

/* Only `bob` goes hungry. */
static void starve_for_a_while(void)
{
	for (int turn = 0; turn < QUIET_MS; turn++, sleep_ms(1)) {
		deny_memory(true);
		collect_from(bob);
		deny_memory(false);
		collect_from(alice);
	}
}

/* The messages start with that of protocol_sizes[first]. */
static void send_through_famine(size_t first, bool expected)
{
	struct request *sends[COUNT(protocol_sizes)], *receives[COUNT(protocol_sizes)];
	uint64_t fetched = 1;

	connect_group(2);
	pause_node(bob);
	for (size_t i = 0; i < COUNT(sends); i++) {
		receives[i] = expected ? start_receive(bob, LARGE) : NULL;
		sends[i] = start_send(alice, protocol_sizes[(first + i) % COUNT(sends)]);
	}
	post(alice, WRITEDATA, SMALL, 0, SMALL, .data = MARK, .id = WRITE_ID);
	post_atomic(alice, FI_SUM, 1, &fetched, .id = ATOMIC_ID);
	starve_for_a_while();
	check_eq(bob->memory->bytes[0], 0);
	resume_node(bob);
	check_eq(expect_entry(bob->rx, 0, 0).data, MARK);
	for (size_t i = 0; i < COUNT(sends); i++)
		expect_match(expected ? receives[i] : start_receive(bob, LARGE), sends[i]);
	expect_entry(alice->tx, WRITE_ID, 0);
	expect_entry(alice->tx, ATOMIC_ID, 0);
	check(!fetched && bob->memory->bytes[0] == 1);
}

RDM_TEST(famine, delays_messages_writes_with_data_and_atomics_and_loses_none)
{
	turn_background_off();
	send_through_famine(0, false);
	send_through_famine(2, true);
}

RDM_TEST(famine, refuses_a_receive_and_keeps_its_message_for_the_next)
{
	struct request *send, *receive;
	ssize_t ret;

	open_group(2);
	send = start_send(alice, LARGE, 1);
	exchange(alice, bob, 0);
	receive = make_receive(bob, (struct request){ LARGE, 1, .pieces = 2 });
	deny_memory(true);
	ret = try_request(receive);
	deny_memory(false);
	check_eq(ret, -FI_ENOMEM);
	expect_match(start(receive), send);
}
