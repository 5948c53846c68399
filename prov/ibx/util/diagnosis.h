// SPDX-License-Identifier: BSD-2-Clause
/* What ibx_info does with no options: finds all that stops or slows ibx on this host. */
#pragma once

#include <stdbool.h>

/* Fills in the report, and returns whether ibx can run. The timeout is in milliseconds. */
bool diagnose(int timeout);
