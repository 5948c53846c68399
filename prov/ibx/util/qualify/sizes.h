// SPDX-License-Identifier: BSD-2-Clause
/* The sizes on both sides of each boundary at which ibx or the device changes its way. */
#pragma once

#include <stdint.h>

enum { MOST_SIZES = 48 };

void sizes_set_mtu(uint32_t mtu);

/* Those that the link takes, in rising order. Returns how many there are. */
int sizes_list(uint32_t sizes[MOST_SIZES]);
