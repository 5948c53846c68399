// SPDX-License-Identifier: BSD-2-Clause
/* Brings a client and a listener together. Each call fills in the report, and starts libfabric. */
#pragma once

#include <stdbool.h>

/* Timeouts are in milliseconds. With no host, the listener is a child process. */
bool check_connect(const char *host, const char *port, int timeout);

bool check_listen(const char *host, const char *port, int timeout);
