// SPDX-License-Identifier: BSD-2-Clause
/* What is refused on GPU memory, and what happens when its driver fails. */
#include <string.h>

#include "harness.h"

RDM_TEST(gpu_failure, atomics_are_refused)
{
	FOR_WAYS(way) {
		const struct region *own = &near_gpu.region, *target;
		uint64_t word = 1;

		connect_gpus(way, (struct options){ 0 });
		target = far.memory;
		check_eq(fi_atomic(near.ep, own->bytes, 1, own->desc, near.peer, target->address,
				   target->key, FI_UINT64, FI_SUM, NULL),
			 -FI_EOPNOTSUPP);
		check_eq(fi_fetch_atomic(near.ep, &word, 1, NULL, own->bytes, own->desc, near.peer,
					 target->address, target->key, FI_UINT64, FI_SUM, NULL),
			 -FI_EOPNOTSUPP);
		check_eq(fi_compare_atomic(near.ep, &word, 1, NULL, own->bytes, own->desc, &word,
					   NULL, near.peer, target->address, target->key, FI_UINT64,
					   FI_CSWAP, NULL),
			 -FI_EOPNOTSUPP);
		post_atomic(&near, FI_SUM, 1, .region = &far_gpu.region, .id = 1);
		expect_error(near.tx, 1, FI_EACCES);
		expect_zero(far_gpu.view, 8);
		post_atomic(&near, FI_SUM, 1, .id = 2);
		expect_done(near.tx, 2);
	}
}

RDM_TEST(gpu_failure, a_copy_that_fails_ends_its_operation_alone)
{
	const size_t sizes[] = { SMALL, PUSHED, GIANT };

	connect_gpus(P2P_DISABLED, (struct options){ 0 });
	FOR_EACH(size, sizes) {
		gpu->failing_copy = 1;
		post(&far, RECV, *size, .local_region = &far_gpu.region, .id = 2);
		post(&near, SEND, *size, .id = 1);
		expect_error(far.rx, 2, FI_EIO);
		expect_done(near.tx, 1);
		gpu->failing_copy = 1;
		post(&near, READ, *size, .local_region = &near_gpu.region, .id = 3);
		expect_error(near.tx, 3, FI_EIO);
		gpu->failing_copy = 1;
		post(&near, WRITEDATA, *size, .local_region = &near_gpu.region, .id = 4);
		expect_error(near.tx, 4, FI_EIO);
	}
	gpu->failing_copy = 1;
	post(&near, SEND, PUSHED, .local_region = &near_gpu.region, .id = 5);
	expect_error(near.tx, 5, FI_EIO);
	expect_nothing(&far);
	expect_traffic(&near);
	check_eq(statistics_of(near.ep).connections_lost, 0);
}

RDM_TEST(gpu_failure, a_message_that_cannot_go_on_fails_at_both_ends)
{
	for (int copy = 1; copy < 4; copy += 2) {
		connect_gpus(P2P_DISABLED, (struct options){ 0 });
		gpu->failing_copy = copy;
		post(&far, RECV, GIANT, .id = 2);
		post(&near, SEND, GIANT, .local_region = &near_gpu.region, .id = 1);
		expect_error(near.tx, 1, FI_EIO);
		check(is_loss(next_completion(far.rx).err));
	}
}

RDM_TEST(gpu_failure, a_write_that_cannot_go_on_brings_no_cq_data)
{
	connect_gpus(P2P_DISABLED, (struct options){ 0 });
	gpu->failing_copy = 3;
	post(&near, WRITEDATA, GIANT, .local_region = &near_gpu.region, .id = 1);
	expect_error(near.tx, 1, FI_EIO);
	expect_nothing(&far);
}

RDM_TEST(gpu_failure, closing_in_mid_stream_leaves_nothing_behind)
{
	FOR_WAYS(way) {
		connect_gpus(way, (struct options){ 0 });
		expect_traffic(&near);
		for (int i = 0; i < 8; i++) {
			post(&far, RECV, GIANT, .local_region = &far_gpu.region, .id = 2);
			post(&near, SEND, GIANT, .local_region = &near_gpu.region, .id = 1);
			post(&near, i % 2 ? READ : WRITE, GIANT, GIANT, GIANT, &near_gpu.region,
			     .id = 1);
		}
		drive_both(&near);
		close_early(&near, &near.ep->fid);
		memcpy(near.memory->bytes, near_gpu.view, GPU_MEMORY_SIZE);
		drive(&far);
		expect_same(near_gpu.view, near.memory->bytes, GPU_MEMORY_SIZE);
	}
}

RDM_TEST(gpu_failure, bad_buffers_are_refused)
{
	const struct region *own = &near_gpu.region;

	connect_gpus(DESCRIBED, (struct options){ 0 });
	check_eq(fi_send(near.ep, own->bytes + 1, own->size, own->desc, near.peer, NULL),
		 -FI_EINVAL);
	check_eq(fi_recv(near.ep, own->bytes - 1, 8, own->desc, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	gpu->free(near_gpu.allocation);
	check_eq(fi_send(near.ep, own->bytes, 8, own->desc, near.peer, NULL), -FI_EINVAL);
	connect_pair((struct options){ 0 });
	check_eq(try_post(&near, SENDMSG, 8, .flags = FI_HMEM), -FI_EBADFLAGS);
	check_eq(try_post(&near, RECVMSG, 8, .flags = FI_HMEM), -FI_EBADFLAGS);
}

RDM_TEST(gpu_failure, a_driver_that_cannot_say_where_a_buffer_lies_fails_the_call)
{
	connect_gpus(UNDESCRIBED, (struct options){ 0 });
	gpu->has_faulted = true;
	FOR_CALLS(call, SEND, RECVMSG) {
		situation("%s", call_name(call));
		check_eq(result_of(&near, call, SMALL, .local_region = &near_gpu.region), -FI_EIO);
	}
}
