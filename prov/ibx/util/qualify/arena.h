// SPDX-License-Identifier: BSD-2-Clause
/*
 * The memory that transfers go from and to. The source's CPU fills it from a seed, and the sink's
 * CPU makes every byte wrong beforehand and compares afterwards. So no transfer vouches for itself.
 */
#pragma once

#include "work.h"

enum {
	/* With an endpoint's own buffers, this fits in 8 MiB of locked memory. */
	LARGEST_SIZE = (3 << 20) + 1,
	/* So many bytes on each side of a transfer must stay as they were. */
	GUARD_SIZE = 64,
	/* The lowest offset of a verified transfer. The words below lie before its guard. */
	ARENA_START = 2 * GUARD_SIZE,
	ARENA_SIZE = LARGEST_SIZE + 4095,
	LARGEST_PAGE_SIZE = 65536,
};

extern union arena {
	uint8_t bytes[ARENA_SIZE];
	uint64_t words[ARENA_SIZE / sizeof(uint64_t)];
	/* What an atomic takes, and where a result lands that has no pattern. */
	struct {
		uint64_t result, operand, comparand;
	};
} arena;

/* Whether the transfer and its guards are inside. */
bool arena_holds(const struct work *work);

void arena_fill(const struct work *work);
void arena_spoil(const struct work *work);
bool arena_verify(const struct work *work);

/* The word at the transfer's offset, which has to be aligned. */
static inline uint64_t arena_word(const struct work *work)
{
	return arena.words[work->offset / sizeof(uint64_t)];
}
