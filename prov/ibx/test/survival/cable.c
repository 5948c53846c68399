// SPDX-License-Identifier: BSD-2-Clause
/* A cable that is cut or loses packets, and peers that the kernel cannot reach. */
#define BETWEEN_HOSTS true

#include <arpa/inet.h>
#include <rdma/fi_ext_ibx.h>
#include <stdlib.h>

#include "../harness/mix.h"
#include "lab.h"

enum { DEFAULT_TIMEOUT_MS = 10000, INJECTS = 5 };

static void drop_everything(void)
{
	impair_cable("loss 100%");
}

/* Each packet then waits 3 s for ARP, and keeps its queue pair from being destroyed. */
static void drop_everything_and_forget_neighbours(void)
{
	drop_everything();
	in_lab("ip neigh flush dev lab0 && ip neigh flush dev lab1");
}

/* Leaves the side with a rendezvous and a receive that wait, and nothing on the wire. */
static void start_waiting(struct side *side, struct request *waiting[2])
{
	waiting[0] = start_send(side, LARGE, 2);
	waiting[1] = start_receive(side, SMALL, 3, .peer = side->other);
	exchange(side, side->other, 0);
	linger();
}

static void expect_lost_in_time(struct request *waiting[2], int64_t deadline)
{
	situation("the loss, for node %td", waiting[0]->side - nodes);
	expect_lost(waiting[0]);
	expect_lost(waiting[1]);
	check_that(now_ms() <= deadline, "%ld ms late", now_ms() - deadline);
}

static void expect_fresh_start(void)
{
	situation("the fresh start");
	exchange(alice, bob, LARGE);
	exchange(bob, alice, LARGE);
	expect_failure(start_receive(bob, 0, 2, .flags = FI_PEEK), FI_ENOMSG);
}

RDM_TEST(cut, fails_what_only_waits_within_the_default_time_and_the_address_works_again)
{
	struct request *alices[2], *bobs[2], *bystander;
	int64_t deadline;

	open_group_across(3);
	exchange(alice, carol, 0);
	bystander = start_receive(alice, SMALL, 1, .peer = carol);
	start_waiting(alice, alices);
	start_waiting(bob, bobs);
	drop_everything_and_forget_neighbours();
	deadline = now_ms() + DEFAULT_TIMEOUT_MS;
	expect_lost_in_time(alices, deadline);
	expect_lost_in_time(bobs, deadline);
	expect_match(bystander, start_send(carol, SMALL, 1, .peer = alice));
	mend_cable();
	expect_fresh_start();
}

/* The device does not survive this, and the next test's mend_cable() replaces it. */
RDM_TEST(cut, by_a_link_that_goes_down_fails_both_ends_within_the_time_that_is_set)
{
	struct request *alices[2], *bobs[2];
	int64_t deadline;

	must(setenv("FI_IBX_PEER_TIMEOUT", "8s", true));
	open_group_across(2);
	start_waiting(alice, alices);
	start_waiting(bob, bobs);
	in_lab("ip link set lab1 down");
	deadline = now_ms() + 8000;
	expect_lost_in_time(alices, deadline);
	expect_lost_in_time(bobs, deadline);
}

RDM_TEST(cut, reports_each_lost_inject_before_a_later_one_is_accepted)
{
	struct request *later;

	must(setenv("FI_IBX_PEER_TIMEOUT", "3s", true));
	open_group_across(2);
	exchange(alice, bob, SMALL);
	expect_match(start_receive(bob, SMALL), start_send(alice, SMALL, .form = INJECTED));
	linger();
	drop_everything();
	for (int i = 0; i < INJECTS; i++)
		start_send(alice, SMALL, .form = INJECTED);
	UNTIL(fi_cq_read(alice->tx, NULL, 0) == -FI_EAVAIL)
		;
	mend_cable();
	later = start_send(alice, MEDIUM, .form = INJECTED);
	for (int i = 0; i < INJECTS; i++)
		expect_entry(alice->tx, 0, FI_ETIMEDOUT);
	expect_match(start_receive(bob, MEDIUM), later);
}

