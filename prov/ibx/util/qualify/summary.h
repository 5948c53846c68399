// SPDX-License-Identifier: BSD-2-Clause
/* The report of --qualify as text. */
#pragma once

#include <jansson.h>

void print_qualification(json_t *report);
