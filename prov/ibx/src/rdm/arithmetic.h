// SPDX-License-Identifier: BSD-2-Clause
/* The atomic operations on every datatype, as the target's CPU executes them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "link/wire.h"

/* The size of one element, or 0 if the operation does not exist in this call for this datatype. */
size_t ibx_atomic_element_size(unsigned int datatype, unsigned int op, enum ibx_atomic_call call);

/*
 * Applies a valid operation to size bytes of target, each element atomically, and leaves what was
 * there before in result. Only target needs to be aligned, and is merely slower if it is not.
 */
void ibx_atomic_apply(unsigned int datatype, unsigned int op, char *target, const char *operand,
		      const char *compare, char *result, size_t size);
