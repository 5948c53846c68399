/* SPDX-License-Identifier: BSD-2-Clause */
/* The settings that a test gives to ibx. It fails if it changes one that ibx has read. */
#pragma once

#include <stdbool.h>

/*
 * Before the first use of libfabric. The first is for a test in which a side must do nothing until
 * it is driven, as if it were stopped. The second restores the default, where a tier has changed
 * it.
 */
void turn_background_off(void);
void turn_background_on(void);

/*
 * Before the first use of libfabric, for a test that is about the device, or about shared memory.
 * Any other takes what its tier has set. Each endpoint proves its transport when it closes.
 */
void use_rc(void);
void use_shm(void);
void use_transports(const char *list);

/* For a test of RDMA, or of what is done for a process that makes no progress at all. */
void leave_out_ud(void);

/* Whether the setting allows the transport of this name. */
bool uses(const char *transport);

static inline void use_ud(void)
{
	use_transports("ud");
}

static inline bool uses_shm(void)
{
	return uses("shm");
}

/* For a test in which some messages are to take the device, though shared memory is allowed. */
extern bool transports_are_mixed;
