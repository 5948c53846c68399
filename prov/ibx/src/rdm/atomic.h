// SPDX-License-Identifier: BSD-2-Clause
/*
 * Atomics. A device's are not atomic against the CPU's, and exist for one type only, so each
 * travels as a packet for the target to execute, and gets one back.
 */
#pragma once

#include "rdm/link.h"

/* Returns false, having done nothing, if memory is short. */
bool ibx_atomic_hear_request(struct ibx_link *link, const struct ibx_header *header,
			     const char *payload, size_t size);
void ibx_atomic_hear_result(struct ibx_link *link, const struct ibx_header *header,
			    const char *payload, size_t size);
