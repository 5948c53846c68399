/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Counts user-space instructions under callgrind. Waiting for the device happens outside the count,
 * so no figure includes an empty poll unless it says so.
 */
#ifndef FT_METER_H
#define FT_METER_H

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "common/report.h"

/* A round makes WINDOW operations of SIZE bytes, and then collects their completions. */
enum { WINDOW = 32, SIZE = 8, ROUNDS = 16, LONG_ROUNDS = 100000 / WINDOW, MOST_TRIES = 500 };

#define COUNTED(...) \
	do { \
		CALLGRIND_TOGGLE_COLLECT; \
		__VA_ARGS__; \
		CALLGRIND_TOGGLE_COLLECT; \
	} while (0)

struct payloads {
	char out[WINDOW][SIZE], in[WINDOW][SIZE];
};

static inline void renew(struct payloads *payloads)
{
	memset(payloads->out, payloads->out[0][0] + 1, sizeof(payloads->out));
}

static inline void verify(const struct payloads *payloads)
{
	if (memcmp(payloads->out, payloads->in, sizeof(payloads->in)) != 0)
		ft_fail("the data did not arrive");
}

/* Long enough for an emulated device to finish a window. */
static inline void settle(int tries)
{
	if (tries > MOST_TRIES)
		ft_fail("the operations do not finish");
	usleep(40000);
}

/*
 * Leaves one dump, whose label is the name and the number of operations. The two calls of access()
 * mark the same stretch for strace.
 */
static inline void measure(const char *name, void (*round)(void), int rounds)
{
	enum { WARM_ROUNDS = 4 };
	char label[80];

	snprintf(label, sizeof(label), "%s %d", name, rounds * WINDOW);
	for (int i = 0; i < WARM_ROUNDS; i++)
		round();
	(void)!access(label, F_OK);
	CALLGRIND_ZERO_STATS;
	for (int i = 0; i < rounds; i++)
		round();
	CALLGRIND_DUMP_STATS_AT(label);
	(void)!access(label, F_OK);
}

#endif
