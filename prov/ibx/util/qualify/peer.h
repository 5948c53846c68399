// SPDX-License-Identifier: BSD-2-Clause
/* The examiner's way to its worker: through its own keeper, or through a listener. */
#pragma once

#include <jansson.h>

#include "order.h"

/* From here on, orders go to the listener. Gives its description of its host. */
bool peer_use_listener(struct node *node, const union ibx_address *address, json_t **host);

/* Lets the listener go, if there is one. */
void peer_leave(void);

/* Whether no order can reach the keeper any more. */
bool peer_is_lost(void);

bool peer_start(struct order order);

/* Waits for the answer to the last order, and drives the link meanwhile. It may be NULL. */
bool peer_finish(struct answer *answer);

bool peer_ask(struct order order, struct answer *answer);

/* For the orders that take work, and give nothing. */
bool peer_do(enum command command, const struct work *work);
