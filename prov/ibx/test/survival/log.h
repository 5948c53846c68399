// SPDX-License-Identifier: BSD-2-Clause
/* Catches what ibx logs. */
#pragma once

#include <stdbool.h>

/* Before the process first uses libfabric. It lasts until the process ends. */
void capture_log(const char *level);

/* All that has been logged since the last call. */
const char *take_log(void);
