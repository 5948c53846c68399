// SPDX-License-Identifier: BSD-2-Clause
/* Logging through libfabric, so that FI_LOG_LEVEL and FI_LOG_PROV apply. */
#pragma once

#include <errno.h>
#include <rdma/providers/fi_log.h>

extern struct fi_provider ibx_provider;

#define ibx_warn(subsystem, format, ...) \
	FI_WARN(&ibx_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)
#define ibx_info(subsystem, format, ...) \
	FI_INFO(&ibx_provider, FI_LOG_##subsystem, format "\n", ##__VA_ARGS__)

/* Logs why a call fails, and evaluates to the negative code for it to return. */
#define ibx_fail(code, subsystem, ...) \
	({ \
		ibx_warn(subsystem, __VA_ARGS__); \
		-(code); \
	})
