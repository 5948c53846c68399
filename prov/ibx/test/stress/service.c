// SPDX-License-Identifier: BSD-2-Clause
/* A server's life: clients come, call, go and die, and it neither grows nor disturbs the others. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../rdm/group.h"
#include "process.h"
#include "rpc.h"

enum { LITTLE = 4096, RENDEZVOUS = 100000, MUCH = 1 << 20 };

static struct {
	/* The number of the last child that is ready to be killed. */
	atomic_int ready;
	atomic_bool finished;
	atomic_int bystander_calls;
} * board;

static void begin(void)
{
	board = share_memory(sizeof(*board));
	start_server();
}

/* A procedure that moves data. */
static enum procedure draw_transfer(uint64_t *seed)
{
	return PULL + draw(seed, endpoint_type == FI_EP_RDM ? 3 : 2);
}

static __attribute__((noreturn)) void call_until_killed(struct side *client, int number,
							size_t size)
{
	uint64_t seed = number;

	board->ready = number;
	UNTIL(false)
		call_server(client, draw_transfer(&seed), size, 0);
	abort();
}

static void kill_when_ready(pid_t child, int number, int longest_us)
{
	uint64_t seed = number;

	UNTIL(board->ready == number)
		;
	usleep(draw(&seed, longest_us));
	kill_child(child);
}

/* Starting a process costs more than all else, so each holds several clients. */
enum { CLIENTS_EACH = 10 };

static void visit(int number)
{
	static struct side clients[CLIENTS_EACH];
	uint64_t seed = number;

	prefer_small_endpoints();
	FOR_EACH(client, clients) {
		open_client(client, client == clients ? NULL : clients, LITTLE);
		call_server(client, draw_transfer(&seed), LITTLE, 0);
	}
	if (number % 2)
		call_until_killed(clients, number, LITTLE);
	for (int i = CLIENTS_EACH; i--;) {
		if (endpoint_type == FI_EP_RDM)
			call_server(&clients[i], LEAVE, 0, 0);
		close_side(&clients[i]);
	}
}

static void receive_visits(int first, int count)
{
	for (int number = first; number < first + count; number++) {
		pid_t child = start_child(visit, number);

		situation("process %d", number);
		if (number % 2)
			kill_when_ready(child, number, 300);
		else
			must(reap(child));
		expect_clients(0);
	}
}

TEST_EACH_TYPE(service, stays_flat_while_5000_clients_come_and_go_and_half_are_killed)
{
	int processes = scaled(5000, 100) / CLIENTS_EACH, warm_up = scaled(20, 2);

	begin();
	receive_visits(1, warm_up);
	measure_server();
	receive_visits(1 + warm_up, processes);
	expect_flat_server();
	check(service->calls >= processes * CLIENTS_EACH);
	stop_server();
}

static void stand_by(int unused)
{
	uint64_t seed = 0;

	open_client(&near, NULL, RENDEZVOUS);
	for (; !board->finished; sleep_ms(1)) {
		call_server(&near, draw_transfer(&seed), RENDEZVOUS, 0);
		board->bystander_calls++;
	}
	if (endpoint_type == FI_EP_RDM)
		call_server(&near, LEAVE, 0, 0);
}

static void transfer_until_killed(int number)
{
	open_client(&near, NULL, MUCH);
	call_server(&near, PULL, MUCH, 0);
	call_until_killed(&near, number, MUCH);
}

TEST_EACH_TYPE(service, ends_each_operation_once_when_a_client_is_killed_and_no_other_notices)
{
	int victims = scaled(100, 12);
	pid_t bystander;

	begin();
	bystander = start_child(stand_by, 0);
	for (int number = 1; number <= victims; number++) {
		int calls = board->bystander_calls;

		situation("victim %d", number);
		kill_when_ready(start_child(transfer_until_killed, number), number,
				scaled(3000, 200000));
		UNTIL(board->bystander_calls > calls + 1)
			;
		expect_clients(1);
	}
	board->finished = true;
	must(reap(bystander));
	stop_server();
	check_that(service->failed, "no client was killed during a transfer");
	fprintf(stderr, "%d clients killed: %d operations succeeded, and %d failed\n", victims,
		service->succeeded, service->failed);
}

enum { ROUNDS = 30 };

static void call_everything(int number)
{
	uint64_t seed = number;

	open_client(&near, NULL, RENDEZVOUS);
	for (int round = 0; round < ROUNDS; round++) {
		call_server(&near, draw_transfer(&seed), round % 2 ? LITTLE : RENDEZVOUS, 0);
		call_server(&near, round % 3 ? GREET : LEAVE, 0, 0);
	}
	call_server(&near, IGNORE, 0, 0);
	call_server(&near, LEAVE, 0, 0);
	/*
	 * The endpoint is open and has the server's address, so only the server's removal does it.
	 */
	board->ready++;
	UNTIL(board->finished)
		drive(&near);
}

RDM_TEST(service, learns_its_clients_frees_their_connections_and_sleeps_when_idle)
{
	pid_t clients[3];
	int wake_ups;

	begin();
	FOR_EACH(client, clients)
		*client = start_child(call_everything, client - clients);
	UNTIL(board->ready == COUNT(clients))
		;
	expect_clients(0);
	wake_ups = service->wake_ups;
	sleep_ms(300);
	check(service->wake_ups - wake_ups < 10);
	board->finished = true;
	FOR_EACH(client, clients)
		must(reap(*client));
	stop_server();
	check_eq(service->calls, COUNT(clients) * (2 * ROUNDS + 2));
	check_eq(service->cancelled, COUNT(clients) * (ROUNDS / 3 + 1));
	check(service->strangers > (int)COUNT(clients) && service->buffers_used_up);
	check_eq(service->failed, 0);
}

static void call_with_dead_keys(int unused)
{
	open_client(&near, NULL, LITTLE);
	for (unsigned int stale = 0; stale < 1 << PIECES; stale++) {
		situation("dead keys %#x", stale);
		call_server(&near, PULL, LITTLE, stale);
		call_server(&near, PUSH, LITTLE, stale);
	}
	call_server(&near, LEAVE, 0, 0);
}

RDM_TEST(service, is_refused_a_dead_key_and_repeats_what_was_flushed_with_it)
{
	pid_t bystander;

	begin();
	bystander = start_child(stand_by, 0);
	must(reap(start_child(call_with_dead_keys, 0)));
	board->finished = true;
	must(reap(bystander));
	stop_server();
	check_eq(service->refused, PIECES << PIECES);
	check(service->repeated);
	check_eq(service->failed, service->refused + service->repeated);
}
