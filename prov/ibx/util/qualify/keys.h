// SPDX-License-Identifier: BSD-2-Clause
/* The peer's side of the checks of keys: it lends a small part of its arena, on plain verbs. */
#pragma once

#include "arena.h"
#include "link.h"

enum { LENT_OFFSET = LARGEST_PAGE_SIZE, LENT_SIZE = 4096 };

enum loan {
	LOAN_REGION,
	LOAN_READ_ONLY_REGION,
	LOAN_REGION_AT_ZERO,
	/* A window covers the first half, and once it has moved the second. */
	LOAN_WINDOW_1,
	LOAN_WINDOW_2,
	/* These change the loan before them. */
	LOAN_MOVE_WINDOW,
	LOAN_END,
};

/* Gives the key, and the address that the arena's first byte would have under it. */
bool keys_lend(enum loan loan, struct target *target);
