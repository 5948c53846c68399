// SPDX-License-Identifier: BSD-2-Clause
#include "settings.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler.h"
#include "log.h"

struct ibx_settings ibx_settings;

static const struct setting {
	const char *name, *fallback, *help;
	size_t *value;
} settings[] = {
	{ "unexpected_limit", "1G",
	  "Memory in which an RDM endpoint keeps messages that no receive has matched. Beyond it their senders are held back",
	  &ibx_settings.unexpected_limit },
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

/* Takes 65536, 64k, 64 KB and 64KiB, in any letter case. Each unit is 1024 of the one before. */
static bool parse_size(const char *text, size_t *size)
{
	static const char units[] = "kmgt";
	const char *unit;
	size_t number;
	char *end;
	int shift = 0;

	text = skip_spaces(text);
	errno = 0;
	number = strtoull(text, &end, 10);
	if (!isdigit((unsigned char)*text) || errno)
		return false;
	text = skip_spaces(end);
	unit = *text ? strchr(units, tolower((unsigned char)*text)) : NULL;
	if (unit) {
		shift = 10 * (unit - units + 1);
		text += strncasecmp(text + 1, "ib", 2) ? 1 : 2;
	}
	text += tolower((unsigned char)*text) == 'b';
	return !*skip_spaces(text) && !__builtin_mul_overflow(number, (size_t)1 << shift, size);
}

void ibx_settings_read(void)
{
	for (const struct setting *at = settings; at < settings + ibx_count(settings); at++) {
		char *text = NULL;

		fi_param_define(&ibx_provider, at->name, FI_PARAM_STRING, "%s (default: %s)",
				at->help, at->fallback);
		fi_param_get(&ibx_provider, at->name, &text);
		if (text && parse_size(text, at->value))
			continue;
		/* Not through the log, which is silent unless it is asked for. */
		if (text)
			fprintf(stderr,
				"ibx: setting %s: \"%s\" is not a size such as 64k; using %s\n",
				at->name, text, at->fallback);
		parse_size(at->fallback, at->value);
	}
}
