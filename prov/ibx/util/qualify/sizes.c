// SPDX-License-Identifier: BSD-2-Clause
#include "sizes.h"

#include <stdlib.h>

#include "arena.h"
#include "compiler.h"
#include "link.h"
#include "link/wire.h"

static uint32_t port_mtu;

void sizes_set_mtu(uint32_t mtu)
{
	port_mtu = mtu;
}

static int compare_sizes(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

int sizes_list(uint32_t sizes[MOST_SIZES])
{
	int largest = ibx_min(tested.own.largest, tested.peer.largest), last = -1, count = 0;
	int header = tested.plan.kind == LINK_RDM ? sizeof(struct ibx_header) : 0;
	int inlined = tested.plan.inline_size, mtu = port_mtu;
	int boundaries[] = { 0,	      8,	inlined - header, inlined,   mtu - header, mtu,
			     8 << 10, 32 << 10, 64 << 10,	  256 << 10, largest };

	_Static_assert(3 * ibx_count(boundaries) <= MOST_SIZES, "each gives up to three sizes");
	qsort(boundaries, ibx_count(boundaries), sizeof(*boundaries), compare_sizes);
	for (size_t i = 0; i < ibx_count(boundaries); i++) {
		/* The largest size is no boundary unless the link has set it. */
		int from = boundaries[i] == LARGEST_SIZE ? LARGEST_SIZE : boundaries[i] - 1;

		for (int size = from; size <= boundaries[i] + 1 && size <= largest; size++)
			if (size > last)
				sizes[count++] = last = size;
	}
	return count;
}
