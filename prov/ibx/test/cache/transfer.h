/* SPDX-License-Identifier: BSD-2-Clause */
/* Transfers between a buffer that has no descriptor and the registered memory of the other side. */
#pragma once

#include "../harness/operation.h"

/* Large enough to be registered at first sight, and whole pages of any size. */
enum { BUFFER_SIZE = 2 * 65536, PAGE_LIMIT = 65536 };

/* SEND, RECV, WRITEMSG and READ. */
extern const enum call buffer_calls[4];

/* Whether this device has such a call look for its buffer in the cache. */
bool uses_cache(enum call call);
#define FOR_CACHED_CALLS(call) \
	FOR_EACH(call, buffer_calls) \
		if (uses_cache(*(call)))

/*
 * Connects `near` and `far` by RDM, on a kernel that has no guards. Unless the test has set a
 * lifetime, nothing expires.
 */
void connect_for_cache(void);

/* Transfers bytes that no earlier call has, and returns whether those arrived. */
bool arrives(struct side *side, enum call call, uint8_t *bytes, size_t size);

/* The same for a buffer that may have a descriptor. */
bool arrives_by(struct side *side, enum call call, const struct region *buffer, size_t size);

/* Checks that they arrive from or at `near`, and returns the number of registrations made. */
int registrations_for(enum call call, uint8_t *bytes, size_t size);

/* Checks that the buffer is registered at most once more, however often it is used. */
void expect_cached(enum call call, uint8_t *bytes, size_t size);

/* Untouched pages, at an address that nothing else will take while they are unmapped. */
uint8_t *map_apart(size_t size);
void map_again(uint8_t *bytes, size_t size);

/* Whether a registration holds on to pages. On softverbs it only names their addresses. */
bool device_pins(void);
