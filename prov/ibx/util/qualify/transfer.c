// SPDX-License-Identifier: BSD-2-Clause
#include "transfer.h"

#include "arena.h"
#include "clock.h"
#include "peer.h"

enum { STREAM_DEPTH = 4 };

struct work work_of_size(struct work work, uint32_t size)
{
	static uint64_t seed;

	work.seed = ++seed;
	work.size = size;
	work.offset = ARENA_START + size % sizeof(uint64_t);
	return work;
}

static bool fetch(const struct work *work)
{
	arena_spoil(work);
	return peer_do(ORDER_FILL, work) && link_post(work) && link_wait(0) && arena_verify(work);
}

static bool post_from_arena(const struct work *work)
{
	arena_fill(work);
	if (!link_post(work))
		return false;
	if (work->flags & INJECTED)
		arena_spoil(work);
	return true;
}

/* A message may complete only once the peer has taken it, and a write is looked for after that. */
static bool deliver(const struct work *work)
{
	struct order verify = { .command = ORDER_VERIFY, .work = *work };

	if (!peer_do(ORDER_EXPECT, work) || !post_from_arena(work))
		return false;
	if (work_is_announced(work))
		return peer_start(verify) && link_wait(0) && peer_finish(NULL);
	return link_wait(0) && peer_ask(verify, NULL);
}

bool transfer(const struct work *work)
{
	if (work->operation == OP_READ ? fetch(work) : deliver(work))
		return true;
	/* The failure of an inject shows only afterwards, and says more than the peer's timeout. */
	if (work->flags & INJECTED && tested.failures)
		fail("%s", tested.first_error);
	return failed_at("%u bytes", work->size);
}

bool read_word(uint32_t offset)
{
	struct work read = { .operation = OP_READ, .size = sizeof(arena.result) };

	return link_post_to(&read, link_target(&(struct work){ .offset = offset })) && link_wait(0);
}

bool stream(const struct work *work, int milliseconds, uint64_t *count)
{
	int64_t deadline = ibx_deadline(milliseconds);
	int others = tested.pending;

	do {
		if (!link_post(work) || !link_wait(others + STREAM_DEPTH - 1))
			return false;
		++*count;
	} while (ibx_now() < deadline);
	return true;
}
