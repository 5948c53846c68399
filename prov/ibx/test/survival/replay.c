// SPDX-License-Identifier: BSD-2-Clause
/* Reads that the device has to send again, and the requests around them. */
#define ABOUT_THE_DEVICE true

#include <stdlib.h>

#include "lab.h"

enum { MANY = 100 };

static void lose_answers(void)
{
	/* The device's tries have to outlast the mending of the cable. */
	must(setenv("FI_IBX_PEER_TIMEOUT", "30s", true));
	connect_across((struct options){ 0 });
	expect_traffic(&near);
	fill(far.memory->bytes, SMALL, 1);
	in_lab("tc qdisc replace dev lab1 root netem loss 100%%");
}

static void expect_read_and_then(enum call call, size_t read_size, size_t size)
{
	struct operation second = { call, size, SMALL, SMALL, .data = 9, .id = 2 };

	lose_answers();
	if (needs_receive(&near, &second))
		post(&far, RECV, .id = 3);
	post(&near, READ, read_size, .id = 1);
	must(post_operation(&near, second));
	mend_cable();
	expect_done(near.tx, 1);
	expect_done(near.tx, 2);
	expect_filled(near.memory->bytes, read_size, 1);
	expect_zero(near.memory->bytes + read_size, SMALL - read_size);
	if (carries_data(&second))
		check_eq(expect_done(far.rx, needs_receive(&near, &second) ? 3 : 0).data, 9);
}

TEST_EACH_TYPE(replay, of_a_read_before_an_empty_write)
{
	expect_read_and_then(WRITE, SMALL, 0);
}

TEST_EACH_TYPE(replay, of_a_read_before_an_empty_write_with_data)
{
	expect_read_and_then(WRITEDATA, SMALL, 0);
}

TEST_EACH_TYPE(replay, of_a_read_before_an_empty_read)
{
	expect_read_and_then(READ, SMALL, 0);
}

TEST_EACH_TYPE(replay, of_an_empty_read_before_a_write)
{
	expect_read_and_then(WRITE, 0, SMALL);
}

/* The fence needs the inject to be signaled, which takes a request of the provider's own. */
TEST_EACH_TYPE(replay, of_a_read_before_an_inject_and_a_fence)
{
	lose_answers();
	post(&near, READ, SMALL, .id = 1);
	post(&near, INJECT_WRITE, 8, SMALL, SMALL);
	post(&near, WRITEMSG, 8, SMALL, SMALL, .flags = FI_FENCE | FI_COMPLETION, .id = 2);
	mend_cable();
	expect_done(near.tx, 1);
	expect_done(near.tx, 2);
	expect_filled(near.memory->bytes, SMALL, 1);
}

RDM_TEST(replay, of_reads_that_their_target_counts)
{
	struct fid_cntr *counter;

	mend_cable();
	open_nodes(1, (struct options){ 0 });
	open_side(bob, (struct options){ GROUP_CAPS | FI_RMA_EVENT, far_address() });
	must(fi_cntr_open(bob->domain, &(struct fi_cntr_attr){ 0 }, &counter, NULL));
	own(bob, &counter->fid);
	create_endpoint(bob, NULL);
	bind_endpoint(bob);
	must(fi_ep_bind(bob->ep, &counter->fid, FI_REMOTE_READ));
	must(fi_enable(bob->ep));
	alice->other = bob;
	bob->other = alice;
	introduce_all();
	exchange(alice, bob, 0);
	fill(bob->memory->bytes, (size_t)MANY * 8, 1);
	impair_cable("loss 5% delay 2ms");
	for (size_t i = 0; i < MANY; i++)
		post(alice, READ, 8, i * 8, i * 8, .id = i + 1);
	for (size_t i = 0; i < MANY; i++)
		expect_done(alice->tx, i + 1);
	UNTIL(fi_cntr_read(counter) == MANY)
		drive(alice);
	expect_filled(alice->memory->bytes, (size_t)MANY * 8, 1);
	mend_cable();
}
