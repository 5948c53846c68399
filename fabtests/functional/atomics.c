// SPDX-License-Identifier: BSD-2-Clause
#include <stdio.h>

#include "common/atomic.h"

static void try_form(struct ft_link *link, enum ft_atomic_form form)
{
	bool comparing = form == FT_COMPARE_ATOMIC;
	enum fi_op first = comparing ? FI_CSWAP : FI_MIN;
	enum fi_op last = comparing ? FI_MSWAP : FI_ATOMIC_WRITE;
	struct ft_atomic atomic = { .form = form };
	size_t offered = 0, elements = 0;

	for (atomic.op = first; atomic.op <= last; atomic.op++) {
		for (atomic.type = FI_INT8; atomic.type <= FI_DOUBLE; atomic.type++) {
			size_t before = elements;

			for (unsigned int i = 0; i < link->options.iterations; i++)
				elements += ft_atomic(link, &atomic);
			offered += elements > before;
		}
	}
	if (!offered)
		ft_fail("%s: the provider offers no operation", ft_atomic_name(form));
	printf("  %-20s %zu pairs of operation and type, %zu elements verified\n",
	       ft_atomic_name(form), offered, elements);
}

int main(int argc, char **argv)
{
	struct ft_link link = { 0 };

	ft_parse_options(&link.options, argc, argv,
			 "Tries every atomic operation offered on integers, float and double.");
	ft_open(&link, FI_ATOMIC);
	for (enum ft_atomic_form form = FT_ATOMIC; form <= FT_COMPARE_ATOMIC; form++)
		try_form(&link, form);
	ft_close(&link);
	return 0;
}
