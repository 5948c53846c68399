/* SPDX-License-Identifier: BSD-2-Clause */
/* Formats the device's messages. Takes no lock, so it may be called under any. */
#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "settings.h"

__attribute__((format(printf, 1, 0))) static void write_line(const char *format, va_list arguments)
{
	int saved = errno;
	char line[512];
	size_t length = snprintf(line, sizeof(line), "softverbs[%d]: ", getpid());

	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): both callers start the list. */
	length += vsnprintf(line + length, sizeof(line) - length, format, arguments);
	length = sv_min(length, sizeof(line) - 1);
	line[length++] = '\n';
	while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
		;
	errno = saved;
}

void sv_report(const char *format, ...)
{
	va_list arguments;

	if (sv_settings.quiet)
		return;
	va_start(arguments, format);
	write_line(format, arguments);
	va_end(arguments);
}

void sv_complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_line(format, arguments);
	va_end(arguments);
}
