/* SPDX-License-Identifier: BSD-2-Clause */
/* Seeded sends, receives, peeks and cancels among a group, checked against a plain matcher. */
#pragma once

#include "request.h"

/* Opens a group of its own. */
void run_model(uint64_t seed, int steps);
