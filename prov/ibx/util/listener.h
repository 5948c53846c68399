// SPDX-License-Identifier: BSD-2-Clause
/* The passive side of a check. It serves one client. */
#pragma once

#include "node.h"

/* Listens at the host's address, or at the first that ibx offers, and fills in the name. */
bool listener_open(struct node *node, const char *host, const char *port, union ibx_address *name);

/* Waits for a client without limit, and fills in its name. Returns true once it has finished. */
bool listener_serve(struct node *node, union ibx_address *client);
