// SPDX-License-Identifier: BSD-2-Clause
/* The report as text, for people. */
#pragma once

#include <jansson.h>

void print_diagnosis(json_t *report);
void print_check(json_t *report);
