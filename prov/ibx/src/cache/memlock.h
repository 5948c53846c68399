/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How the limit on locked memory is shared out.
 *
 * The first endpoints get queues of full size, out of a quarter of the limit. Later ones get
 * smaller queues, and at last the smallest that work, so that the rest is left for the application.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* The limit, or SIZE_MAX if none binds this process. */
size_t ibx_lockable_size(void);

/* What the buffers of an endpoint that is enabled now should take at most. */
size_t ibx_memlock_share(void);

/* Whether endpoints may pin this much more than they need to work at all. */
bool ibx_memlock_can_spare(size_t size);

/* Counts the buffers that endpoints have pinned, or with a negative size unpinned. */
void ibx_memlock_count(ssize_t size);
