// SPDX-License-Identifier: BSD-2-Clause
/* What drives an endpoint: any one queue or counter, a sleep on one, or the thread of
 * FI_PROGRESS_AUTO. */
#include <poll.h>
#include <pthread.h>
#include <time.h>

#include "request.h"

RDM_TEST(rdm_progress, any_one_queue_or_counter_drives_connects_rendezvous_and_atomics)
{
	turn_background_off();
	for (int driver = 0; driver < 2 + COUNTED; driver++) {
		struct request *theirs[2], *outgoing, *incoming;

		situation("driver %d", driver);
		open_group(3, .counters = true);
		pause_node(alice);
		outgoing = start_send(alice, LARGE, .peer = carol);
		incoming = start_receive(alice, LARGE);
		post_atomic(bob, FI_SUM, 1);
		theirs[0] = start_receive(carol, LARGE);
		theirs[1] = start_send(bob, LARGE, .flags = FI_FENCE);
		UNTIL(theirs[0]->ended &&theirs[1]->ended) {
			if (driver < COUNTED)
				fi_cntr_read(alice->counters[driver]);
			else
				fi_cq_read(driver % 2 ? alice->tx : alice->rx, NULL, 0);
			collect();
		}
		expect_entry(bob->tx, 0, 0);
		resume_node(alice);
		expect_match(theirs[0], outgoing);
		expect_match(incoming, theirs[1]);
	}
}

RDM_TEST(rdm_progress, an_accepted_inject_needs_no_further_call)
{
	static const size_t sizes[] = { 0, INLINE_SIZE, EAGER_SIZE };

	turn_background_off();
	FOR_EACH(size, sizes) {
		struct request *send;

		open_group(2, .tx_op_flags = FI_DELIVERY_COMPLETE);
		send = start_send(alice, *size, .form = INJECTED);
		pause_node(alice);
		expect_received(start_receive(bob, *size), send);
		post(alice, INJECT_WRITEDATA, *size, .data = UINT64_MAX);
		check_eq(expect_entry(bob->rx, 0, 0).len, *size);
	}
}

RDM_TEST(rdm_progress, when_automatic_it_needs_no_call_on_either_side)
{
	struct request *send, *receive;

	turn_background_off();
	for (int sleeper = 0; sleeper < 2; sleeper++) {
		open_group(2, .progress = FI_PROGRESS_AUTO);
		pause_node(&nodes[sleeper]);
		receive = start_receive(bob, LARGE);
		post_atomic(alice, FI_SUM, 1);
		send = start_send(alice, LARGE, .flags = FI_FENCE);
		await(sleeper ? send : receive);
		resume_node(&nodes[sleeper]);
		expect_match(receive, send);
		expect_entry(alice->tx, 0, 0);
	}
}

enum manner { ON_QUEUE, ON_COUNTER, ON_DESCRIPTOR };

struct sleeper {
	struct side *side;
	enum manner manner;
	pthread_t thread;
	int64_t processor_ms;
};

static void wait_on_descriptor(struct side *side, struct fid_cq *cq)
{
	struct pollfd fd = { .events = POLLIN };
	struct fid *fid = &cq->fid;
	ssize_t ret;

	must(fi_control(fid, FI_GETWAIT, &fd.fd));
	while ((ret = fi_cq_read(cq, &(struct fi_cq_tagged_entry){ 0 }, 1)) == -FI_EAGAIN)
		if (!fi_trywait(side->fabric, &fid, 1))
			check_eq(poll(&fd, 1, PATIENCE_MS), 1);
	check_eq(ret, 1);
}

static void *sleep_until_done(void *arg)
{
	struct sleeper *sleeper = arg;
	struct side *side = sleeper->side;
	struct fid_cntr *counter = side->counters[side == alice ? SENDS : RECEIVES];
	struct fid_cq *cq = side == alice ? side->tx : side->rx;
	struct timespec used;

	if (sleeper->manner == ON_COUNTER)
		must(fi_cntr_wait(counter, 1, PATIENCE_MS));
	if (sleeper->manner == ON_DESCRIPTOR)
		wait_on_descriptor(side, cq);
	else
		check_eq(fi_cq_sread(cq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, PATIENCE_MS),
			 1);
	must(fi_cntr_set(counter, 0));
	must(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used));
	sleeper->processor_ms = used.tv_sec * 1000 + used.tv_nsec / 1000000;
	return NULL;
}

/* Over a new connection. Returns the processor time of the sender, who is left waiting. */
static int64_t transfer_asleep(enum manner manner, int delay_ms)
{
	struct sleeper sleepers[] = { { alice, manner }, { bob, manner } };

	FOR_NODES(side)
		reopen_endpoint(side, close_endpoint(side));
	fill(alice->memory->bytes, LARGE, now_ms());
	must(try_post(bob, RECV, LARGE));
	must(try_post(alice, SEND, LARGE));
	FOR_EACH(sleeper, sleepers) {
		must(pthread_create(&sleeper->thread, NULL, sleep_until_done, sleeper));
		if (sleeper == sleepers)
			sleep_ms(delay_ms);
	}
	FOR_EACH(sleeper, sleepers)
		must(pthread_join(sleeper->thread, NULL));
	expect_same(bob->memory->bytes, alice->memory->bytes, LARGE);
	return sleepers->processor_ms;
}

/* An endpoint's timer ends a sleep after two seconds, so missed wake-ups show only in their sum. */
RDM_TEST(rdm_sleep, both_sides_wake_for_each_step_of_a_first_connect_and_a_rendezvous)
{
	open_group(2, .wait = FI_WAIT_FD, .counters = true);
	for (enum manner manner = ON_QUEUE; manner <= ON_DESCRIPTOR; manner++) {
		int64_t start = now_ms();

		situation("manner %d", manner);
		for (int round = 0; round < PATIENCE_MS / 2000 + 1; round++)
			transfer_asleep(manner, round);
		check(now_ms() - start < PATIENCE_MS);
	}
}

RDM_TEST(rdm_sleep, waiting_for_a_peer_takes_little_processor_time)
{
	enum { DELAY_MS = 400 };

	open_group(2, .wait = FI_WAIT_FD, .counters = true);
	transfer_asleep(ON_QUEUE, 0);
	for (enum manner manner = ON_QUEUE; manner <= ON_DESCRIPTOR; manner++)
		check_that(transfer_asleep(manner, DELAY_MS) < DELAY_MS / 2, "manner %d spins",
			   manner);
}

RDM_TEST(rdm_sleep, a_sleeper_hears_of_a_refusal_and_dials_again_after_its_back_off)
{
	struct fi_cq_err_entry entry = { 0 };

	open_group(2, .wait = FI_WAIT_FD);
	close_endpoint(bob);
	for (int attempt = 0; attempt < 6; attempt++) {
		must(try_post(alice, SEND, SMALL));
		check_eq(fi_cq_sread(alice->tx, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
		expect_error(alice->tx, 0, FI_ECONNREFUSED);
	}
}
