// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/match.h"

/* With more, too many different tags would share a bucket. Each MPI ignores a few at most. */
enum { UNHASHED_BITS = 8 };

int ibx_matcher_open(struct ibx_matcher *matcher)
{
	int ret;

	matcher->mask = UINT64_MAX;
	ibx_list_init(&matcher->wildcards);
	ibx_list_init(&matcher->in_order);
	if ((ret = ibx_hash_open(&matcher->directed, IBX_HASH_LARGE)) ||
	    (ret = ibx_hash_open(&matcher->undirected, IBX_HASH_LARGE)) ||
	    (ret = ibx_hash_open(&matcher->by_tag, IBX_HASH_LARGE)))
		return ret;
	return ibx_hash_open(&matcher->by_sender, IBX_HASH_LARGE);
}

void ibx_matcher_close(struct ibx_matcher *matcher)
{
	ibx_hash_close(&matcher->directed);
	ibx_hash_close(&matcher->undirected);
	ibx_hash_close(&matcher->by_tag);
	ibx_hash_close(&matcher->by_sender);
}

static void hash_message(struct ibx_matcher *matcher, struct ibx_envelope *envelope)
{
	ibx_hash_add(&matcher->by_tag, &envelope->by_tag,
		     ibx_matcher_key(matcher, envelope->tag, NULL));
	ibx_hash_add(&matcher->by_sender, &envelope->by_sender,
		     ibx_matcher_key(matcher, envelope->tag, envelope->peer));
}

static void unhash_message(struct ibx_matcher *matcher, struct ibx_envelope *envelope)
{
	ibx_hash_remove(&matcher->by_tag, &envelope->by_tag);
	ibx_hash_remove(&matcher->by_sender, &envelope->by_sender);
}

void ibx_matcher_add_message(struct ibx_matcher *matcher, struct ibx_envelope *envelope)
{
	ibx_list_append(&matcher->in_order, &envelope->in_order);
	hash_message(matcher, envelope);
}

void ibx_matcher_remove_message(struct ibx_matcher *matcher, struct ibx_envelope *envelope)
{
	ibx_list_remove(&envelope->in_order);
	unhash_message(matcher, envelope);
}

/* Only while no receive is listed: nothing keeps them in one order from which to hash them anew. */
void ibx_matcher_learn(struct ibx_matcher *matcher, uint64_t ignore)
{
	if (!(ignore & matcher->mask) || matcher->directed.count || matcher->undirected.count ||
	    __builtin_popcountll(~matcher->mask | ignore) > UNHASHED_BITS)
		return;
	IBX_LIST_FOREACH(at, &matcher->wildcards)
		if (!(((struct ibx_pattern *)at)->ignore & matcher->mask & ~ignore))
			return;
	matcher->mask &= ~ignore;
	IBX_LIST_FOREACH(at, &matcher->in_order) {
		struct ibx_envelope *envelope = ibx_container(at, struct ibx_envelope, in_order);

		unhash_message(matcher, envelope);
		hash_message(matcher, envelope);
	}
}

void ibx_matcher_expect(struct ibx_matcher *matcher, size_t receives)
{
	if (receives > matcher->directed.crowded)
		ibx_hash_grow(&matcher->directed);
	if (receives > matcher->undirected.crowded)
		ibx_hash_grow(&matcher->undirected);
}

void ibx_matcher_add_receive(struct ibx_matcher *matcher, struct ibx_pattern *pattern)
{
	if (pattern->ignore & matcher->mask) {
		pattern->order = ++matcher->next_order;
		matcher->wildcard_count++;
		ibx_list_append(&matcher->wildcards, &pattern->node.list);
	} else {
		ibx_matcher_place_receive(matcher, pattern, pattern->peer);
	}
}

static bool matches(const struct ibx_pattern *pattern, uint64_t tag, const struct ibx_peer *peer)
{
	return ibx_tag_matches(pattern, tag) && (!pattern->peer || pattern->peer == peer);
}

struct ibx_pattern *ibx_matcher_find_receive(const struct ibx_matcher *matcher, uint64_t tag,
					     const struct ibx_peer *peer)
{
	struct ibx_pattern *oldest = ibx_matcher_search(matcher, &matcher->directed, tag, peer);
	struct ibx_pattern *other = ibx_matcher_search(matcher, &matcher->undirected, tag, NULL);

	if (!oldest || (other && other->order < oldest->order))
		oldest = other;
	IBX_LIST_FOREACH(at, &matcher->wildcards) {
		other = (struct ibx_pattern *)at;
		if (oldest && oldest->order < other->order)
			break;
		if (matches(other, tag, peer))
			return other;
	}
	return oldest;
}

void ibx_matcher_remove_receive(struct ibx_matcher *matcher, struct ibx_pattern *pattern)
{
	if (pattern->ignore & matcher->mask) {
		ibx_list_remove(&pattern->node.list);
		matcher->wildcard_count--;
	} else {
		ibx_hash_remove(pattern->peer ? &matcher->directed : &matcher->undirected,
				&pattern->node);
	}
}

void ibx_matcher_visit_receives(struct ibx_matcher *matcher,
				void (*visit)(struct ibx_hash_node *node, void *arg), void *arg)
{
	ibx_hash_visit(&matcher->directed, visit, arg);
	ibx_hash_visit(&matcher->undirected, visit, arg);
	IBX_LIST_FOREACH(at, &matcher->wildcards)
		visit((struct ibx_hash_node *)at, arg);
}

struct ibx_envelope *ibx_matcher_find_message(const struct ibx_matcher *matcher,
					      const struct ibx_pattern *pattern)
{
	uint64_t key = ibx_matcher_key(matcher, pattern->tag, pattern->peer);
	const struct ibx_list *list = &matcher->in_order;
	size_t offset = offsetof(struct ibx_envelope, in_order);

	if (!(pattern->ignore & matcher->mask)) {
		list = ibx_hash_bucket(pattern->peer ? &matcher->by_sender : &matcher->by_tag, key);
		offset = pattern->peer ? offsetof(struct ibx_envelope, by_sender) :
					 offsetof(struct ibx_envelope, by_tag);
	}
	IBX_LIST_FOREACH(at, list) {
		struct ibx_envelope *envelope = (struct ibx_envelope *)((char *)at - offset);

		if (matches(pattern, envelope->tag, envelope->peer))
			return envelope;
	}
	return NULL;
}
