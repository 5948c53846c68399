// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/match/index.h"

#include <stdlib.h>

struct ibx_index_entry {
	struct ibx_hash_node node;
	struct ibx_envelope *envelope;
	struct ibx_index *index;
	/* That of the same message in another index. */
	struct ibx_index_entry *next;
};

static uint64_t key_in(const struct ibx_index *index, uint64_t tag, const struct ibx_sender *sender)
{
	return ibx_match_key(index->ignore, tag, index->directed ? sender : NULL) +
	       (uintptr_t)index * UINT64_C(0xd6e8feb86659fd93);
}

static struct ibx_envelope *envelope_at(struct ibx_list *in_order)
{
	return ibx_container(in_order, struct ibx_envelope, in_order);
}

static void remove_entry(struct ibx_indexes *indexes, struct ibx_index_entry **place)
{
	struct ibx_index_entry *entry = *place;

	if (entry->index->last == &entry->envelope->in_order)
		entry->index->last = entry->index->last->previous;
	*place = entry->next;
	ibx_hash_remove(&indexes->entries, &entry->node);
	free(entry);
}

void ibx_index_forget(struct ibx_indexes *indexes, struct ibx_envelope *envelope)
{
	while (envelope->entries)
		remove_entry(indexes, &envelope->entries);
}

static void empty(struct ibx_indexes *indexes, struct ibx_index *index,
		  const struct ibx_list *messages)
{
	while (index->used && index->last != messages) {
		struct ibx_index_entry **place = &envelope_at(index->last)->entries;

		while ((*place)->index != index)
			place = &(*place)->next;
		remove_entry(indexes, place);
	}
}

/* A new kind takes the place of the one that was used longest ago. */
static struct ibx_index *choose(struct ibx_indexes *indexes, struct ibx_list *messages,
				const struct ibx_pattern *pattern)
{
	struct ibx_index *oldest = indexes->at;

	for (struct ibx_index *at = indexes->at; at != indexes->at + IBX_INDEX_COUNT; at++) {
		if (at->used && at->ignore == pattern->ignore && at->directed == !!pattern->sender)
			return at;
		if (at->used < oldest->used)
			oldest = at;
	}
	empty(indexes, oldest, messages);
	*oldest = (struct ibx_index){ pattern->ignore, pattern->sender, .last = messages };
	return oldest;
}

/* If memory is short the index ends where it is, and searches are only slower. */
static void extend(struct ibx_indexes *indexes, struct ibx_index *index,
		   struct ibx_envelope *envelope)
{
	struct ibx_index_entry *entry =
		index->last == envelope->in_order.previous ? malloc(sizeof(*entry)) : NULL;

	if (!entry)
		return;
	*entry = (struct ibx_index_entry){ .envelope = envelope,
					   .index = index,
					   .next = envelope->entries };
	envelope->entries = entry;
	index->last = &envelope->in_order;
	ibx_hash_add(&indexes->entries, &entry->node,
		     key_in(index, envelope->tag, envelope->sender));
}

struct ibx_envelope *ibx_index_search(struct ibx_indexes *indexes, struct ibx_list *messages,
				      const struct ibx_pattern *pattern)
{
	struct ibx_index *index = choose(indexes, messages, pattern);
	struct ibx_list *bucket =
		ibx_hash_bucket(&indexes->entries, key_in(index, pattern->tag, pattern->sender));

	index->used = ++indexes->searches;
	IBX_LIST_FOREACH(at, bucket) {
		const struct ibx_index_entry *entry = (struct ibx_index_entry *)at;

		if (entry->index == index && ibx_pattern_takes(pattern, entry->envelope))
			return entry->envelope;
	}
	for (struct ibx_list *at = index->last->next; at != messages; at = at->next) {
		if (ibx_pattern_takes(pattern, envelope_at(at)))
			return envelope_at(at);
		extend(indexes, index, envelope_at(at));
	}
	return NULL;
}
