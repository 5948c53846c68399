/* SPDX-License-Identifier: BSD-2-Clause */
/* What the plug-in holds of the device, and the process of the system. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum resource {
	/* The plug-in's own. */
	PROTECTION_DOMAINS,
	QUEUE_PAIRS,
	SHARED_QUEUES,
	IDENTIFIERS,
	REGISTERED_BYTES,
	MAPPED_BYTES,
	/* The whole process's. */
	DESCRIPTORS,
	THREADS,
	PINNED_BYTES,
	HEAP_BYTES,
	RESIDENT_BYTES,
	RESOURCES,
};

struct census {
	int64_t of[RESOURCES];
};

/* Loads the providers. Call it before anything is opened. */
void start_census(void);

/* One of the plug-in's own, which is cheap to ask for. */
int64_t held(enum resource resource);

struct census take_census(void);

/* For expect_no_growth(): only what can be counted exactly. */
enum { ANY_MEMORY = -1 };

/*
 * Waits until nothing is above an earlier census, except that the heap may have grown by `slack`
 * bytes, and resident memory by 1 MiB more. Returns the last census.
 */
struct census expect_no_growth(const struct census *before, int64_t slack);

/* Prints both, for the test's log. */
void print_growth(const char *title, const struct census *before, const struct census *after);
