// SPDX-License-Identifier: BSD-2-Clause
/* Links that doze: they wake where they left off, and their peers are still watched. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

/* A link dozes after two sweeps, of which this timeout has twenty. */
enum { TIMEOUT_MS = 1000, DOZE_MS = 300 };

static void use_hasty(void)
{
	use_both();
	set("FI_IBX_PEER_TIMEOUT", "1s");
}

TEST_ON(hasty, ud_idle, a_link_wakes_from_either_end_and_is_not_made_again)
{
	connect_group(2);
	FOR_EACH(size, protocol_sizes) {
		bool alice_first = (size - protocol_sizes) % 2;

		collect_for(DOZE_MS);
		exchange(alice_first ? alice : bob, alice_first ? bob : alice, *size);
	}
	check_eq(statistics_of(alice->ep).connections_made, 1);
}

TEST_ON(hasty, ud_idle, an_unexpected_message_keeps_its_source)
{
	struct request *small, *large;

	connect_group(3);
	small = start_send(carol, SMALL, .peer = alice);
	large = start_send(bob, LARGE);
	collect_for(DOZE_MS);
	expect_match(start_receive(alice, LARGE, .peer = bob), large);
	expect_match(start_receive(alice, SMALL, .peer = carol), small);
}

TEST_ON(hasty, ud_idle, a_close_is_heard_and_a_successor_is_reached)
{
	connect_group(2);
	collect_for(DOZE_MS);
	reopen_endpoint(bob, close_endpoint(bob));
	UNTIL(!statistics_of(alice->ep).ud.connections)
		collect();
	exchange(alice, bob, SMALL);
}

static int names[2];

/* It sends a message, and then only its background thread runs. */
static void greet_and_compute(int unused)
{
	union name name;

	open_strangers(1);
	check_eq(read(names[0], &name, sizeof(name)), sizeof(name));
	insert_name(alice, bob, name);
	expect_sent(start_send(alice, 0, .peer = bob));
	name = name_of(&alice->ep->fid);
	check_eq(write(names[0], &name, sizeof(name)), sizeof(name));
	sleep_ms(2 * PATIENCE_MS);
}

/* Their link dozes. If `alice` is to know the child, she does as `bob`. */
static pid_t meet_child(bool is_known)
{
	union name name;
	pid_t child;

	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, names));
	child = start_child(greet_and_compute, 0);
	open_strangers(1);
	name = name_of(&alice->ep->fid);
	check_eq(write(names[1], &name, sizeof(name)), sizeof(name));
	await(start_receive(alice, 0));
	UNTIL(recv(names[1], &name, sizeof(name), MSG_DONTWAIT) == sizeof(name))
		collect();
	if (is_known)
		insert_name(alice, bob, name);
	collect_for(DOZE_MS);
	check_eq(statistics_of(alice->ep).ud.connections, 1);
	return child;
}

static void end_child(pid_t child)
{
	must(kill(child, SIGKILL));
	reap(child);
}

TEST_ON(hasty, ud_idle, a_dead_peer_fails_the_receive_that_waits_for_it)
{
	pid_t child = meet_child(true);
	struct request *receive = start_receive(alice, SMALL, .peer = bob);

	end_child(child);
	expect_lost(receive);
}

TEST_ON(hasty, ud_idle, a_dead_stranger_is_forgotten_though_nothing_waits_for_it)
{
	end_child(meet_child(false));
	UNTIL(!statistics_of(alice->ep).ud.connections)
		collect();
	check_eq(statistics_of(alice->ep).connections_lost, 1);
}

TEST_ON(hasty, ud_idle, a_stopped_peer_is_not_given_up)
{
	pid_t child = meet_child(true);
	struct request *send;

	must(kill(child, SIGSTOP));
	check_eq(waitpid(child, NULL, WUNTRACED), child);
	send = start_send(alice, SMALL, .peer = bob);
	collect_for(3 * TIMEOUT_MS);
	expect_pending(send);
	must(kill(child, SIGCONT));
	expect_sent(send);
	check_eq(statistics_of(alice->ep).connections_lost, 0);
	end_child(child);
}
