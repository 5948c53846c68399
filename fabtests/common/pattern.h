/* SPDX-License-Identifier: BSD-2-Clause */
/* Bytes that depend on their place and on a seed, so that stale or misplaced data shows. */
#ifndef FT_PATTERN_H
#define FT_PATTERN_H

#include <stddef.h>
#include <stdint.h>

static inline uint8_t ft_pattern_at(size_t place, uint32_t seed)
{
	return ((uint32_t)place * 0x9e3779b1u + seed * 0x85ebca6bu) >> 24;
}

static inline void ft_pattern_fill(uint8_t *bytes, size_t size, uint32_t seed)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = ft_pattern_at(i, seed);
}

/* How many leading bytes are right. */
static inline size_t ft_pattern_length(const uint8_t *bytes, size_t size, uint32_t seed)
{
	size_t good = 0;

	while (good < size && bytes[good] == ft_pattern_at(good, seed))
		good++;
	return good;
}

#endif
