// SPDX-License-Identifier: BSD-2-Clause
/*
 * How the peer timeout is spent. A peer is alive as long as its device acknowledges, so a silent
 * connection is probed with an empty write. It takes up to two sweeps to call a connection silent,
 * and the rest of the time goes to the device's own retries.
 */
#pragma once

#include "compiler.h"
#include "settings.h"
#include "verbs/device.h"

/* Not 7, which rxe in older kernels never counts down. */
enum { IBX_RETRY_COUNT = 6 };

/* The device waits 4.096 us << this for each acknowledgement. */
static inline uint8_t ibx_ack_timeout(const struct ibx_device *device)
{
	uint64_t nanoseconds = (ibx_settings.peer_timeout - 2 * ibx_sweep_interval()) * 1000000;
	uint64_t each = nanoseconds / (IBX_RETRY_COUNT + 1);

	if (ibx_has_quirk(device, IBX_DOUBLES_TIMEOUT))
		each /= 2;
	return ibx_min(63 - __builtin_clzll(each / 4096), 31);
}
