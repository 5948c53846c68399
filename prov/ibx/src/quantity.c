// SPDX-License-Identifier: BSD-2-Clause
#include "quantity.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

enum { SPELLINGS = 6 };

struct unit {
	uint64_t factor;
	const char *spellings[SPELLINGS];
};

static const char *skip_spaces(const char *text)
{
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

static bool is_spelt(const struct unit *unit, const char *text)
{
	for (int i = 0; i < SPELLINGS && unit->spellings[i]; i++) {
		size_t length = strlen(unit->spellings[i]);

		if (!strncasecmp(text, unit->spellings[i], length) && !*skip_spaces(text + length))
			return true;
	}
	return false;
}

/* Returns what follows the number and its spaces, or NULL if there is no number. */
static const char *read_number(const char *text, uint64_t *number)
{
	char *end;

	text = skip_spaces(text);
	errno = 0;
	*number = strtoull(text, &end, 10);
	return isdigit((unsigned char)*text) && !errno ? skip_spaces(end) : NULL;
}

/* Rounds up, so that no amount becomes nothing. Each digit is a tenth of the one before it. */
static uint64_t fraction_of(uint64_t factor, const char *digits, size_t count)
{
	uint64_t part = 0;

	while (count--)
		part = (part + (digits[count] - '0') * factor + 9) / 10;
	return part;
}

/* The units end with one whose factor is 0. */
static bool parse(const char *text, const struct unit *unit, uint64_t *value)
{
	const char *start = skip_spaces(text), *fraction = start + strspn(start, DIGITS);
	bool has_point = *fraction == '.';
	size_t digits = has_point ? strspn(++fraction, DIGITS) : 0;
	uint64_t whole = 0;

	if ((has_point && !digits) || (*start != '.' && !read_number(start, &whole)))
		return false;
	while (unit->factor && !is_spelt(unit, skip_spaces(fraction + digits)))
		unit++;
	/* The smallest unit has no parts, so a point there would be meant to set off thousands. */
	if (!unit->factor || (has_point && unit->factor == 1))
		return false;
	return !__builtin_mul_overflow(whole, unit->factor, value) &&
	       !__builtin_add_overflow(*value, fraction_of(unit->factor, fraction, digits), value);
}

bool ibx_parse_size(const char *text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{ 1, { "", "b" } },
		{ UINT64_C(1) << 10, { "k", "kb", "kib" } },
		{ UINT64_C(1) << 20, { "m", "mb", "mib" } },
		{ UINT64_C(1) << 30, { "g", "gb", "gib" } },
		{ UINT64_C(1) << 40, { "t", "tb", "tib" } },
		{ 0 },
	};

	return parse(text, units, bytes);
}

bool ibx_parse_duration(const char *text, uint64_t *milliseconds)
{
	static const struct unit units[] = {
		{ 1, { "ms", "msec" } },
		{ 1000, { "", "s", "sec", "secs", "second", "seconds" } },
		{ 60000, { "m", "min", "mins", "minute", "minutes" } },
		{ 3600000, { "h", "hr", "hrs", "hour", "hours" } },
		{ 86400000, { "d", "day", "days" } },
		{ 0 },
	};

	return parse(text, units, milliseconds);
}

bool ibx_parse_range(const char *text, uint64_t *first, uint64_t *last)
{
	text = read_number(text, first);
	*last = *first;
	if (text && (*text == '-' || *text == ':'))
		text = read_number(text + 1, last);
	else if (text && !strncmp(text, "..", 2))
		text = read_number(text + 2, last);
	return text && !*text;
}
