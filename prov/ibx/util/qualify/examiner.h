// SPDX-License-Identifier: BSD-2-Clause
/* Runs the checks, each on a new link, and enters them in the report. */
#pragma once

#include <jansson.h>

#include "link.h"

/* Adds a check to the report. It counts as failed until its end, in case that never comes. */
json_t *examiner_begin(const char *id);

/* Enters the outcome. */
void examiner_end(json_t *entry, bool passed);

/* Takes the host and the inline size from the plan. */
void examiner_run(struct link_plan plan, const char *pattern);
