/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "compiler.h"

/* Zeroed memory for what every call writes: it shares no cache line with another thread's. */
static inline void *ibx_allocate_apart(size_t size)
{
	void *memory;

	size += -size % IBX_CACHE_LINE;
	return posix_memalign(&memory, IBX_CACHE_LINE, size) ? NULL : memset(memory, 0, size);
}
