// SPDX-License-Identifier: BSD-2-Clause
#include "outcome.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../warnings.h"

struct outcome outcome;

static void append(const char *text)
{
	strncat(outcome.reason, text, sizeof(outcome.reason) - strlen(outcome.reason) - 1);
}

void outcome_clear(void)
{
	outcome.result = RESULT_PASSED;
	*outcome.reason = '\0';
	warnings_take();
}

bool fail(const char *format, ...)
{
	const char *warnings = warnings_take();
	va_list arguments;

	outcome.result = RESULT_FAILED;
	va_start(arguments, format);
	vsnprintf(outcome.reason, sizeof(outcome.reason), format, arguments);
	va_end(arguments);
	if (*warnings) {
		append(" (");
		append(warnings);
		append(")");
	}
	return false;
}

bool not_offered(const char *what)
{
	outcome_clear();
	outcome.result = RESULT_NOT_OFFERED;
	append(what);
	return false;
}

bool failed_at(const char *format, ...)
{
	struct outcome inner = outcome;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(outcome.reason, sizeof(outcome.reason), format, arguments);
	va_end(arguments);
	append(": ");
	append(inner.reason);
	return false;
}

bool node_did(const struct node *node, bool done)
{
	return done || fail("%s", node->error);
}

bool call_did(const char *call, long code)
{
	return !code || fail("%s: %s", call, fi_strerror(labs(code)));
}

bool fail_with_errno(const char *call)
{
	return fail("%s: %s", call, strerror(errno));
}
