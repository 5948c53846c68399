// SPDX-License-Identifier: BSD-2-Clause
/* The process's mappings, as the kernel sees them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

/* The end is not part of it. */
struct ibx_range {
	uintptr_t start, end;
};

struct ibx_mapping {
	struct ibx_range range;
	/* Private, and with no file behind it: only this process can take its pages away. */
	bool anonymous;
	bool readable, writable;
};

/* Returns false to end the visit. */
typedef bool ibx_mapping_visitor(const struct ibx_mapping *mapping, void *arg);

/* Visits the mappings that overlap the range, from the lowest. Without /proc there are none. */
void ibx_maps_visit(struct ibx_range range, ibx_mapping_visitor *visit, void *arg);

/* The longest part of the range that is all mapped, and writable if that is asked. May be empty. */
struct ibx_range ibx_maps_longest_run(struct ibx_range range, bool writable);

static inline bool ibx_ranges_overlap(struct ibx_range a, struct ibx_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool ibx_range_contains(struct ibx_range outer, struct ibx_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}

#define IBX_ALL_ADDRESSES ((struct ibx_range){ 0, UINTPTR_MAX })

/* The smallest range that contains both. */
static inline struct ibx_range ibx_range_span(struct ibx_range a, struct ibx_range b)
{
	return (struct ibx_range){ a.start < b.start ? a.start : b.start,
				   a.end > b.end ? a.end : b.end };
}

/* What two that overlap have in common. */
static inline struct ibx_range ibx_range_overlap(struct ibx_range a, struct ibx_range b)
{
	return (struct ibx_range){ a.start > b.start ? a.start : b.start,
				   a.end < b.end ? a.end : b.end };
}

static inline struct ibx_range ibx_range_pages(struct ibx_range bytes)
{
	uintptr_t mask = getpagesize() - 1;

	return (struct ibx_range){ bytes.start & ~mask, (bytes.end + mask) & ~mask };
}
