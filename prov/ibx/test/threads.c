// SPDX-License-Identifier: BSD-2-Clause
/* The threading models. Best run under ThreadSanitizer. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "harness/operation.h"
#include "stress/process.h"

static const enum fi_progress modes[] = { FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO };

enum { THREADS = 4, EACH = 250, TOTAL = THREADS * EACH, SIZE = 16, MUCH = 70000 };

static struct options options_for(enum fi_threading model, enum fi_progress mode)
{
	return (struct options){
		.caps = FI_MSG | FI_RMA | (endpoint_type == FI_EP_RDM ? FI_ATOMIC : 0),
		.threading = model,
		.progress = mode,
		.counters = true,
	};
}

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

/* On RDM this registers memory, reads it, and has the target look up a region. */
static void move_much(struct side *side)
{
	struct region bare = { side->memory->bytes },
		      *target = add_region(side->other, 8, ALL_ACCESS);
	bool connected = endpoint_type == FI_EP_MSG;
	uint64_t one = 1;

	fill(side->memory->bytes, MUCH, 1);
	post(side->other, RECV, MUCH, .id = 1);
	post(side, SEND, MUCH, .local_region = connected ? NULL : &bare, .id = 1);
	expect_done(side->other->rx, 1);
	expect_done(side->tx, 1);
	expect_filled(side->other->memory->bytes, MUCH, 1);
	if (connected)
		return;
	must(fi_atomic(side->ep, &one, 1, NULL, side->peer, target->address, target->key, FI_UINT64,
		       FI_SUM, NULL));
	expect_done(side->tx, 0);
	check_eq(peek(target->bytes), 1);
}

static void use_and_close(struct side *sides)
{
	for (int round = 0; round < 2; round++) {
		join(&sides[0], &sides[1]);
		for (int i = 0; i < 20; i++)
			expect_traffic(&sides[i % 2]);
		move_much(&sides[round]);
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

TEST_EACH_TYPE(threads, share_a_domain_but_no_queue_under_every_model_that_allows_it)
{
	static const enum fi_threading models[] = { FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT,
						    FI_THREAD_FID, FI_THREAD_SAFE };

	FOR_EACH(model, models) {
		FOR_EACH(mode, modes) {
			open_pair(options_for(*model, *mode));
			run_threads(share_a_domain, THREADS - 1);
		}
	}
}

enum { SENDER, RECEIVER, SEND_READER, RECEIVE_READER, CONTROLLER, OBJECT_ROLES };
enum { IN_FLIGHT = 3, MESSAGES = 60 };

static union name own_name;
static atomic_size_t receives_posted, sends_ended, receives_ended;

static size_t size_of(size_t message)
{
	return MUCH >> message % 4 * 4;
}

static void post_in_turn(struct side *side, enum call call)
{
	for (size_t i = 0; i < MESSAGES; i++) {
		size_t offset = i % IN_FLIGHT * MUCH;

		UNTIL(call == RECV ? i < receives_ended + IN_FLIGHT :
				     i < sends_ended + IN_FLIGHT && i < receives_posted)
			;
		UNTIL(!try_post(side, call, size_of(i), offset, .id = i))
			;
		receives_posted += call == RECV;
	}
}

/* Cells are used again in order, though a small message may end before a large one. */
static void read_in_turn(struct fid_cq *cq, atomic_size_t *count)
{
	bool seen[MESSAGES + 1] = { 0 };
	struct fi_cq_err_entry entry;

	while (*count < MESSAGES) {
		size_t id;

		UNTIL(poll_completion(cq, &entry))
			;
		id = (size_t)entry.op_context;
		check(!entry.err && id < MESSAGES && !seen[id]);
		if (cq == far.rx)
			expect_filled(far.memory->bytes + id % IN_FLIGHT * MUCH, size_of(id),
				      id % IN_FLIGHT);
		for (seen[id] = true; seen[*count];)
			++*count;
	}
}

static void use_the_domain(void)
{
	struct fid_mr *mr;

	must(fi_mr_reg(far.domain, far.memory->bytes, SIZE, ALL_ACCESS, 0, 0, 0, &mr, NULL));
	must(fi_close(&mr->fid));
	if (near.av) {
		fi_addr_t spare = insert_address(&near, own_name);

		must(fi_av_remove(near.av, &spare, 1, 0));
	}
	fi_cntr_read(near.counters[SENDS]);
}

static void *use_one_object(void *index)
{
	uintptr_t role = (uintptr_t)index;

	if (role == SENDER || role == RECEIVER)
		post_in_turn(role == SENDER ? &near : &far, role == SENDER ? SEND : RECV);
	else if (role == SEND_READER)
		read_in_turn(near.tx, &sends_ended);
	else if (role == RECEIVE_READER)
		read_in_turn(far.rx, &receives_ended);
	UNTIL(role != CONTROLLER || receives_ended == MESSAGES)
		use_the_domain();
	/* The receiver's last answer may be waiting for a call. */
	UNTIL(role != RECEIVE_READER || sends_ended == MESSAGES)
		fi_cq_read(far.rx, NULL, 0);
	return NULL;
}

TEST_EACH_TYPE(threads, each_use_one_object_from_the_first_connect_on)
{
	static const enum fi_threading models[] = { FI_THREAD_ENDPOINT, FI_THREAD_FID,
						    FI_THREAD_SAFE };

	FOR_EACH(model, models) {
		FOR_EACH(mode, modes) {
			receives_posted = sends_ended = receives_ended = 0;
			connect_pair(options_for(*model, *mode));
			own_name = name_of(&near.ep->fid);
			for (size_t cell = 0; cell < IN_FLIGHT; cell++)
				fill(near.memory->bytes + cell * MUCH, MUCH, cell);
			run_threads(use_one_object, OBJECT_ROLES);
		}
	}
}

static void *share_nothing(void *index)
{
	struct side sides[2] = { 0 };

	FOR_EACH(side, sides)
		open_side(side, options_for(FI_THREAD_DOMAIN, modes[(uintptr_t)index % 2]));
	use_and_close(sides);
	return NULL;
}

TEST_EACH_TYPE(threads, each_discover_open_transfer_and_close)
{
	/* libfabric's own start-up is not what is being tested. */
	load_providers();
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
