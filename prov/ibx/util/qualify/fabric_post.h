// SPDX-License-Identifier: BSD-2-Clause
/* Starts work with the call of libfabric's that a program would choose for it. */
#pragma once

#include "../node.h"
#include "work.h"

/* These return the call's result. */
long fabric_post(struct node *node, const struct work *work, struct target target);
long fabric_receive(struct node *node, const struct work *work);
