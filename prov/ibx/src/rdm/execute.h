/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target of an atomic. A device's are not atomic against the CPU's, and exist for one type
 * only, so each travels as a packet for the target's CPU to execute.
 */
#pragma once

#include "link/link.h"

/* Returns false, having done nothing, if memory is short. */
bool ibx_execute_atomic(struct ibx_link *link, const struct ibx_header *header, const char *payload,
			size_t size);
