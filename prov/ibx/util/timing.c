// SPDX-License-Identifier: BSD-2-Clause
#include "timing.h"

#include <stdlib.h>
#include <time.h>

double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int compare_times(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

double median(double *times, int count)
{
	qsort(times, count, sizeof(*times), compare_times);
	return times[count / 2];
}
