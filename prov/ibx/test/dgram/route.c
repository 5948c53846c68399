// SPDX-License-Identifier: BSD-2-Clause
/* From an address to a queue pair: peers that compute, are absent, restart or are removed. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "harness.h"

static atomic_int handles;

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	__typeof__(&ibv_create_ah) next = dlsym(RTLD_NEXT, "ibv_create_ah");
	struct ibv_ah *handle = next(pd, attr);

	handles += !!handle;
	return handle;
}

int ibv_destroy_ah(struct ibv_ah *handle)
{
	__typeof__(&ibv_destroy_ah) next = dlsym(RTLD_NEXT, "ibv_destroy_ah");

	handles--;
	return next(handle);
}

DGRAM_TEST(dgram_route, sends_wait_for_a_peer_that_computes_and_hold_up_no_other)
{
	enum { WAITING = 40, CANCELLED = 7 };
	fi_addr_t self;

	turn_background_off();
	open_datagrams(.tx_size = WAITING);
	for (size_t id = 1; id <= WAITING; id++)
		must(try_post(&near, SEND, id, .id = id));
	check_eq(try_post(&near, SEND, 1), -FI_EAGAIN);
	check_eq(try_post(&near, INJECT, 1), -FI_EAGAIN);
	expect_sends_to_wait(&near);

	self = insert_address(&near, name_of(&near.ep->fid));
	must(try_post(&near, RECV, 8, WINDOW, .id = 99));
	UNTIL(!fi_inject(near.ep, "self", 5, self))
		;
	UNTIL(fi_cq_read(near.rx, &(struct fi_cq_tagged_entry){ 0 }, 1) == 1)
		;
	must(fi_cancel(&near.ep->fid, (void *)CANCELLED));
	expect_error(near.tx, CANCELLED, FI_ECANCELED);

	for (size_t id = 1; id <= WAITING; id++) {
		if (id == CANCELLED)
			continue;
		expect_done(near.tx, id);
		post(&far, RECV, WAITING, .id = id);
		check_eq(expect_done(far.rx, id).len, id);
	}
	must(fi_cancel(&near.ep->fid, (void *)1));
	expect_nothing(&near);
}

DGRAM_TEST(dgram_route, sends_fail_if_the_peer_never_answers)
{
	turn_background_off();
	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	must(setenv("FI_IBX_CONNECT_TIMEOUT", "1s", true));
	open_datagrams(0);
	near.other = NULL;
	post(&near, SEND, 8, .id = 1);
	expect_error(near.tx, 1, FI_ETIMEDOUT);
	near.other = &far;
	expect_traffic(&near);
}

DGRAM_TEST(dgram_route, sends_to_an_absent_peer_fail_until_it_is_there)
{
	union name name;

	open_datagrams(.selective = true, .counters = true);
	name = stop_endpoint(&far);
	post(&near, SEND, 8, .id = 1);
	post(&near, SEND, 8, .id = 2);
	check_eq(expect_error(near.tx, 1, FI_ECONNREFUSED).flags, FI_MSG | FI_SEND);
	expect_error(near.tx, 2, FI_ECONNREFUSED);
	check_eq(result_of(&near, INJECT, 8), -FI_ECONNREFUSED);
	check_eq(fi_cntr_readerr(near.counters[SENDS]), 2);
	start_endpoint(&far, name);
	expect_traffic(&near);
	expect_nothing(&near);
}

DGRAM_TEST(dgram_route, a_peer_that_has_restarted_is_reached_once_it_is_heard)
{
	connect_datagrams(0);
	start_endpoint(&far, stop_endpoint(&far));
	expect_traffic(&far);
	expect_traffic(&near);
	UNTIL(handles == 2)
		drive(&near);
}

DGRAM_TEST(dgram_route, a_peer_that_has_restarted_is_reached_once_it_is_inserted_again)
{
	union name name;

	connect_datagrams(0);
	name = stop_endpoint(&far);
	start_endpoint(&far, name);
	must(fi_av_remove(near.av, &near.peer, 1, 0));
	check_eq(insert_address(&near, name), near.peer);
	expect_traffic(&near);
}

DGRAM_TEST(dgram_route, a_silent_peers_restart_and_end_are_noticed_in_time)
{
	ssize_t ret;

	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	connect_datagrams(0);
	start_endpoint(&far, stop_endpoint(&far));
	inject_until_heard(&near);
	expect_traffic(&near);
	stop_endpoint(&far);
	UNTIL((ret = result_of(&near, INJECT, 1))) {
		sleep_ms(5);
		drive(&near);
	}
	check_eq(ret, -FI_ECONNREFUSED);
}

DGRAM_TEST(dgram_route, stays_in_use_while_its_peer_computes)
{
	enum { COUNT = 20 };

	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	connect_datagrams(0);
	near.other = NULL;
	for (int i = 0; i < COUNT; i++) {
		must(try_post(&near, INJECT, 8));
		expect_nothing(&near);
		sleep_ms(QUIET_MS);
	}
	for (int i = 0; i < COUNT; i++) {
		post(&far, RECV, 8, .id = 2);
		expect_done(far.rx, 2);
	}
	near.other = &far;
	expect_traffic(&near);
}

DGRAM_TEST(dgram_route, a_removal_frees_the_handle_after_its_last_send)
{
	union name name;

	open_datagrams(0);
	name = name_of(&far.ep->fid);
	expect_traffic(&near);
	check_eq(handles, 1);
	post(&far, RECV, 8, .id = 2);
	post(&near, SENDMSG, 8, .flags = FI_MORE, .id = 1);
	must(fi_av_remove(near.av, &near.peer, 1, 0));
	check_eq(try_post(&near, SEND, 8), -FI_EINVAL);
	check_eq(handles, 1);
	expect_done(near.tx, 1);
	expect_done(far.rx, 2);
	check_eq(handles, 0);

	near.peer = insert_address(&near, name);
	must(try_post(&near, SEND, 8, .id = 3));
	must(fi_av_remove(near.av, &near.peer, 1, 0));
	expect_error(near.tx, 3, FI_ECANCELED);

	near.peer = insert_address(&near, name);
	expect_traffic(&near);
	must(try_post(&far, SEND, 8, .id = 4));
	close_pair();
	check_eq(handles, 0);
}
