/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's arena, which is a memfd, and a link's view of its peer's. */
#pragma once

#include "link/shm/layout.h"

struct ibx_arena {
	/* NULL until it is opened. */
	char *bytes;
	int fd;
	/* All before this offset has been given out. */
	uint32_t end;
};

/* Parts of an arena that have one size, and the offsets of those that are not in use. */
struct ibx_blocks {
	uint32_t size, count, unused_count;
	uint32_t *unused;
};

struct ibx_arena_view {
	/* NULL unless it is mapped. Only its bell can be written. */
	char *arena;
	const struct ibx_ring *ring;
	const _Atomic uint32_t *lifeline;
	uint64_t bell_bit;
};

int ibx_arena_open(struct ibx_arena *arena);
void ibx_arena_close(struct ibx_arena *arena);

/* Adds an unused block. Returns false if memory is short, or the arena is full. */
bool ibx_blocks_grow(struct ibx_blocks *blocks, struct ibx_arena *arena);

static inline bool ibx_blocks_stock(struct ibx_blocks *blocks, struct ibx_arena *arena)
{
	return likely(blocks->unused_count) || ibx_blocks_grow(blocks, arena);
}

static inline uint32_t ibx_blocks_take(struct ibx_blocks *blocks)
{
	return blocks->unused[--blocks->unused_count];
}

static inline void ibx_blocks_give(struct ibx_blocks *blocks, uint32_t offset)
{
	blocks->unused[blocks->unused_count++] = offset;
}

/* Maps what came with a greeting. Returns why it cannot, or NULL. */
const char *ibx_arena_view_open(struct ibx_arena_view *view, const struct ibx_greeting *greeting,
				int arena, int lifeline);
void ibx_arena_view_close(struct ibx_arena_view *view);

/* Creates a memfd whose size nobody can change. Returns it, or a negative code. */
int ibx_memfd_create(const char *name, size_t size);
