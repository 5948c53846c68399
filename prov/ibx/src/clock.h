// SPDX-License-Identifier: BSD-2-Clause
/* Monotonic time in milliseconds. */
#pragma once

#include <stdint.h>
#include <sys/random.h>
#include <time.h>

#define IBX_NEVER INT64_MAX

static inline int64_t ibx_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

/* From half of the time to all of it, so that those who failed together do not return together. */
static inline int64_t ibx_jitter(int64_t time)
{
	uint16_t draw = 0;

	getentropy(&draw, sizeof(draw));
	return time - (time * draw >> 17);
}

/* A negative timeout has no end. The extra millisecond covers what ibx_now() rounds away. */
static inline int64_t ibx_deadline(int timeout)
{
	return timeout < 0 ? IBX_NEVER : ibx_now() + timeout + (timeout > 0);
}
