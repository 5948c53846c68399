// SPDX-License-Identifier: BSD-2-Clause
/* Verified traffic, on any kind of link. */
#include <inttypes.h>

#include "../report.h"
#include "arena.h"
#include "compiler.h"
#include "fabric_link.h"
#include "peer.h"
#include "sizes.h"
#include "transfer.h"
#include "trials.h"

enum { WORD = sizeof(uint64_t), ORDER_ROUNDS = 10, ORDERED_SIZE = 65536 };

/* As ibx counted them, so the report shows that each was really tried. */
static bool note_protocols(json_t *entry)
{
	struct fi_ibx_statistics statistics;
	const struct fi_ibx_messages *sent = &statistics.sent;

	if (!fabric_statistics(&statistics))
		return false;
	json_object_set_new(entry, "protocols",
			    json_pack("{sI sI sI}", "eager", (json_int_t)sent->eager.count,
				      "pushed", (json_int_t)sent->pushed.count, "rendezvous",
				      (json_int_t)sent->rendezvous.count));
	return true;
}

static bool try_sizes(struct work work, const uint32_t *sizes, int count, json_t *entry)
{
	json_t *passed = json_array();

	json_object_set_new(entry, "sizes", passed);
	for (int i = 0; i < count; i++) {
		work = work_of_size(work, sizes[i]);
		if (!transfer(&work))
			return false;
		json_array_append_new(passed, json_integer(sizes[i]));
	}
	return tested.plan.kind != LINK_RDM || !work_is_message(&work) || note_protocols(entry);
}

bool try_each_size(struct work work, json_t *entry)
{
	uint32_t sizes[MOST_SIZES];
	int count = sizes_list(sizes);
	/* An atomic has at least one element, and an empty read on plain verbs is a trait. */
	bool skip_empty = work_is_atomic(&work) ||
			  (tested.plan.kind == LINK_VERBS && work.operation == OP_READ);

	return try_sizes(work, sizes + skip_empty, count - skip_empty, entry);
}

bool try_bursts(struct work work, json_t *entry)
{
	static const uint32_t sizes[] = { 8, 1000, 9000 };

	return try_sizes(work, sizes, ibx_count(sizes), entry);
}

static bool same_word(const char *what, uint64_t found, uint64_t expected)
{
	return found == expected ||
	       fail("%s %#018" PRIx64 ", not %#018" PRIx64 "%s", what, found, expected,
		    found == __builtin_bswap64(expected) ? ": the bytes are reversed" : "");
}

static bool apply_atomic(struct work work, bool comparand_matches)
{
	uint64_t before, after;
	struct answer shown;

	work = work_of_size(work, WORD);
	arena_fill(&work);
	before = arena_word(&work);
	arena.result = ~before;
	arena.operand = UINT64_C(0x01020304f5f6f7f8);
	arena.comparand = before + !comparand_matches;
	if (work.operation == OP_FETCH_ADD)
		after = before + arena.operand;
	else
		after = comparand_matches ? arena.operand : before;
	return peer_do(ORDER_FILL, &work) && link_post(&work) && link_wait(0) &&
	       same_word("it fetched", arena.result, before) &&
	       peer_ask((struct order){ .command = ORDER_SHOW, .work = work }, &shown) &&
	       same_word("it left", shown.word, after);
}

bool try_atomic(struct work work, json_t *entry)
{
	return apply_atomic(work, true) && apply_atomic(work, false);
}

bool try_read_after_write(struct work work, json_t *entry)
{
	for (int round = 0; round < ORDER_ROUNDS; round++) {
		struct work write = work_of_size(work, ORDERED_SIZE);
		struct work last = { .offset = write.offset + write.size - WORD };

		arena_fill(&write);
		if (!peer_do(ORDER_EXPECT, &write) || !link_post(&write) || !read_word(last.offset))
			return false;
		if (arena.result != arena_word(&last))
			return fail("the read did not find what had been written before it");
	}
	return true;
}

/* The peer is already polling when the two are posted, and so looks as early as it can. */
bool try_send_after_write(struct work work, json_t *entry)
{
	for (int round = 0; round < ORDER_ROUNDS; round++) {
		struct work write = work_of_size(work, ORDERED_SIZE);
		struct work send = { OP_SEND, 0, 2 * ORDERED_SIZE, WORD, write.seed };

		arena_fill(&write);
		if (!peer_do(ORDER_EXPECT, &write) || !peer_do(ORDER_EXPECT, &send) ||
		    !peer_start((struct order){ .command = ORDER_VERIFY_BEHIND, .work = write }) ||
		    !link_post(&write) || !link_post(&send) || !link_wait(0) || !peer_finish(NULL))
			return false;
	}
	return true;
}
