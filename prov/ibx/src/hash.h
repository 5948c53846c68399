// SPDX-License-Identifier: BSD-2-Clause
/*
 * A hash table of nodes that live inside their objects, for the fast path: adding and removing
 * neither allocate nor branch. Nodes with equal keys stay in the order in which they were added.
 */
#pragma once

#include <stdint.h>

#include "list.h"

enum { IBX_HASH_SMALL = 4, IBX_HASH_LARGE = 8 };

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
