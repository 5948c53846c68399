// SPDX-License-Identifier: BSD-2-Clause
#include "waiting.h"

#include <poll.h>
#include <sched.h>

#include "../timing.h"
#include "outcome.h"

/* A wait spins, then yields and then sleeps, in case the peer needs the same processor. */
enum { POLLS_PER_CLOCK = 16, SPIN_US = 10, YIELD_US = 1000, DOZE_NS = 50000 };

int wait_limit;

void doze(int descriptor)
{
	ppoll(&(struct pollfd){ descriptor, POLLIN, 0 }, 1, &(struct timespec){ 0, DOZE_NS }, NULL);
}

static double waited_us(struct waiting *waiting)
{
	double now = now_us();

	if (!waiting->began_us)
		waiting->began_us = now;
	return now - waiting->began_us;
}

bool keep_dozing(struct waiting *waiting, int descriptor, const char *for_what)
{
	if (waited_us(waiting) > waiting->limit * 1e3)
		return fail("no %s within %g s", for_what, waiting->limit / 1e3);
	doze(descriptor);
	return true;
}

bool keep_waiting(struct waiting *waiting, const char *for_what)
{
	double waited;

	if (++waiting->polls % POLLS_PER_CLOCK)
		return true;
	waited = waited_us(waiting);
	if (waited > YIELD_US)
		return keep_dozing(waiting, -1, for_what);
	if (waited > SPIN_US)
		sched_yield();
	return true;
}
