/* SPDX-License-Identifier: BSD-2-Clause */
/* One step that makes an atomic call both ways, and checks the target and what was fetched. */
#ifndef FT_ATOMIC_H
#define FT_ATOMIC_H

#include <rdma/fi_atomic.h>

#include "common/link.h"

enum ft_atomic_form { FT_ATOMIC, FT_INJECT_ATOMIC, FT_FETCH_ATOMIC, FT_COMPARE_ATOMIC };

struct ft_atomic {
	enum ft_atomic_form form;
	enum fi_op op;
	/* An integer type, FI_FLOAT or FI_DOUBLE. */
	enum fi_datatype type;
};

const char *ft_atomic_name(enum ft_atomic_form form);

/*
 * Works on as many elements as the provider and -S allow, and at least one. Returns that number,
 * or 0 if the provider does not offer the operation.
 */
size_t ft_atomic(struct ft_link *link, const struct ft_atomic *atomic);

#endif
