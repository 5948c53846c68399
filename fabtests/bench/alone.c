// SPDX-License-Identifier: BSD-2-Clause
/*
 * What contrib/bench times on one host. It prints the nanoseconds for each one of:
 *
 *	addresses COUNT		inserted one by one
 *	connections COUNT	made by one endpoint, a hundred at once
 *	threads COUNT		8-byte tagged messages, of all threads together, in one domain under
 *				FI_THREAD_SAFE; each thread has a processor, and drives two
 *endpoints sharers COUNT		the same, but all threads drive the same two
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "bench/clock.h"
#include "bench/crowd.h"
#include "bench/words.h"

enum { WINDOW = 32, WARM_NS = 10000000, TIMED_NS = 100000000, PATIENCE_SECONDS = 120 };

static const char *provider, *address;
static pthread_barrier_t ready;
static struct ft_couple common;
static bool are_sharing;

/* Gives the messages in a nanosecond. Whichever thread reads an entry, the bytes come here. */
static double exchange_for(struct ft_member *near, struct ft_member *far, double nanoseconds)
{
	static atomic_ulong runs;
	uint64_t first = ++runs << 40, next = first;
	double start = ft_nanoseconds(), elapsed;
	struct fi_cq_tagged_entry entries[WINDOW];
	_Atomic uint64_t in[WINDOW] = { 0 };

	do {
		for (int i = 0; i < WINDOW; i++)
			FT_TRY(fi_trecv(far->ep, &in[i], sizeof(*in), NULL, FI_ADDR_UNSPEC,
					next + i, 0, NULL));
		for (int i = 0; i < WINDOW; i++)
			ft_member_send(near, far->address, next++, far->cq);
		do {
			ft_poll(far->cq, entries, WINDOW);
			fi_cq_read(near->cq, NULL, 0);
		} while (in[WINDOW - 1] != next - 1);
	} while ((elapsed = ft_nanoseconds() - start) < nanoseconds);
	for (int i = 0; i < WINDOW; i++)
		if (in[i] != next - WINDOW + i)
			ft_fail("the data is wrong");
	return (next - first) / elapsed;
}

static void *drive(void *rate)
{
	struct ft_member near = common.near, far = common.far;

	if (!are_sharing)
		ft_members_open(&near, &far, &common.host);
	exchange_for(&near, &far, WARM_NS);
	pthread_barrier_wait(&ready);
	*(double *)rate = exchange_for(&near, &far, TIMED_NS);
	return NULL;
}

static pthread_t start_on(int processor, double *rate)
{
	pthread_attr_t attr;
	pthread_t thread;
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(processor, &one);
	if (pthread_attr_init(&attr) || pthread_attr_setaffinity_np(&attr, sizeof(one), &one) ||
	    pthread_create(&thread, &attr, drive, rate))
		ft_fail("cannot start a thread");
	pthread_attr_destroy(&attr);
	return thread;
}

/* Threads share processors only if there are too few. */
static double time_threads(int count)
{
	double rates[CPU_SETSIZE], total = 0;
	pthread_t threads[CPU_SETSIZE];
	struct fi_info *hints = ft_member_hints(provider);
	cpu_set_t allowed;

	hints->domain_attr->threading = FI_THREAD_SAFE;
	ft_host_open(&common.host, hints, address);
	if (are_sharing)
		ft_members_open(&common.near, &common.far, &common.host);
	if (sched_getaffinity(0, sizeof(allowed), &allowed) ||
	    pthread_barrier_init(&ready, NULL, count))
		ft_fail("cannot prepare the threads");
	for (int started = 0, next = 0; started < count; next = (next + 1) % CPU_SETSIZE) {
		if (CPU_ISSET(next, &allowed)) {
			threads[started] = start_on(next, &rates[started]);
			started++;
		}
	}
	for (int i = 0; i < count; i++) {
		pthread_join(threads[i], NULL);
		total += rates[i];
	}
	return 1 / total;
}

static double time_sharers(int count)
{
	are_sharing = true;
	return time_threads(count);
}

static double time_connections(int count)
{
	static struct ft_crowd crowd;
	double start;

	ft_crowd_open(&crowd, provider, address, count);
	start = ft_nanoseconds();
	ft_crowd_connect(&crowd);
	return (ft_nanoseconds() - start) / count;
}

static double time_addresses(int count)
{
	struct ft_couple couple;
	double start;

	ft_couple_open(&couple, ft_member_hints(provider), address);
	start = ft_nanoseconds();
	ft_host_insert_unused(&couple.host, count);
	return (ft_nanoseconds() - start) / count;
}

int main(int argc, char **argv)
{
	static const char *const uses[] = { "addresses", "connections", "threads", "sharers",
					    NULL };
	static double (*const timers[])(int) = { time_addresses, time_connections, time_threads,
						 time_sharers };
	static const long most[] = { 10000000, FT_LARGEST_CROWD, CPU_SETSIZE, CPU_SETSIZE };
	int use;

	if (argc != 5)
		ft_exit(FT_BAD_USAGE,
			"expected PROVIDER ADDRESS addresses|connections|threads|sharers COUNT");
	provider = argv[1];
	address = argv[2];
	use = ft_choice(argv[3], uses);
	alarm(PATIENCE_SECONDS);
	printf("%.4f\n", timers[use](ft_number(argv[4], most[use])));
	fflush(stdout);
	_exit(0);
}
