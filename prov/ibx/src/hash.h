// SPDX-License-Identifier: BSD-2-Clause
/*
 * A hash table of nodes that live inside their objects, for the fast path: adding and removing
 * neither allocate nor branch. Nodes with equal keys stay in the order in which they were added.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "compiler.h"

enum { IBX_HASH_SMALL = 4, IBX_HASH_LARGE = 8 };

/* A ring. The head is a member like any other. */
struct ibx_list {
	struct ibx_list *next, *previous;
};

struct ibx_hash_node {
	struct ibx_list list;
	uint64_t key;
};

struct ibx_hash {
	struct ibx_list *buckets;
	unsigned int shift;
	size_t count;
	/* The count at which to try for more buckets. */
	size_t crowded;
};

IBX_INLINE void ibx_list_init(struct ibx_list *head)
{
	head->next = head->previous = head;
}

IBX_INLINE bool ibx_list_is_empty(const struct ibx_list *head)
{
	return head->next == head;
}

IBX_INLINE void ibx_list_append(struct ibx_list *head, struct ibx_list *member)
{
	struct ibx_list *last = head->previous;

	member->next = head;
	member->previous = last;
	last->next = member;
	head->previous = member;
}

IBX_INLINE void ibx_list_remove(struct ibx_list *member)
{
	struct ibx_list *next = member->next, *previous = member->previous;

	previous->next = next;
	next->previous = previous;
}

/* The list must not be empty. */
static inline struct ibx_list *ibx_list_pop(struct ibx_list *head)
{
	struct ibx_list *first = head->next;

	head->next = first->next;
	head->next->previous = head;
	return first;
}

/* Moves all members of one list to the end of another. */
static inline void ibx_list_splice(struct ibx_list *to, struct ibx_list *from)
{
	if (ibx_list_is_empty(from))
		return;
	from->next->previous = to->previous;
	to->previous->next = from->next;
	from->previous->next = to;
	to->previous = from->previous;
	ibx_list_init(from);
}

/* For a member that keeps pointing to itself while it is in no list. Harmless then. */
static inline void ibx_list_leave(struct ibx_list *member)
{
	ibx_list_remove(member);
	ibx_list_init(member);
}

/* The loop's body may remove the member that it is at. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name to declare. */
#define IBX_LIST_FOREACH(at, head) \
	for (struct ibx_list *at = (head)->next, *at##_next; at##_next = at->next, at != (head); \
	     at = at##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Starts with 2 to the power of bits buckets. */
int ibx_hash_open(struct ibx_hash *hash, unsigned int bits);
void ibx_hash_close(struct ibx_hash *hash);

/* If memory is short the table stays as it is, and is only slower. */
IBX_COLD void ibx_hash_grow(struct ibx_hash *hash);

/* Calls visit for every node. It may remove that node, and no other. */
void ibx_hash_visit(struct ibx_hash *hash, void (*visit)(struct ibx_hash_node *node, void *arg),
		    void *arg);

IBX_INLINE struct ibx_list *ibx_hash_bucket(const struct ibx_hash *hash, uint64_t key)
{
	return &hash->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >> hash->shift];
}

/* For a caller that sees to the table's size itself. */
IBX_INLINE void ibx_hash_place(struct ibx_hash *hash, struct ibx_hash_node *node, uint64_t key)
{
	node->key = key;
	hash->count++;
	ibx_list_append(ibx_hash_bucket(hash, key), &node->list);
}

IBX_INLINE void ibx_hash_add(struct ibx_hash *hash, struct ibx_hash_node *node, uint64_t key)
{
	ibx_hash_place(hash, node, key);
	if (unlikely(hash->count > hash->crowded))
		ibx_hash_grow(hash);
}

IBX_INLINE void ibx_hash_remove(struct ibx_hash *hash, struct ibx_hash_node *node)
{
	ibx_list_remove(&node->list);
	hash->count--;
}

/* The oldest node with the key, or NULL. */
IBX_INLINE struct ibx_hash_node *ibx_hash_find(const struct ibx_hash *hash, uint64_t key)
{
	struct ibx_list *bucket = ibx_hash_bucket(hash, key);

	for (struct ibx_list *at = bucket->next; likely(at != bucket); at = at->next)
		if (likely(((struct ibx_hash_node *)at)->key == key))
			return (struct ibx_hash_node *)at;
	return NULL;
}
