// SPDX-License-Identifier: BSD-2-Clause
/* The process's mappings, as the kernel sees them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The end is not part of it. */
struct ibx_range {
	uintptr_t start, end;
};

struct ibx_mapping {
	struct ibx_range range;
	/* Private, and with no file behind it: only this process can take its pages away. */
	bool anonymous;
	bool writable;
};

/* Returns false to end the visit. */
typedef bool ibx_mapping_visitor(const struct ibx_mapping *mapping, void *arg);

/* Visits the mappings that overlap the range, from the lowest. Without /proc there are none. */
void ibx_maps_visit(struct ibx_range range, ibx_mapping_visitor *visit, void *arg);

static inline bool ibx_ranges_overlap(struct ibx_range a, struct ibx_range b)
{
	return a.start < b.end && b.start < a.end;
}

static inline bool ibx_range_contains(struct ibx_range outer, struct ibx_range inner)
{
	return outer.start <= inner.start && inner.end <= outer.end;
}
