/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Ranges whose pages may still be about to go.
 *
 * madvise() tells of a discard before it is done, and never that it is over. Pages that are pinned
 * in between would be lost without a further event. So such a range is in doubt until every thread
 * has been seen to be past that point.
 */
#pragma once

#include <sys/types.h>

#include "cache/maps.h"

/* Empty when zeroed, and for one thread at a time. */
struct ibx_discards {
	/* Each has the count of discards at its last one. */
	struct ibx_discard {
		struct ibx_range range;
		uint64_t serial;
	} at[32];
	size_t count;
	uint64_t serial;

	/* An earlier look: the discards until then, and the threads that it left in question. */
	uint64_t looked_after;
	struct ibx_suspect {
		pid_t thread;
		int64_t cpu_time;
	} * suspects;
	size_t suspect_count;
	int64_t next_look;
};

void ibx_discards_add(struct ibx_discards *discards, struct ibx_range range);

/* The lowest address of the range that is in doubt, or its end. May look at every thread. */
uintptr_t ibx_discards_first_doubt(struct ibx_discards *discards, struct ibx_range range);

void ibx_discards_clear(struct ibx_discards *discards);
