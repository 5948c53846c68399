// SPDX-License-Identifier: BSD-2-Clause
#include "common/report.h"

#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void ft_exit(int status, const char *format, ...)
{
	va_list arguments;

	fflush(stdout);
	fprintf(stderr, "%s: ", program_invocation_short_name);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	/* Objects are still open, so libfabric's destructors must not run. */
	_exit(status);
}

void ft_fail_call(long result, const char *call)
{
	ft_fail("%.*s: %s", (int)strcspn(call, "("), call, fi_strerror(-result));
}

void *ft_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		ft_fail("cannot allocate %zu bytes", size);
	return memory;
}
