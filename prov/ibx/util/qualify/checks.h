// SPDX-License-Identifier: BSD-2-Clause
/* Every check, in the order in which they run. */
#pragma once

#include <jansson.h>

#include "link.h"

struct check {
	/* A group, a slash and a name. NULL ends the list. */
	const char *id;
	enum link_kind kind;
	enum operation operation;
	unsigned int flags;
	bool (*try)(struct work work, json_t *entry);
	/* What is assumed, unless the id says it all. */
	const char *claim;
};

extern const struct check checks[];

/* ibx does without a trait, so a device that lacks one does not fail. */
bool check_is_trait(const struct check *check);

/* The pattern has the shell's wildcards, or is a group. NULL chooses all. */
bool check_is_chosen(const struct check *check, const char *pattern);
int checks_count(const char *pattern);

bool checks_share_group(const struct check *a, const struct check *b);
