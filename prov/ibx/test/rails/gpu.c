// SPDX-License-Identifier: BSD-2-Clause
/* The device's own copies and flushes of GPU memory, which all use the first rail. */
#include <infiniband/verbs.h>
#include <string.h>

#include "../gpu/harness.h"
#include "../stress/imports.h"
#include "harness.h"

/* Those that were made on the first rail. */
static atomic_int loopbacks;

STAND_IN(struct ibv_qp *, ibv_create_qp, (struct ibv_pd * pd, struct ibv_qp_init_attr *attr))
{
	loopbacks += attr->qp_type == IBV_QPT_RC && !strcmp(pd->context->device->name, "soft0");
	return next_ibv_create_qp(pd, attr);
}

static void move_each_way(uint32_t seed)
{
	const size_t sizes[] = { SMALL, PUSHED, GIANT };

	FOR_EACH(size, sizes) {
		fill(near_gpu.view, *size, seed);
		post(&far, RECV, *size, .local_region = &far_gpu.region, .id = 2);
		post(&near, SEND, *size, .local_region = &near_gpu.region, .id = 1);
		expect_done(near.tx, 1);
		expect_done(far.rx, 2);
		expect_filled(far_gpu.view, *size, seed);
	}
	post(&near, WRITEDATA, SMALL, .remote_region = &far_gpu.region, .id = 3);
	expect_done(near.tx, 3);
	check_eq(next_completion(far.rx).err, 0);
}

/* Each try of the device would hold up the endpoint until it had timed out. */
RDM_TEST(cable, the_driver_takes_over_from_a_device_that_cannot_reach_itself)
{
	const enum way ways[] = { DESCRIBED, P2P_PREFERRED };

	use_rails(2, "all");
	check(DIVERT(ibv_create_qp));
	FOR_EACH(way, ways) {
		if (!is_possible(*way))
			continue;
		connect_gpus(*way, (struct options){ 0 });
		move_each_way(1);
		check(loopbacks);
		cut_cable(0);
		loopbacks = 0;
		move_each_way(2);
		move_each_way(3);
		check_eq(loopbacks, 0);
		mend_cable(0);
	}
}
