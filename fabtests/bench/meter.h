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

/* Each program defines it: one poll of every queue that it counts, between two rounds. */
void poll_queues(void);

/* Counts the rounds, after a few to warm up. */
void measure(const char *name, void (*round)(void), int rounds);

/* A count leaves one dump, whose label is the name and the number of operations. */
void start_count(void);
void stop_count(const char *name, int operations);

/* The clocks stand still during a count. This moves them on. */
void skip_second(void);

#endif
