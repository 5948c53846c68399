/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests that are about shared memory, whatever their tier has set. */
#pragma once

#include "../rdm/device.h"
#include "../rdm/request.h"

#define SHM_TEST(suite, name) \
	static void suite##_##name##_on_shm(void); \
	RDM_TEST(suite, name) \
	{ \
		use_shm(); \
		suite##_##name##_on_shm(); \
	} \
	static void suite##_##name##_on_shm(void)

static inline uint64_t sent_by_shm(const struct side *side)
{
	return count_messages(statistics_of(side->ep).shm.sent);
}

static inline uint64_t sent_by_device(const struct side *side)
{
	return count_messages(statistics_of(side->ep).sent) - sent_by_shm(side);
}
