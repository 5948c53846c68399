// SPDX-License-Identifier: BSD-2-Clause
/*
 * Each buffer is used once, with a gap after it, and is wiped the moment that it is the
 * application's again. So an early completion shows as wrong data, and a stray or late write as a
 * byte that is not zero at the end.
 */
#include <string.h>
#include <sys/mman.h>

#include "history.h"

enum { GAP = 8, STRIDE = 7 };

/* They outlast a seed, since faulting in their pages would take most of its time. */
static uint8_t *arenas[NODE_LIMIT];

struct region map_memory(const struct node *node)
{
	uint8_t **arena = &arenas[node_number(node)];

	if (!*arena)
		*arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			      -1, 0);
	check(*arena != MAP_FAILED);
	/* Each registration visits every page. */
	madvise(*arena, ARENA_SIZE, MADV_HUGEPAGE);
	return (struct region){ *arena, ARENA_SIZE, .address = (uintptr_t)*arena };
}

static uint8_t *at(const struct node *node, size_t offset)
{
	return node->views->bytes + offset;
}

struct spans allot(struct node *node, size_t size, size_t pieces, uint64_t *seed)
{
	struct spans spans = { .count = pieces };

	for (size_t i = 0; i < pieces; i++) {
		spans.at[i].offset = node->used + GAP;
		spans.at[i].size = i + 1 == pieces ? size : draw(seed, size + 1);
		node->used = spans.at[i].offset + spans.at[i].size;
		size -= spans.at[i].size;
	}
	check(node->used + GAP <= ARENA_SIZE);
	return spans;
}

const uint8_t *bytes_of(const struct record *record)
{
	static uint8_t pattern[MOST_BYTES + STRIDE * (RECORD_LIMIT + 1)];

	if (!*pattern)
		fill(pattern, sizeof(pattern), 0);
	return pattern + STRIDE * record_number(record->source ? record->source : record);
}

void put_bytes(const struct node *node, const struct spans *spans, const uint8_t *bytes)
{
	for (size_t i = 0; i < spans->count; bytes += spans->at[i++].size)
		memcpy(at(node, spans->at[i].offset), bytes, spans->at[i].size);
}

void wipe(const struct node *node, const struct spans *spans)
{
	for (size_t i = 0; i < spans->count; i++)
		memset(at(node, spans->at[i].offset), 0, spans->at[i].size);
}

const uint8_t *gather(const struct node *node, const struct spans *spans, size_t size)
{
	static uint8_t whole[MOST_BYTES];
	size_t done = 0;

	check(size <= sizeof(whole));
	for (size_t i = 0; i < spans->count; i++) {
		size_t part = size - done < spans->at[i].size ? size - done : spans->at[i].size;

		memcpy(whole + done, at(node, spans->at[i].offset), part);
		done += part;
	}
	check_eq(done, size);
	return whole;
}

bool seems_landed(const struct record *record)
{
	if (record->kind == ATOMIC)
		return peek(at(record->peer, record->tally_index));
	for (size_t i = 0; i < record->remote.count; i++) {
		const struct span *span = &record->remote.at[i];

		if (span->size && !peek(at(record->peer, span->offset + span->size - 1)))
			return false;
	}
	return !record->bad_address;
}

/* A write that failed may have put any part of its bytes in place. */
static void audit_write(struct record *write)
{
	const uint8_t *found = gather(write->peer, &write->remote, write->operation.size);
	const uint8_t *sent = bytes_of(write);

	write->landed = !write->bad_address && !memcmp(found, sent, write->operation.size);
	for (size_t i = 0; !write->landed && i < write->operation.size; i++)
		if (found[i] && found[i] != sent[i])
			fail_at(__FILE__, __LINE__, "byte %zu of write %zu is wrong", i,
				record_number(write));
}

static void audit_atomic(struct record *atomic)
{
	uint8_t *tally = at(atomic->peer, atomic->tally_index);

	check_that(*tally <= 1, "atomic %zu was done %d times", record_number(atomic), *tally);
	atomic->landed = *tally;
	*tally = 0;
}

void audit_memory(void)
{
	FOR_RECORDS(record) {
		if (record->kind == RMA_WRITE)
			audit_write(record);
		else if (record->kind == ATOMIC)
			audit_atomic(record);
		if (record->kind == RMA_WRITE || (record->kind == RMA_READ && !record->source))
			wipe(record->peer, &record->remote);
	}
	FOR_ALL_NODES(node)
		if (*at(node, 0) || memcmp(at(node, 0), at(node, 1), node->used + GAP) != 0)
			expect_zero(at(node, 0), node->used + GAP + 1);
}
