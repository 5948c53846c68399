// SPDX-License-Identifier: BSD-2-Clause
/* The boundary at which verbs' errors become libfabric's. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Logs a failed call, whose cause is in errno, and returns the negative code for it. */
int ibx_log_errno(const char *call);

static inline int ibx_errno(const char *call)
{
	int code = ibx_log_errno(call);

	if (code >= 0)
		__builtin_unreachable();
	return code;
}

/* The same for the calls that return their errno. Passes 0 through. */
int ibx_result(const char *call, int result);

/* The positive libfabric code for a failed completion. */
int ibx_status_code(enum ibv_wc_status status, bool receive);
