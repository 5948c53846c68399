// SPDX-License-Identifier: BSD-2-Clause
/* Lists the devices, and says what stands between the kernel's and a program. */
#pragma once

#include <stdbool.h>

/* Returns whether ibx can use any of their ports. */
bool devices_report(void);
