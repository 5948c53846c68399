// SPDX-License-Identifier: BSD-2-Clause
/*
 * Handing a lock over. A counter's value is under its lock and is no atomic, so two threads that
 * were inside at once would lose a count.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../rdm/request.h"
#include "../spy.h"

/* More takes than it needs for a lock to be opened to a thread. */
enum { STREAK = 5000 };
/* A busy or slow machine does only as many rounds as fit this time, but no fewer than these. */
enum { LONGEST_MS = 2000, FEWEST_ROUNDS = 50 };

static struct fid_cntr *counter;
static atomic_ulong added;
static atomic_bool is_over;

static void *keep_adding(void *unused)
{
	for (uint64_t count = 1; !is_over && count < UINT32_MAX; count++) {
		must(fi_cntr_add(counter, 1));
		atomic_store_explicit(&added, count, memory_order_relaxed);
	}
	return NULL;
}

/* Repeats a step that adds 1, each time that another thread has added so many by itself. */
static void intrude(struct fid_cntr *shared, void (*step)(void), uint64_t streak, uint64_t rounds)
{
	uint64_t before = fi_cntr_read(shared), round = 0;
	int64_t began = now_ms();
	pthread_t thread;

	counter = shared;
	added = 0;
	is_over = false;
	must(pthread_create(&thread, NULL, keep_adding, NULL));
	for (; round < rounds && (round < FEWEST_ROUNDS || now_ms() < began + LONGEST_MS);
	     round++) {
		for (uint64_t seen = added; added < seen + streak && added < UINT32_MAX - 1;)
			sched_yield();
		step();
	}
	is_over = true;
	must(pthread_join(thread, NULL));
	check_eq(fi_cntr_read(shared), before + round + added);
	fprintf(stderr, "%lu hand-overs in %ld ms\n", round, now_ms() - began);
}

static void add_one(void)
{
	must(fi_cntr_add(counter, 1));
}

static void send_one(void)
{
	must(try_post(alice, SENDMSG, 0, .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE, .id = 1));
	expect_entry(alice->tx, 1, 0);
}

/* Adding drives nothing, so the background thread has to count each message. */
static void prepare_for_messages(enum fi_threading model, uint64_t rounds)
{
	open_group(2, .threading = model, .counters = true, .selective = true);
	pause_node(bob);
	while (rounds--)
		must(try_post(bob, RECV, 0));
}

RDM_TEST(hand_over, between_two_threads_loses_no_count)
{
	open_group(1, .threading = FI_THREAD_SAFE, .counters = true);
	intrude(alice->counters[SENDS], add_one, STREAK, 10000);
}

RDM_TEST(hand_over, to_the_background_thread_loses_no_count)
{
	static const enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE };

	turn_background_on();
	FOR_EACH(model, models) {
		prepare_for_messages(*model, scaled(4000, 100));
		intrude(bob->counters[RECEIVES], send_one, 100, scaled(4000, 100));
	}
}

enum { CROWD = 12, TURNS = 2 * CROWD };

static void *take_turns(void *barrier)
{
	static atomic_int arrivals;
	int own = arrivals++;

	for (int turn = 0; turn < TURNS; turn++) {
		for (int i = 0; i < (turn % CROWD == own ? STREAK : 0); i++)
			add_one();
		pthread_barrier_wait(barrier);
		add_one();
		pthread_barrier_wait(barrier);
	}
	return NULL;
}

RDM_TEST(hand_over, among_more_threads_than_a_lock_has_seats_loses_no_count)
{
	pthread_t threads[CROWD];
	pthread_barrier_t barrier;

	open_group(1, .threading = FI_THREAD_SAFE, .counters = true);
	counter = alice->counters[SENDS];
	must(pthread_barrier_init(&barrier, NULL, CROWD));
	FOR_EACH(thread, threads)
		must(pthread_create(thread, NULL, take_turns, &barrier));
	FOR_EACH(thread, threads)
		must(pthread_join(*thread, NULL));
	check_eq(fi_cntr_read(counter), TURNS * (STREAK + CROWD));
}

static void refuse_membarrier(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	must(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L));
	must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		     &(struct sock_fprog){ COUNT(rules), rules }));
}

/* What is left is the mutex, for every call. */
static void expect_to_work_without_membarrier(void)
{
	intrude(bob->counters[RECEIVES], send_one, 100, 100);
	for (int i = 0; i < STREAK; i++)
		add_one();
	start_spying();
	add_one();
	check(own_locks);
}

RDM_TEST(hand_over, works_where_membarrier_is_refused)
{
	turn_background_on();
	refuse_membarrier();
	prepare_for_messages(FI_THREAD_DOMAIN, 100);
	expect_to_work_without_membarrier();
}

RDM_TEST(hand_over, works_where_membarrier_is_refused_after_a_lock_was_opened)
{
	turn_background_on();
	prepare_for_messages(FI_THREAD_DOMAIN, 100);
	refuse_membarrier();
	expect_to_work_without_membarrier();
}

/* A sweep takes locks, and so does a thread that has lost its processor for a while. */
static void expect_no_mutex(void (*work)(void))
{
	bool took_one = true;

	UNTIL(!took_one) {
		own_locks = 0;
		work();
		took_one = own_locks;
	}
}

static void use_the_pair(void)
{
	FOR_CALLS(call, WRITE, WRITEMSG) {
		post(&near, call, 8, .id = 1);
		expect_done(near.tx, 1);
	}
	expect_traffic(&near);
	check(fi_cntr_read(near.counters[SENDS]));
	if (endpoint_type == FI_EP_RDM) {
		must(fi_atomic(near.ep, &(uint64_t){ 1 }, 1, NULL, near.peer, far.memory->address,
			       far.memory->key, FI_UINT64, FI_SUM, NULL));
		expect_done(near.tx, 0);
	}
}

TEST_EACH_TYPE(lock, a_thread_that_polls_takes_no_mutex_under_any_model)
{
	static const enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_COMPLETION,
						    FI_THREAD_SAFE };

	start_spying();
	FOR_EACH(model, models) {
		connect_pair((struct options){
			.caps = FI_MSG | FI_RMA | (endpoint_type == FI_EP_RDM ? FI_ATOMIC : 0),
			.threading = *model,
			.progress = model == models ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL,
			.counters = true });
		expect_no_mutex(use_the_pair);
	}
}

static void read_beside_the_adder(void)
{
	uint64_t seen = added;

	UNTIL(added > seen + 2 * STREAK)
		;
	fi_cntr_read(near.counters[SENDS]);
}

TEST_EACH_TYPE(lock, is_not_shared_by_endpoints_of_one_domain_that_are_not_bound_together)
{
	struct side other = { 0 };
	pthread_t thread;

	turn_background_off();
	start_spying();
	open_side(&near, (struct options){ .threading = FI_THREAD_SAFE, .counters = true });
	open_side_within(&other, &near);
	open_endpoint(&near, NULL);
	open_endpoint(&other, NULL);
	counter = other.counters[SENDS];
	added = 0;
	is_over = false;
	must(pthread_create(&thread, NULL, keep_adding, NULL));
	expect_no_mutex(read_beside_the_adder);
	is_over = true;
	must(pthread_join(thread, NULL));
	close_side(&other);
}
