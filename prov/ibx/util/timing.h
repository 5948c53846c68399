// SPDX-License-Identifier: BSD-2-Clause
/* Times in microseconds. */
#pragma once

double now_us(void);

/* Sorts them. */
double median(double *times, int count);
