// SPDX-License-Identifier: BSD-2-Clause
/* The two limits on waiting for a peer, and how they are written. */
#include <stdlib.h>
#include <string.h>

#include "../rdm/device.h"
#include "../rdm/request.h"
#include "log.h"

enum { LIMIT_MS = 1000 };

static void limit_connecting(void)
{
	must(setenv("FI_IBX_CONNECT_TIMEOUT", "1s", true));
	must(setenv("FI_IBX_PEER_TIMEOUT", "3s", true));
}

RDM_TEST(connect_timeout, fails_the_sends_to_a_peer_that_never_answers_and_the_next_tries_again)
{
	int64_t began;

	turn_background_off();
	limit_connecting();
	open_group(3);
	pause_node(bob);
	began = now_ms();
	expect_failure(start_send(alice, SMALL), FI_ETIMEDOUT);
	check(now_ms() - began >= LIMIT_MS * 9 / 10);
	exchange(alice, carol, SMALL);
	resume_node(bob);
	exchange(alice, bob, SMALL);
}

RDM_TEST(connect_timeout, by_default_spares_a_peer_that_is_busy_for_several_peer_timeouts)
{
	struct request *send;

	turn_background_off();
	must(setenv("FI_IBX_PEER_TIMEOUT", "2s", true));
	open_group(2);
	pause_node(bob);
	send = start_send(alice, SMALL);
	collect_for(5000);
	check(!send->ended);
	resume_node(bob);
	expect_match(start_receive(bob, SMALL), send);
}

RDM_TEST(connect_timeout, does_not_count_the_time_in_which_the_dialler_computes)
{
	struct request *send;

	limit_connecting();
	turn_background_off();
	open_group(2);
	send = start_send(alice, SMALL);
	for (int64_t end = now_ms() + LIMIT_MS * 3 / 2; now_ms() < end; sleep_ms(1))
		drive(bob);
	expect_match(start_receive(bob, SMALL), send);
}

RC_TEST(connect_timeout, frees_an_accepted_connection_whose_dialler_never_speaks)
{
	struct request *send;

	turn_background_off();
	limit_connecting();
	open_group(2);
	pause_node(bob);
	send = start_send(alice, SMALL);
	linger();
	pause_node(alice);
	resume_node(bob);
	expect_connections(1);
	UNTIL(device_use.queue_pairs == 1)
		collect();
	resume_node(alice);
	if (!await(send)->entry.err)
		expect_received(start_receive(bob, SMALL), send);
	exchange(alice, bob, SMALL);
}

TEST(connect_timeout, wakes_a_sleeping_dialler_and_cancels_its_receives)
{
	struct fi_eq_cm_entry entry;
	int64_t began;

	limit_connecting();
	open_pair((struct options){ 0 });
	began = now_ms();
	dial(&near, start_listening(&far), NULL, 0);
	post(&near, RECV, SMALL, .id = 1);
	check_eq(fi_eq_sread(near.eq, NULL, &entry, sizeof(entry), PATIENCE_MS, 0), -FI_EAVAIL);
	check(now_ms() - began >= LIMIT_MS * 9 / 10 && now_ms() - began < PATIENCE_MS);
	check_eq(next_event(&near).error, FI_ETIMEDOUT);
	expect_error(near.rx, 1, FI_ECANCELED);
}

static const struct {
	const char *text;
	bool valid;
} times[] = {
	{ "30", true },	 { " 1500ms ", true }, { "2 MIN", true },  { "10 seconds", true },
	{ "24h", true }, { "25h", false },     { "999ms", false }, { "0", false },
	{ "-5", false }, { "1,5s", false },    { "10k", false },   { "", false },
};

static void read_time(int index)
{
	must(setenv("FI_IBX_PEER_TIMEOUT", times[index].text, true));
	capture_log("warn");
	open_side(&near, (struct options){ 0 });
	check_eq(!strstr(take_log(), "is not a time from 1s to 24h; using 10s"),
		 times[index].valid);
}

TEST(settings, a_misspelt_name_is_named_and_a_right_one_is_not)
{
	const char *log;

	must(setenv("FI_IBX_PEER_TIMEOUTS", "5", true));
	must(setenv("fi_ibx_cache_size", "0", true));
	must(setenv("FI_IBX_CONNECT_TIMEOUT", "5", true));
	capture_log("warn");
	open_side(&near, (struct options){ 0 });
	log = take_log();
	check(strstr(log, "FI_IBX_PEER_TIMEOUTS is no setting"));
	check(strstr(log, "fi_ibx_cache_size is no setting"));
	check(!strstr(log, "CONNECT_TIMEOUT"));
}

TEST(peer_timeout, takes_each_form_of_a_time_and_names_a_wrong_one)
{
	pid_t children[COUNT(times)];

	FOR_EACH(time, times)
		children[time - times] = start_child(read_time, time - times);
	FOR_EACH(time, times) {
		situation("\"%s\"", time->text);
		must(reap(children[time - times]));
	}
}
