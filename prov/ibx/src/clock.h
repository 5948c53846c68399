// SPDX-License-Identifier: BSD-2-Clause
/* Monotonic time in milliseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define IBX_NEVER INT64_MAX

static inline int64_t ibx_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

/* A negative timeout has no end. The extra millisecond covers what ibx_now() rounds away. */
static inline int64_t ibx_deadline(int timeout)
{
	return timeout < 0 ? IBX_NEVER : ibx_now() + timeout + (timeout > 0);
}
