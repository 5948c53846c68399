// SPDX-License-Identifier: BSD-2-Clause
/* The listener's side of --qualify: it passes orders to its keeper, and the answers back. */
#pragma once

#include "../node.h"

/* Takes the bytes of REQUEST_QUALIFY. Returns true once the examiner has said goodbye. */
bool relay_serve(struct node *node, const void *request, size_t size);
