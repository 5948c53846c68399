/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the benchmarks' arguments. A word that is wrong, or NULL, ends the program. */
#ifndef FT_WORDS_H
#define FT_WORDS_H

#include <stdlib.h>
#include <string.h>

#include "common/report.h"

/* Its place in a list that ends with NULL. */
static inline int ft_choice(const char *word, const char *const *choices)
{
	for (int i = 0; word && choices[i]; i++)
		if (!strcmp(word, choices[i]))
			return i;
	ft_exit(FT_BAD_USAGE, "expected a word such as %s, and got \"%s\"", choices[0],
		word ? word : "");
}

static inline long ft_number(const char *word, long most)
{
	char *end = NULL;
	long number = word ? strtol(word, &end, 10) : 0;

	if (number < 1 || number > most || *end)
		ft_exit(FT_BAD_USAGE, "expected a number from 1 to %ld, and got \"%s\"", most,
			word ? word : "");
	return number;
}

#endif
