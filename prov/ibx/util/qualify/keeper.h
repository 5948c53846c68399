// SPDX-License-Identifier: BSD-2-Clause
/*
 * Forks the workers, passes their orders and answers on, and kills them. It never opens a device,
 * since its children could then not use that.
 */
#pragma once

#include "child.h"

extern struct child keeper;

/* Call it before libfabric starts. */
bool keeper_start(void);
void keeper_stop(void);
