// SPDX-License-Identifier: BSD-2-Clause
/* A treap: ordered by start, and kept shallow by priorities that are as good as random. */
#include "cache/intervals.h"

#include "compiler.h"

static uint64_t priority(const struct ibx_interval *interval)
{
	uint64_t bits = (uintptr_t)interval * UINT64_C(0x9e3779b97f4a7c15);

	return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static bool precedes(const struct ibx_interval *a, const struct ibx_interval *b)
{
	return a->range.start != b->range.start ? a->range.start < b->range.start :
						  (uintptr_t)a < (uintptr_t)b;
}

static struct ibx_interval *update_reach(struct ibx_interval *top)
{
	top->reach = ibx_max(top->range.end, ibx_max(top->below ? top->below->reach : 0,
						     top->above ? top->above->reach : 0));
	return top;
}

/* Parts a tree into what precedes the pivot, and the rest. */
static void split(struct ibx_interval *top, const struct ibx_interval *pivot,
		  struct ibx_interval **below, struct ibx_interval **above)
{
	if (!top) {
		*below = *above = NULL;
	} else if (precedes(top, pivot)) {
		split(top->above, pivot, &top->above, above);
		*below = update_reach(top);
	} else {
		split(top->below, pivot, below, &top->below);
		*above = update_reach(top);
	}
}

static struct ibx_interval *join(struct ibx_interval *below, struct ibx_interval *above)
{
	if (!below || !above)
		return below ? below : above;
	if (priority(below) > priority(above)) {
		below->above = join(below->above, above);
		return update_reach(below);
	}
	above->below = join(below, above->below);
	return update_reach(above);
}

static struct ibx_interval *without(struct ibx_interval *top, struct ibx_interval *interval)
{
	if (top == interval)
		return join(top->below, top->above);
	if (precedes(interval, top))
		top->below = without(top->below, interval);
	else
		top->above = without(top->above, interval);
	return update_reach(top);
}

static struct ibx_interval *search(struct ibx_interval *top, struct ibx_range range,
				   const struct ibx_interval *after)
{
	for (; top && top->reach > range.start; top = top->above) {
		struct ibx_interval *found;

		if (after && !precedes(after, top))
			continue;
		found = search(top->below, range, after);
		if (found || top->range.start >= range.end)
			return found;
		if (top->range.end > range.start)
			return top;
	}
	return NULL;
}

void ibx_intervals_add(struct ibx_intervals *set, struct ibx_interval *interval)
{
	struct ibx_interval *below, *above;

	interval->below = interval->above = NULL;
	split(set->root, interval, &below, &above);
	set->root = join(join(below, update_reach(interval)), above);
}

void ibx_intervals_remove(struct ibx_intervals *set, struct ibx_interval *interval)
{
	set->root = without(set->root, interval);
}

struct ibx_interval *ibx_intervals_next(const struct ibx_intervals *set, struct ibx_range range,
					const struct ibx_interval *after)
{
	return search(set->root, range, after);
}
