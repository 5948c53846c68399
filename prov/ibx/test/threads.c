// SPDX-License-Identifier: BSD-2-Clause
/* The threading models, and automatic progress. Best run under ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "harness/operation.h"

enum { THREADS = 4, EACH = 250, TOTAL = THREADS * EACH, SIZE = 16 };

static void run_threads(void *(*body)(void *index), uintptr_t count)
{
	pthread_t threads[8];

	check(count <= COUNT(threads));
	for (uintptr_t i = 0; i < count; i++)
		must(pthread_create(&threads[i], NULL, body, (void *)i));
	for (uintptr_t i = 0; i < count; i++)
		must(pthread_join(threads[i], NULL));
}

static atomic_int sent[TOTAL], received[TOTAL], arrived[TOTAL], ended;

static void collect(void)
{
	struct fi_cq_tagged_entry entries[4];
	ssize_t count = fi_cq_read(near.tx, entries, COUNT(entries));

	check(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++, ended++)
		check_eq(sent[(size_t)entries[i].op_context]++, 0);
	count = fi_cq_read(far.rx, entries, COUNT(entries));
	check(count > 0 || count == -FI_EAGAIN);
	for (ssize_t i = 0; i < count; i++, ended++) {
		size_t id = (size_t)entries[i].op_context, message;

		check_eq(received[id]++, 0);
		memcpy(&message, far.memory->bytes + id * SIZE, sizeof(message));
		check(message < TOTAL && !arrived[message]++);
	}
}

static void *share_everything(void *index)
{
	for (size_t id = (size_t)index; id < TOTAL; id += THREADS) {
		memcpy(near.memory->bytes + id * SIZE, &id, sizeof(id));
		UNTIL(!try_post(&far, RECV + id % 3, SIZE, id * SIZE, .id = id))
			collect();
		UNTIL(!try_post(&near, SEND + id % 3, SIZE, id * SIZE,
				.flags = id % 5 ? 0 : FI_DELIVERY_COMPLETE, .id = id))
			collect();
		fi_cntr_read(near.counters[SENDS]);
	}
	UNTIL(ended == 2 * TOTAL)
		collect();
	return NULL;
}

TEST_EACH_TYPE(threads, share_an_endpoint_and_its_queues_when_thread_safe)
{
	static const enum fi_progress modes[] = { FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO };

	FOR_EACH(mode, modes) {
		for (size_t id = 0; id < TOTAL; id++)
			sent[id] = received[id] = arrived[id] = ended = 0;
		connect_pair((struct options){ .threading = FI_THREAD_SAFE,
					       .progress = *mode,
					       .tx_size = 48,
					       .rx_size = 48,
					       .counters = true });
		run_threads(share_everything, THREADS);
		check_eq(fi_cntr_read(near.counters[SENDS]), TOTAL);
		check_eq(fi_cntr_read(far.counters[RECEIVES]), TOTAL);
	}
}

static void use_and_close(struct side *sides)
{
	for (int round = 0; round < 2; round++) {
		join(&sides[0], &sides[1]);
		for (int i = 0; i < 20; i++)
			expect_traffic(&sides[i % 2]);
		close_early(&sides[0], &sides[0].ep->fid);
		close_early(&sides[1], &sides[1].ep->fid);
	}
	close_side(&sides[0]);
	close_side(&sides[1]);
}

static void *share_a_domain(void *index)
{
	struct side sides[2] = { 0 };

	open_side_within(&sides[0], &near);
	open_side_within(&sides[1], &far);
	use_and_close(sides);
	return NULL;
}

TEST_EACH_TYPE(threads, share_a_domain_but_no_queue_under_the_completion_model)
{
	open_pair((struct options){ .threading = FI_THREAD_COMPLETION, .counters = true });
	run_threads(share_a_domain, THREADS);
}

static void *share_nothing(void *index)
{
	struct side sides[2] = { 0 };

	FOR_EACH(side, sides)
		open_side(side, (struct options){ .threading = FI_THREAD_DOMAIN });
	use_and_close(sides);
	return NULL;
}

TEST_EACH_TYPE(threads, each_discover_open_transfer_and_close)
{
	/* libfabric's own start-up is not what is being tested. */
	struct fi_param *settings;
	int count;

	must(fi_getparams(&settings, &count));
	fi_freeparams(settings);
	run_threads(share_nothing, 8);
}

enum { POSTER, WATCHER, ENDER };

static void *end_under_load(void *role)
{
	struct fi_cq_err_entry entry;
	size_t posted[2] = { 0 }, done[2] = { 0 };
	ssize_t ret = 0;

	if ((uintptr_t)role == WATCHER) {
		expect_event(&near, FI_SHUTDOWN, &near.ep->fid);
	} else if ((uintptr_t)role == ENDER) {
		UNTIL(ended > 20)
			;
		must(fi_shutdown(far.ep, 0));
	}
	UNTIL((uintptr_t)role != POSTER ||
	      (ret == -FI_ENOTCONN && posted[0] == done[0] && posted[1] == done[1])) {
		posted[0] += !try_post(&near, WRITE, SIZE, .id = posted[0]);
		ret = try_post(&near, RECV, SIZE, SIZE, .id = posted[1]);
		posted[1] += !ret;
		for (; poll_completion(near.tx, &entry); ended++)
			check_eq(entry.op_context, done[0]++);
		while (poll_completion(near.rx, &entry))
			check_eq(entry.op_context, done[1]++);
	}
	return NULL;
}

/* An event queue belongs to no domain, so another thread may read it under every model. */
TEST(threads, one_sees_the_disconnect_while_another_is_posting)
{
	open_pair((struct options){ .threading = FI_THREAD_DOMAIN, .rx_size = 4000 });
	for (int round = 0; round < 10; round++) {
		join(&near, &far);
		ended = 0;
		run_threads(end_under_load, 3);
		expect_event(&far, FI_SHUTDOWN, &far.ep->fid);
		close_early(&near, &near.ep->fid);
		close_early(&far, &far.ep->fid);
	}
}

TEST(progress, when_automatic_it_connects_and_passes_fences_with_no_call)
{
	open_side(&near, (struct options){ .progress = FI_PROGRESS_AUTO });
	open_side(&far, (struct options){ 0 });
	dial(&near, start_listening(&far), NULL, 0);
	take_request(&far);
	must(fi_accept(far.ep, NULL, 0));
	expect_event(&far, FI_CONNECTED, &far.ep->fid);
	expect_event(&near, FI_CONNECTED, &near.ep->fid);

	fill(near.memory->bytes, SIZE, 1);
	for (size_t i = 0; i < SIZE; i++)
		must(try_post(&near, WRITEMSG, 1, i, i, .remote_region = far.memory,
			      .flags = FI_FENCE | (i % 2 ? FI_DELIVERY_COMPLETE : 0)));
	UNTIL(peek(far.memory->bytes + SIZE - 1))
		;
	post(&far, RECV, SIZE, .id = 1);
	close_early(&near, &near.ep->fid);
	expect_event(&far, FI_SHUTDOWN, &far.ep->fid);
}

TEST(progress, when_manual_it_starts_no_thread)
{
	int threads;

	connect_pair((struct options){ 0 });
	check_eq(near.info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	threads = count_entries("/proc/self/task");
	open_side(&near, (struct options){ 0 });
	check_eq(count_entries("/proc/self/task"), threads);
	open_side(&near, (struct options){ .progress = FI_PROGRESS_AUTO });
	check(count_entries("/proc/self/task") > threads);
}
