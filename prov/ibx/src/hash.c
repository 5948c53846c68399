// SPDX-License-Identifier: BSD-2-Clause
#include "hash.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

static size_t bucket_count(const struct ibx_hash *hash)
{
	return hash->buckets ? (size_t)1 << (64 - hash->shift) : 0;
}

int ibx_hash_open(struct ibx_hash *hash, unsigned int bits)
{
	*hash = (struct ibx_hash){ .shift = 64 - bits, .crowded = (size_t)1 << bits };
	hash->buckets = reallocarray(NULL, hash->crowded, sizeof(*hash->buckets));
	for (size_t i = 0; i < bucket_count(hash); i++)
		ibx_list_init(&hash->buckets[i]);
	return hash->buckets ? 0 : -FI_ENOMEM;
}

void ibx_hash_close(struct ibx_hash *hash)
{
	free(hash->buckets);
	hash->buckets = NULL;
}

void ibx_hash_visit(struct ibx_hash *hash, void (*visit)(struct ibx_hash_node *node, void *arg),
		    void *arg)
{
	for (size_t i = 0; i < bucket_count(hash); i++)
		IBX_LIST_FOREACH(at, &hash->buckets[i])
			visit((struct ibx_hash_node *)at, arg);
}

static void move(struct ibx_hash_node *node, void *larger)
{
	ibx_list_append(ibx_hash_bucket(larger, node->key), &node->list);
}

void ibx_hash_grow(struct ibx_hash *hash)
{
	struct ibx_hash larger;

	if (ibx_hash_open(&larger, 64 - hash->shift + 1)) {
		hash->crowded += bucket_count(hash);
		return;
	}
	ibx_hash_visit(hash, move, &larger);
	larger.count = hash->count;
	ibx_hash_close(hash);
	*hash = larger;
}
