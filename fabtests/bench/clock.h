/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef FT_CLOCK_H
#define FT_CLOCK_H

#include <time.h>

static inline double ft_nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return 1e9 * now.tv_sec + now.tv_nsec;
}

#endif
