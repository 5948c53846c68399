// SPDX-License-Identifier: BSD-2-Clause
#include "arena.h"

#include "outcome.h"

#define SPOILT UINT64_MAX

enum { WORD = sizeof(uint64_t) };

union arena arena __attribute__((aligned(LARGEST_PAGE_SIZE)));

static uint64_t pattern(const struct work *work, size_t index)
{
	uint64_t word = (work->seed << 32 | index) * UINT64_C(0x9e3779b97f4a7c15);

	return word ^ word >> 32;
}

static uint64_t end_of(const struct work *work)
{
	return work->offset + (uint64_t)work->size * work_count(work);
}

bool arena_holds(const struct work *work)
{
	return work->offset >= ARENA_START && end_of(work) + GUARD_SIZE + WORD <= ARENA_SIZE;
}

static void fill(const struct work *work, uint64_t flip)
{
	size_t last = (end_of(work) + GUARD_SIZE) / WORD;

	for (size_t i = (work->offset - GUARD_SIZE) / WORD; i <= last; i++)
		arena.words[i] = pattern(work, i) ^ flip;
}

void arena_fill(const struct work *work)
{
	fill(work, 0);
}

void arena_spoil(const struct work *work)
{
	fill(work, SPOILT);
}

/* Backwards, since the last bytes are the ones that come late. Returns `from` if all are right. */
static size_t end_of_wrong(const struct work *work, size_t from, size_t to, uint64_t flip)
{
	while (to > from) {
		size_t last = to - 1;
		uint64_t wrong = arena.words[last / WORD] ^ pattern(work, last / WORD) ^ flip;

		if (!wrong && to % WORD == 0 && to - from >= WORD)
			to -= WORD;
		else if (!(uint8_t)(wrong >> last % WORD * 8))
			to--;
		else
			break;
	}
	return to;
}

static bool is_untouched(const struct work *work, size_t guard)
{
	return end_of_wrong(work, guard, guard + GUARD_SIZE, SPOILT) == guard;
}

bool arena_verify(const struct work *work)
{
	size_t wrong = end_of_wrong(work, work->offset, end_of(work), 0) - work->offset;

	if (wrong)
		return fail("wrong data, last at byte %zu", wrong - 1);
	return (is_untouched(work, work->offset - GUARD_SIZE) &&
		is_untouched(work, end_of(work))) ||
	       fail("memory was changed that should not have been");
}
