/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds unexpected messages for receives that ignore other tag bits than the usual ones.
 *
 * Each kind of such receive has an index, which is built only as far as searches have had to go.
 * So a message is looked at once for each kind, however many receives pass over it.
 */
#pragma once

#include "rdm/match/pattern.h"

enum { IBX_INDEX_COUNT = 16 };

struct ibx_indexes {
	struct ibx_hash entries;
	uint64_t searches;
	struct ibx_index {
		uint64_t ignore;
		bool directed;
		/* The count of searches at its last one, or 0 if it is unused. */
		uint64_t used;
		/* The newest message that it has, or the head of their list. */
		struct ibx_list *last;
	} at[IBX_INDEX_COUNT];
};

/* The oldest of the messages that the pattern takes, or NULL. */
struct ibx_envelope *ibx_index_search(struct ibx_indexes *indexes, struct ibx_list *messages,
				      const struct ibx_pattern *pattern);

/* For a message that has entries, before it leaves the list. */
void ibx_index_forget(struct ibx_indexes *indexes, struct ibx_envelope *envelope);
