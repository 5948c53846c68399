// SPDX-License-Identifier: BSD-2-Clause
/* Numbers with units, as people type them: in any letter case, and with stray spaces. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes 65536, 64k, 64 KB, 64KiB and 1.5G. Each unit is 1024 of the one before. */
bool ibx_parse_size(const char *text, uint64_t *bytes);

/* Takes 1500ms, 30s, 2 min, 0.5h and 1d. A bare number is seconds. */
bool ibx_parse_duration(const char *text, uint64_t *milliseconds);

/* Takes 100-199, 100:199, 100..199, and 100 for a range of one. The first may exceed the last. */
bool ibx_parse_range(const char *text, uint64_t *first, uint64_t *last);
