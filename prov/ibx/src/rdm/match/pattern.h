/* SPDX-License-Identifier: BSD-2-Clause */
/* What is compared when a receive meets a message. */
#pragma once

#include "hash.h"

struct ibx_sender;

/* The part of a receive that is matched. */
struct ibx_pattern {
	struct ibx_hash_node node;
	uint64_t tag, ignore;
	/* NULL for any. */
	struct ibx_sender *sender;
	/* Odd if it is among the unusual ones. */
	uint64_t order;
};

/* The part of an unexpected message that is matched. */
struct ibx_envelope {
	struct ibx_hash_node by_tag, by_sender;
	struct ibx_list in_order;
	uint64_t tag;
	struct ibx_sender *sender;
	struct ibx_index_entry *entries;
};

IBX_INLINE uint64_t ibx_match_key(uint64_t ignore, uint64_t tag, const struct ibx_sender *sender)
{
	/* Shifted clear of the low bits, in which tags count up. */
	return (tag | ignore) + ((uintptr_t)sender << 13);
}

IBX_INLINE bool ibx_tag_matches(const struct ibx_pattern *pattern, uint64_t tag)
{
	/* The same tag is by far the commonest case, and the cheapest to tell. */
	return likely(pattern->tag == tag) || !((pattern->tag ^ tag) & ~pattern->ignore);
}

IBX_INLINE bool ibx_pattern_takes(const struct ibx_pattern *pattern,
				  const struct ibx_envelope *envelope)
{
	return ibx_tag_matches(pattern, envelope->tag) &&
	       (!pattern->sender || pattern->sender == envelope->sender);
}
