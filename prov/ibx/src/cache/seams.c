// SPDX-License-Identifier: BSD-2-Clause
#include "cache/seams.h"

#include <stdlib.h>

struct seam {
	struct ibx_hash_node by_address;
	struct ibx_list by_age;
};

static bool count_side(const struct ibx_mapping *mapping, void *sides)
{
	*(int *)sides += mapping->anonymous && mapping->writable;
	return true;
}

static bool is_seam(uintptr_t address)
{
	int sides = 0;

	ibx_maps_visit((struct ibx_range){ address - 1, address + 1 }, count_side, &sides);
	return sides == 2;
}

static void forget(struct ibx_hash_node *node, void *seams)
{
	ibx_hash_remove(&((struct ibx_seams *)seams)->by_address, node);
	free(node);
}

/* A seam goes with either of its mappings, and nothing tells us. */
static void check_oldest(struct ibx_seams *seams)
{
	struct seam *seam = ibx_container(ibx_list_pop(&seams->by_age), struct seam, by_age);

	if (is_seam(seam->by_address.key))
		ibx_list_append(&seams->by_age, &seam->by_age);
	else
		forget(&seam->by_address, seams);
}

static bool admit_end(struct ibx_seams *seams, uintptr_t address, size_t limit)
{
	struct seam *seam;

	if (ibx_hash_find(&seams->by_address, address) || !is_seam(address))
		return true;
	/* Two for each that is added, so that the count follows the truth downwards too. */
	for (int i = 0; i < 2 && !ibx_list_is_empty(&seams->by_age); i++)
		check_oldest(seams);
	seam = seams->by_address.count < limit ? malloc(sizeof(*seam)) : NULL;
	if (!seam)
		return false;
	ibx_hash_add(&seams->by_address, &seam->by_address, address);
	ibx_list_append(&seams->by_age, &seam->by_age);
	return true;
}

bool ibx_seams_admit(struct ibx_seams *seams, struct ibx_range mapping, size_t limit)
{
	if (!seams->by_address.buckets) {
		if (ibx_hash_open(&seams->by_address, IBX_HASH_SMALL))
			return false;
		ibx_list_init(&seams->by_age);
	}
	return admit_end(seams, mapping.start, limit) && admit_end(seams, mapping.end, limit);
}

void ibx_seams_clear(struct ibx_seams *seams)
{
	ibx_hash_visit(&seams->by_address, forget, seams);
	ibx_hash_close(&seams->by_address);
}
