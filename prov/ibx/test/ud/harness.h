/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of how RDM uses UD beside RC. Each chooses its own profile of softverbs. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "../rdm/request.h"

static inline void set(const char *variable, const char *value)
{
	must(setenv(variable, value, true));
}

/* The defaults, as they are between two hosts. */
static inline void use_both(void)
{
	set("SOFTVERBS_PROFILE", "default");
	turn_background_on();
	use_transports("rc,ud");
}

#define BOTH_TEST(suite, name) TEST_ON(both, suite, name)

static inline uint64_t queue_pairs_of(const struct side *side)
{
	return statistics_of(side->ep).queue_pairs;
}

static inline union name without_hint(union name name)
{
	return (union name){ .in = { AF_INET, name.in.sin_port, name.in.sin_addr } };
}