/* The kernels know each other's hardware addresses, so the request goes out, and is lost. */
RDM_TEST(cut, fails_a_first_contact_within_the_default_time)
{
	int64_t began;

	open_group_across(3);
	exchange(carol, bob, 0);
	drop_everything();
	began = now_ms();
	expect_failure(start_send(alice, SMALL), FI_ETIMEDOUT);
	check_that(now_ms() - began <= DEFAULT_TIMEOUT_MS, "it took %ld ms", now_ms() - began);
	mend_cable();
	exchange(alice, bob, SMALL);
}

/* On UD, an idle peer that is in the vector costs too little to be probed. */
RC_TEST(cut, frees_the_connections_that_nothing_waits_for)
{
	struct fi_ibx_statistics statistics;
	struct fi_ibx_statistics_ops *ops;

	must(setenv("FI_IBX_PEER_TIMEOUT", "3s", true));
	open_group_across(2);
	must(fi_open_ops(&alice->ep->fid, FI_IBX_STATISTICS_OPS, 0, (void **)&ops, NULL));
	exchange(alice, bob, 0);
	collect_for(1000);
	drop_everything();
	UNTIL(!ops->read(alice->ep, &statistics, sizeof(statistics)) && statistics.connections_lost)
		collect();
	mend_cable();
}

TEST(cut, ends_an_idle_connection_at_both_ends_and_a_new_one_works)
{
	struct fi_cq_tagged_entry entry;
	int64_t began;

	connect_across((struct options){ .wait = FI_WAIT_FD });
	post(&near, RECV, SMALL, .id = 1);
	post(&far, RECV, SMALL, .id = 2);
	drop_everything_and_forget_neighbours();
	began = now_ms();
	UNTIL(fi_cq_sread(near.rx, &entry, 1, NULL, 100) == -FI_EAVAIL)
		drive(&far);
	expect_error(near.rx, 1, FI_ECANCELED);
	expect_error(far.rx, 2, FI_ECANCELED);
	check_that(now_ms() - began <= DEFAULT_TIMEOUT_MS, "it took %ld ms", now_ms() - began);
	expect_event(&near, FI_SHUTDOWN, &near.ep->fid);
	expect_event(&far, FI_SHUTDOWN, &far.ep->fid);
	mend_cable();
	join(&near, &far);
	expect_traffic(&near);
}

TEST_EACH_TYPE(loss, of_one_packet_in_twenty_with_delay_changes_no_byte)
{
	uint64_t seed = 1;

	connect_across(random_options(&seed));
	expect_traffic(&near);
	impair_cable("loss 5% delay 2ms");
	check(!run_mix(&seed, false));
	in_lab("tc -s qdisc show dev lab0 | grep -q 'dropped [1-9]'");
	mend_cable();
}

RDM_TEST(loss, spares_messages_of_every_protocol)
{
	struct request *sends[6 * COUNT(protocol_sizes)];

	open_group_across(2);
	exchange(alice, bob, 0);
	impair_cable("loss 5% delay 2ms");
	FOR_EACH(send, sends)
		*send = start_send(alice, protocol_sizes[(send - sends) % COUNT(protocol_sizes)]);
	FOR_EACH(send, sends)
		expect_match(start_receive(bob, (*send)->size), *send);
	in_lab("tc -s qdisc show dev lab0 | grep -q 'dropped [1-9]'");
	mend_cable();
}

static void pass_large_both_ways(const char *how)
{
	enum { COUNT_EACH = 6 };
	struct request *sends[2 * COUNT_EACH], *receives[COUNT(sends)];

	open_group_across(2);
	exchange(alice, bob, 0);
	impair_cable(how);
	for (size_t i = 0; i < COUNT(sends); i++) {
		receives[i] = start_receive(&nodes[!(i % 2)], LARGE, i);
		sends[i] = start_send(&nodes[i % 2], LARGE, i);
	}
	for (size_t i = 0; i < COUNT(sends); i++)
		expect_match(receives[i], sends[i]);
	mend_cable();
}

RDM_TEST(loss, or_reordering_spares_large_messages_that_cross)
{
	pass_large_both_ways("loss 1%");
	pass_large_both_ways("delay 2ms reorder 10%");
}

