// SPDX-License-Identifier: BSD-2-Clause
/*
 * Matches messages with receives, each in the order in which they came.
 *
 * Both sides are hashed by tag, and by sender where one is named. The few tag bits that an
 * application always ignores are learnt from its receives and left out of the hash; a receive
 * that ignores more is a wildcard, and is kept in a list. Untagged messages all have tag 0.
 */
#pragma once

#include "hash.h"

struct ibx_peer;

/* The part of a receive that is matched. */
struct ibx_pattern {
	struct ibx_hash_node node;
	uint64_t tag, ignore;
	/* NULL for any. */
	struct ibx_peer *peer;
	uint64_t order;
};

/* The part of an unexpected message that is matched. */
struct ibx_envelope {
	struct ibx_hash_node by_tag, by_sender;
	struct ibx_list in_order;
	uint64_t tag;
	struct ibx_peer *peer;
};

struct ibx_matcher {
	/* The tag bits that are hashed. */
	uint64_t mask;
	uint64_t next_order;
	/* Receives. */
	struct ibx_hash directed, undirected;
	struct ibx_list wildcards;
	size_t wildcard_count;
	/* Messages. */
	struct ibx_hash by_tag, by_sender;
	struct ibx_list in_order;
};

int ibx_matcher_open(struct ibx_matcher *matcher);
void ibx_matcher_close(struct ibx_matcher *matcher);

/* Leaves ignore out of the hash from now on, if that is cheap. */
void ibx_matcher_learn(struct ibx_matcher *matcher, uint64_t ignore);

/* Makes the tables large enough for this many receives, if memory allows. */
void ibx_matcher_expect(struct ibx_matcher *matcher, size_t receives);
void ibx_matcher_add_receive(struct ibx_matcher *matcher, struct ibx_pattern *pattern);

/* The oldest receive for a message, or NULL. */
struct ibx_pattern *ibx_matcher_find_receive(const struct ibx_matcher *matcher, uint64_t tag,
					     const struct ibx_peer *peer);
void ibx_matcher_remove_receive(struct ibx_matcher *matcher, struct ibx_pattern *pattern);

/* Calls visit for the node of every receive. It may remove that receive, and no other. */
void ibx_matcher_visit_receives(struct ibx_matcher *matcher,
				void (*visit)(struct ibx_hash_node *node, void *arg), void *arg);

/* The oldest message for a receive, or NULL. */
struct ibx_envelope *ibx_matcher_find_message(const struct ibx_matcher *matcher,
					      const struct ibx_pattern *pattern);
void ibx_matcher_add_message(struct ibx_matcher *matcher, struct ibx_envelope *envelope);
void ibx_matcher_remove_message(struct ibx_matcher *matcher, struct ibx_envelope *envelope);

static inline bool ibx_matcher_takes_any_sender(const struct ibx_matcher *matcher)
{
	return matcher->undirected.count || matcher->wildcard_count;
}

IBX_INLINE uint64_t ibx_matcher_key(const struct ibx_matcher *matcher, uint64_t tag,
				    const struct ibx_peer *peer)
{
	/* Shifted clear of the low bits, in which tags count up. */
	return (tag & matcher->mask) + ((uintptr_t)peer << 13);
}

IBX_INLINE bool ibx_tag_matches(const struct ibx_pattern *pattern, uint64_t tag)
{
	/* The same tag is by far the commonest case, and the cheapest to tell. */
	return likely(pattern->tag == tag) || !((pattern->tag ^ tag) & ~pattern->ignore);
}

/* The pattern must ignore no bit that is hashed. */
IBX_INLINE void ibx_matcher_place_receive(struct ibx_matcher *matcher, struct ibx_pattern *pattern,
					  struct ibx_peer *peer)
{
	uint64_t key = ibx_matcher_key(matcher, pattern->tag, peer);

	pattern->peer = peer;
	pattern->order = ++matcher->next_order;
	ibx_hash_place(peer ? &matcher->directed : &matcher->undirected, &pattern->node, key);
}

/* The oldest receive in a list that names exactly this peer, or none, and takes the tag. */
IBX_INLINE struct ibx_pattern *ibx_matcher_search(const struct ibx_matcher *matcher,
						  const struct ibx_hash *hash, uint64_t tag,
						  const struct ibx_peer *peer)
{
	struct ibx_list *bucket = ibx_hash_bucket(hash, ibx_matcher_key(matcher, tag, peer));

	for (struct ibx_list *at = bucket->next; likely(at != bucket); at = at->next) {
		struct ibx_pattern *pattern = (struct ibx_pattern *)at;

		if (likely(ibx_tag_matches(pattern, tag) && pattern->peer == peer))
			return pattern;
	}
	return NULL;
}
