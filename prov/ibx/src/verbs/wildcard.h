/* SPDX-License-Identifier: BSD-2-Clause */
/* Listening at every address of the host, which takes in those that the settings leave out. */
#pragma once

#include "verbs/connection.h"

bool ibx_wildcard_listens(const struct ibx_connection *listener);

/* Whether ibx may use the port and the interface through which a request came. Logs if not. */
bool ibx_wildcard_admits(const struct ibx_connection *listener, struct rdma_cm_id *request);
