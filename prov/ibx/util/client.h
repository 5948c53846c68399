// SPDX-License-Identifier: BSD-2-Clause
/*
 * The active side of a check: each kind of transfer, verified and timed, as a step of the report.
 */
#pragma once

#include "node.h"

/* Adds a step without a time to the report, with the node's error if it did not pass. */
bool report_step(struct node *node, const char *name, bool passed);

/* Connects an open node to the listener. */
bool client_greet(struct node *node, const union ibx_address *listener);

/* Takes an open node, and stops at the first step that fails. */
bool client_run(struct node *node, const union ibx_address *listener);
