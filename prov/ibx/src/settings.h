// SPDX-License-Identifier: BSD-2-Clause
/* The FI_IBX_* settings. One table in settings.c defines them all. */
#pragma once

#include <stdint.h>

/* Times are in milliseconds, and sizes in bytes. */
struct ibx_settings {
	uint64_t peer_timeout, connect_timeout;
	uint64_t unexpected_limit;
	uint64_t cache_size, cache_entries, cache_lifetime;
};

/* Constant once the provider is loaded. */
extern struct ibx_settings ibx_settings;

void ibx_settings_read(void);
