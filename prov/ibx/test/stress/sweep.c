// SPDX-License-Identifier: BSD-2-Clause
/* The sweeps of faults that have too many occasions for the quick tests. */
#include "../harness/check.h"
#include "life.h"

TEST_EACH_TYPE(softverbs_life, any_post_may_fail)
{
	sweep_lives("SOFTVERBS_FAIL_POST");
}

TEST_EACH_TYPE(softverbs_life, any_request_to_the_c_library_may_fail)
{
	sweep_lives(NULL);
}
