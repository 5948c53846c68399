/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests that are about shared memory, whatever their tier has set. */
#pragma once

#include "../rdm/device.h"
#include "../rdm/request.h"

#define SHM_TEST(suite, name) TEST_ON(shm, suite, name)

static inline uint64_t sent_by_shm(const struct side *side)
{
	return count_messages(statistics_of(side->ep).shm.sent);
}

static inline uint64_t sent_by_device(const struct side *side)
{
	return count_messages(statistics_of(side->ep).sent) - sent_by_shm(side);
}
