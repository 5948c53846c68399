/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A set of address ranges that may overlap. Each operation takes time in the logarithm of its size.
 */
#pragma once

#include "cache/maps.h"

/* Lives inside its object. The range must not change while it is in a set. */
struct ibx_interval {
	struct ibx_range range;
	struct ibx_interval *below, *above;
	/* The highest end among itself and its descendants. */
	uintptr_t reach;
};

/* Empty when zeroed. */
struct ibx_intervals {
	struct ibx_interval *root;
};

void ibx_intervals_add(struct ibx_intervals *set, struct ibx_interval *interval);
void ibx_intervals_remove(struct ibx_intervals *set, struct ibx_interval *interval);

/* The lowest that overlaps the range and comes after `after`, which may be NULL. */
struct ibx_interval *ibx_intervals_next(const struct ibx_intervals *set, struct ibx_range range,
					const struct ibx_interval *after);

/* What to search for in place of a range, to find only the intervals that contain all of it. */
static inline struct ibx_range ibx_intervals_around(struct ibx_range range)
{
	return (struct ibx_range){ range.end - 1, range.start + 1 };
}

/* The loop's body may remove the interval that it is at, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `at` is a name to declare. */
#define IBX_INTERVALS_FOREACH(at, set, range) \
	for (struct ibx_interval *at = ibx_intervals_next(set, range, NULL), *at##_next; \
	     at && (at##_next = ibx_intervals_next(set, range, at), true); at = at##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
