/* SPDX-License-Identifier: BSD-2-Clause */
/* How these programs fail: one line on stderr, and a non-zero status. */
#ifndef FT_REPORT_H
#define FT_REPORT_H

#include <stddef.h>

#define FT_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Makes a libfabric call that must not fail, and gives its result. */
#define FT_TRY(call) ft_check_result(call, #call)

enum { FT_FAILED = 1, FT_BAD_USAGE = 2 };

__attribute__((noreturn, format(printf, 2, 3))) void ft_exit(int status, const char *format, ...);
#define ft_fail(...) ft_exit(FT_FAILED, __VA_ARGS__)

__attribute__((noreturn)) void ft_fail_call(long result, const char *call);

static inline long ft_check_result(long result, const char *call)
{
	if (result < 0)
		ft_fail_call(result, call);
	return result;
}

/* Zeroed memory, or the end of the program. */
void *ft_allocate(size_t size);

#endif
