// SPDX-License-Identifier: BSD-2-Clause
/*
 * What contrib/bench times on one host. It prints the nanoseconds for each one of:
 *
 *	addresses COUNT		inserted one by one
 *	connections COUNT	made by one endpoint, a hundred at once
 *	threads COUNT		8-byte tagged messages, of all threads together; each thread has a
 *				processor and a domain, and drives both ends
 */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "bench/clock.h"
#include "bench/crowd.h"
#include "bench/words.h"

enum { WINDOW = 32, WARM_NS = 10000000, TIMED_NS = 100000000, PATIENCE_SECONDS = 120 };

static const char *provider, *address;
static pthread_barrier_t ready;

/* Gives the messages in a nanosecond. */
static double exchange_for(struct ft_couple *couple, double nanoseconds)
{
	double start = ft_nanoseconds(), elapsed;
	uint64_t in[WINDOW], sent = 0;

	do {
		for (int i = 0; i < WINDOW; i++)
			FT_TRY(fi_trecv(couple->far.ep, &in[i], sizeof(*in), NULL, FI_ADDR_UNSPEC,
					sent + i, 0, NULL));
		for (int i = 0; i < WINDOW; i++)
			ft_couple_send(couple, sent++);
		ft_member_reap(&couple->far, WINDOW);
		fi_cq_read(couple->near.cq, NULL, 0);
	} while ((elapsed = ft_nanoseconds() - start) < nanoseconds);
	for (int i = 0; i < WINDOW; i++)
		if (in[i] != sent - WINDOW + i)
			ft_fail("the data is wrong");
	return sent / elapsed;
}

static void *drive(void *rate)
{
	struct ft_couple couple;

	ft_couple_open(&couple, ft_member_hints(provider), address);
	exchange_for(&couple, WARM_NS);
	pthread_barrier_wait(&ready);
	*(double *)rate = exchange_for(&couple, TIMED_NS);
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
	cpu_set_t allowed;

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
	static const char *const uses[] = { "addresses", "connections", "threads", NULL };
	static double (*const timers[])(int) = { time_addresses, time_connections, time_threads };
	static const long most[] = { 10000000, FT_LARGEST_CROWD, CPU_SETSIZE };
	int use;

	if (argc != 5)
		ft_exit(FT_BAD_USAGE,
			"expected PROVIDER ADDRESS addresses|connections|threads COUNT");
	provider = argv[1];
	address = argv[2];
	use = ft_choice(argv[3], uses);
	alarm(PATIENCE_SECONDS);
	printf("%.4f\n", timers[use](ft_number(argv[4], most[use])));
	fflush(stdout);
	_exit(0);
}
