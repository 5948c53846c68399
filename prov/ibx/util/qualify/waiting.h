// SPDX-License-Identifier: BSD-2-Clause
/* Bounds the loops that poll. Times are in milliseconds. */
#pragma once

#include <stdbool.h>

/* For each completion or event: --timeout. */
extern int wait_limit;

struct waiting {
	int limit;
	unsigned int polls;
	double began_us;
};

/* For what a sound device does at once, and another may never do. */
static inline int short_limit(void)
{
	return wait_limit / 10 + 1;
}

/* Call it after each poll that found nothing. It fails once the limit has passed. */
bool keep_waiting(struct waiting *waiting, const char *for_what);

/* The same, but it never spins: it sleeps briefly, or until the descriptor can be read. */
bool keep_dozing(struct waiting *waiting, int descriptor, const char *for_what);

void doze(int descriptor);
