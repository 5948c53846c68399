// SPDX-License-Identifier: BSD-2-Clause
/*
 * Under callgrind a round takes thousands of times longer than it would, so timers would fire far
 * too often, and differently in each run. The clocks therefore stand still during a count.
 */
#include "bench/meter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

enum { CLOCKS = CLOCK_BOOTTIME + 1, WARM_ROUNDS = 3, WARM_POLLS = 64 };

static struct timespec stopped_at[CLOCKS];
static bool stopped;

static __attribute__((noinline)) int read_clock(clockid_t clock, struct timespec *now)
{
	static int (*real)(clockid_t, struct timespec *);

	if (!real)
		real = dlsym(RTLD_NEXT, "clock_gettime");
	return real(clock, now);
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!stopped || (unsigned int)clock >= CLOCKS)
		return read_clock(clock, now);
	*now = stopped_at[clock];
	return 0;
}

void skip_second(void)
{
	for (int clock = 0; clock < CLOCKS; clock++)
		stopped_at[clock].tv_sec++;
}

static void *do_nothing(void *unused)
{
	return NULL;
}

/*
 * Once a process has had a thread, glibc spends some 45 instructions more on Soft-RoCE's system
 * call for each post. That is no provider's cost, so every subject is made to pay it.
 */
__attribute__((constructor)) static void have_a_thread(void)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL))
		ft_fail("cannot start a thread");
}

/* Set-up runs faster without instrumentation. A provider may look harder just after it. */
void start_count(void)
{
	settle(0);
	for (int clock = 0; clock < CLOCKS; clock++)
		read_clock(clock, &stopped_at[clock]);
	stopped = RUNNING_ON_VALGRIND;
	CALLGRIND_START_INSTRUMENTATION;
	CALLGRIND_ZERO_STATS;
}

void stop_count(const char *name, int operations)
{
	char label[120];

	snprintf(label, sizeof(label), "%s %d", name, operations);
	CALLGRIND_DUMP_STATS_AT(label);
	stopped = false;
}

/* A round may poll only once, and a provider reads the clock only every so many polls. */
static void run_due_timers(void)
{
	for (int i = 0; i < WARM_POLLS; i++)
		poll_queues();
}

/*
 * Until a window of congestion has opened, a round may need timers. Those that are due run before
 * the clocks stop, so that what they begin can end, and again after. access() is a mark for strace.
 */
void measure(const char *name, void (*round)(void), int rounds)
{
	round();
	run_due_timers();
	start_count();
	run_due_timers();
	for (int i = 0; i < WARM_ROUNDS; i++)
		round();
	(void)!access(name, F_OK);
	CALLGRIND_ZERO_STATS;
	for (int i = 0; i < rounds; i++)
		round();
	(void)!access(name, F_OK);
	stop_count(name, rounds * WINDOW);
}