static void read_both_ways(const char *how)
{
	enum { SIZE = MEMORY_SIZE / 2 - 8 };
	struct side *sides[] = { &near, &far };

	connect_across((struct options){ 0 });
	expect_traffic(&near);
	impair_cable(how);
	for (int round = 1; round <= 6; round++) {
		FOR_EACH(side, sides)
			fill((*side)->memory->bytes, SIZE, round);
		FOR_EACH(side, sides) {
			post(*side, INJECT_WRITE, 8, 0, SIZE);
			post(*side, READ, SIZE, MEMORY_SIZE / 2, 0, .id = 1);
			post(*side, INJECT_WRITE, 8, 0, SIZE);
		}
		FOR_EACH(side, sides) {
			expect_done((*side)->tx, 1);
			expect_filled((*side)->memory->bytes + MEMORY_SIZE / 2, SIZE, round);
		}
	}
	mend_cable();
}

TEST_EACH_TYPE(loss, or_reordering_spares_long_reads_that_cross)
{
	read_both_ways("loss 1%");
	read_both_ways("delay 2ms reorder 10%");
}

/* It meets more losses than the device has tries. */
RDM_TEST(loss, spares_a_long_write)
{
	enum { SIZE = 1 << 20 };

	/* Each try then takes a quarter of a second. */
	must(setenv("FI_IBX_PEER_TIMEOUT", "3s", true));
	connect_across((struct options){ .memory_size = SIZE });
	expect_traffic(&near);
	impair_cable("loss 5%");
	fill(near.memory->bytes, SIZE, 1);
	post(&near, WRITEMSG, SIZE, .flags = FI_DELIVERY_COMPLETE, .id = 1);
	expect_done(near.tx, 1);
	expect_filled(far.memory->bytes, SIZE, 1);
	mend_cable();
}

TEST_EACH_TYPE(outage, of_half_the_peer_timeout_breaks_no_connection)
{
	int64_t began, lag;

	connect_across((struct options){ 0 });
	expect_traffic(&near);
	began = now_ms();
	impair_cable("loss 100%");
	/* To end the outage takes as long again, which on a busy host is over a second. */
	lag = now_ms() - began;
	post(&near, WRITE, SMALL, .id = 1);
	for (int64_t end = now_ms() + 5000 - lag; now_ms() < end; sleep_ms(10))
		drive_both(&near);
	impair_cable("loss 0%");
	mend_cable();
	expect_done(near.tx, 1);
	expect_traffic(&near);
}

static union name unused_address(union name name)
{
	check_eq(inet_pton(AF_INET, "192.0.2.77", &name.in.sin_addr), 1);
	return name;
}

RDM_TEST(unused_address, fails_its_send_later_and_other_peers_go_on_meanwhile)
{
	struct request *send;

	open_group_across(2);
	insert_name(alice, carol, unused_address(name_of(&bob->ep->fid)));
	send = start_send(alice, SMALL, .peer = carol);
	exchange(alice, bob, LARGE);
	check(!send->ended);
	expect_failure(send, FI_EHOSTUNREACH);
}

TEST(unused_address, fails_its_connect_later)
{
	struct fi_eq_cm_entry entry;

	mend_cable();
	open_pair((struct options){ 0 });
	dial(&near, unused_address(start_listening(&far)), NULL, 0);
	check_eq(fi_eq_read(near.eq, NULL, &entry, sizeof(entry), 0), -FI_EAGAIN);
	check_eq(next_event(&near).error, FI_EHOSTUNREACH);
}

/* Both types at once, since it takes so long. */
RDM_TEST(slow, a_peer_that_makes_no_call_for_two_minutes_is_reached)
{
	struct fi_eq_cm_entry entry;
	struct request *send;

	turn_background_off();
	open_group_across(2);
	pause_node(bob);
	send = start_send(alice, LARGE);
	endpoint_type = FI_EP_MSG;
	open_pair((struct options){ 0 });
	dial(&near, start_listening(&far), NULL, 0);
	post(&near, RECV, SMALL, .id = 1);
	for (int64_t end = now_ms() + 120000; now_ms() < end; collect())
		check_eq(fi_eq_sread(near.eq, NULL, &entry, sizeof(entry), 50, 0), -FI_EAGAIN);
	check(!send->ended);
	resume_node(bob);
	expect_match(start_receive(bob, LARGE), send);
	take_request(&far);
	must(fi_accept(far.ep, NULL, 0));
	expect_event(&near, FI_CONNECTED, &near.ep->fid);
	expect_event(&far, FI_CONNECTED, &far.ep->fid);
	post(&far, INJECT, SMALL);
	expect_done(near.rx, 1);
}
