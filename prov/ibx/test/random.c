// SPDX-License-Identifier: BSD-2-Clause
/* Random operations with random flags, on randomly configured endpoints, against a model. */
#include "harness/mix.h"

TEST_EACH_TYPE(random, mixes_move_every_byte_and_end_once)
{
	const char *asked = getenv("IBX_TEST_SEEDS");
	uint64_t seeds = asked ? strtoull(asked, NULL, 10) : 12;

	for (uint64_t first = 0; first < seeds; first++) {
		uint64_t seed = first;

		situation("seed %lu", first);
		connect_pair(random_options(&seed));
		for (int round = 0; round < 3; round++)
			check(!run_mix(&seed, false));
	}
}
