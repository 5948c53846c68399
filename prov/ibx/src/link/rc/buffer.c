// SPDX-License-Identifier: BSD-2-Clause
#include "link/rc/buffer.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cache/cache.h"
#include "cache/memlock.h"
#include "verbs/poller.h"
#include "verbs/status.h"

enum {
	LARGEST_SLAB = 128,
	/* 32 MiB. Beyond it the pool grows only by a buffer for each peer that does not read. */
	POOL_LIMIT = 4096,
};

static size_t slab_size(uint32_t count)
{
	return sizeof(struct ibx_slab) + count * sizeof(struct ibx_buffer);
}

int ibx_slab_create(struct ibx_slab **created, struct ibx_endpoint *owner, uint32_t count)
{
	/* Pages of its own: none is shared with the application, and all go back with it. */
	struct ibx_slab *slab = mmap(NULL, slab_size(count), PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int ret;

	if (slab == MAP_FAILED)
		return ibx_errno("mmap");
	slab->count = count;
	slab->owner = owner;
	owner->statistics.pinned_bytes += slab_size(count);
	ibx_memlock_count(slab_size(count));
	ret = ibx_register(owner->domain->pd, slab, slab_size(count), (uintptr_t)slab,
			   IBV_ACCESS_LOCAL_WRITE | IBX_ACCESS_UNORDERED, &slab->mr);
	if (ret) {
		ibx_slab_destroy(slab);
		return ret;
	}
	for (uint32_t i = 0; i < count; i++) {
		struct ibx_buffer *buffer = &slab->buffers[i];

		buffer->sge = (struct ibv_sge){ (uintptr_t)&buffer->header, IBX_PACKET_SIZE,
						slab->mr->lkey };
		buffer->request = (struct ibv_recv_wr){ (uintptr_t)buffer | IBX_WR_RECEIVE,
							i + 1 < count ? &buffer[1].request : NULL,
							&buffer->sge, 1 };
	}
	*created = slab;
	return 0;
}

void ibx_slab_destroy(struct ibx_slab *slab)
{
	if (!slab)
		return;
	if (slab->mr)
		ibx_result("ibv_dereg_mr", ibv_dereg_mr(slab->mr));
	slab->owner->statistics.pinned_bytes -= slab_size(slab->count);
	ibx_memlock_count(-slab_size(slab->count));
	munmap(slab, slab_size(slab->count));
}

static void take_in(struct ibx_pool *pool, struct ibx_slab *slab)
{
	pool->count += slab->count;
	pool->reserve = pool->count / 4;
	for (uint32_t i = slab->count; i--;)
		ibx_pool_give(pool, &slab->buffers[i]);
}

static int add_slab(struct ibx_pool *pool, uint32_t count)
{
	struct ibx_slab *slab;
	int ret = ibx_slab_create(&slab, pool->owner, count);

	if (ret)
		return ret;
	ibx_list_append(&pool->slabs, &slab->list);
	take_in(pool, slab);
	return 0;
}

static void grow(struct ibx_pool *pool)
{
	uint32_t count = ibx_min(pool->count, LARGEST_SLAB);

	pool->may_grow =
		pool->may_grow && ibx_memlock_can_spare(slab_size(count)) && !add_slab(pool, count);
}

int ibx_pool_open(struct ibx_pool *pool, struct ibx_endpoint *owner)
{
	*pool = (struct ibx_pool){ .owner = owner, .may_grow = true };
	ibx_list_init(&pool->slabs);
	return add_slab(pool, IBX_FIRST_SLAB);
}

/* The newest go first. */
static void drop_slabs(struct ibx_pool *pool, uint32_t kept)
{
	while (pool->count > kept) {
		struct ibx_slab *slab = (struct ibx_slab *)pool->slabs.previous;

		ibx_list_remove(&slab->list);
		pool->count -= slab->count;
		ibx_slab_destroy(slab);
	}
}

void ibx_pool_close(struct ibx_pool *pool)
{
	drop_slabs(pool, 0);
}

void ibx_pool_sweep(struct ibx_pool *pool)
{
	pool->may_grow = true;
	if (pool->unused_count < pool->count || pool->count <= 2 * IBX_FIRST_SLAB ||
	    ibx_lockable_size() == SIZE_MAX)
		return;
	drop_slabs(pool, 2 * IBX_FIRST_SLAB);
	pool->unused = NULL;
	pool->unused_count = pool->count = 0;
	IBX_LIST_FOREACH(at, &pool->slabs)
		take_in(pool, (struct ibx_slab *)at);
}

bool ibx_pool_has_plenty(struct ibx_pool *pool, uint32_t count)
{
	if (pool->unused_count < count + pool->reserve && pool->count < POOL_LIMIT)
		grow(pool);
	return pool->unused_count >= count + pool->reserve;
}

bool ibx_pool_stock(struct ibx_pool *pool, uint32_t count)
{
	if (pool->unused_count < count)
		grow(pool);
	return pool->unused_count >= count;
}
