// SPDX-License-Identifier: BSD-2-Clause
/* ibx_info --qualify: tries all that ibx asks of a device, and gives a verdict. */
#pragma once

#include <stdbool.h>

struct qualify_options {
	/* With no host, the peer is a child process. */
	const char *host, *port;
	/* A pattern for the checks to run, or NULL. */
	const char *only;
	/* In milliseconds. */
	int timeout;
};

/* Fills in the report, and returns the verdict. libfabric must not have started. */
bool qualify(const struct qualify_options *options);
