/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps the process's mappings from multiplying.
 *
 * The kernel merges new anonymous memory with its neighbour, but not with one that is watched, and
 * then never again. A *seam* is an address at which two such mappings meet. Seams are counted as
 * the mappings beside them come to be watched, and beyond a limit none is watched that would add
 * one.
 */
#pragma once

#include "cache/maps.h"
#include "hash.h"

/* Empty when zeroed, and for one thread at a time. */
struct ibx_seams {
	struct ibx_hash by_address;
	/* The one that was looked at longest ago comes first. */
	struct ibx_list by_age;
};

/* Counts the seams of an anonymous mapping. Returns false if there would be more than limit. */
bool ibx_seams_admit(struct ibx_seams *seams, struct ibx_range mapping, size_t limit);

void ibx_seams_clear(struct ibx_seams *seams);
