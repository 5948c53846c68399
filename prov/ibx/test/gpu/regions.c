// SPDX-License-Identifier: BSD-2-Clause
/* Regions that are more, or less, than one allocation at its own address. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

/* As a range from cuMemAddressReserve(), which is registered before cuMemMap(). */
static struct region add_unmapped_region(struct side *side, enum fi_hmem_iface iface)
{
	struct iovec iov = { gpu->allocate(GIANT, true), GIANT };

	gpu->free(iov.iov_base);
	return add_region_with(side, (struct fi_mr_attr){ &iov, 1, ALL_ACCESS, .iface = iface }, 0,
			       iov);
}

static uint8_t *map_later(const struct region *region)
{
	check_eq(gpu->allocate(GIANT, true), region->bytes);
	return gpu->view(region->bytes);
}

RDM_TEST(gpu_region, serves_calls_with_memory_that_is_mapped_later)
{
	const enum fi_hmem_iface ifaces[] = { FI_HMEM_CUDA, FI_HMEM_SYSTEM };
	const size_t sizes[] = { SMALL, GIANT };

	FOR_EACH(iface, ifaces) {
		struct region region;
		uint8_t *view;

		connect_gpus(*iface ? DESCRIBED : UNDESCRIBED,
			     (struct options){ .unallocated = true });
		region = add_unmapped_region(&near, *iface);
		view = map_later(&region);
		FOR_EACH(size, sizes) {
			fill(view, *size, 1);
			post(&far, RECV, *size, .id = 2);
			post(&near, SEND, *size, .local_region = &region, .id = 1);
			expect_done(far.rx, 2);
			expect_done(near.tx, 1);
			expect_filled(far.memory->bytes, *size, 1);
			fill(far.memory->bytes, *size, 2);
			post(&near, READ, *size, .local_region = &region, .id = 3);
			expect_done(near.tx, 3);
			expect_filled(view, *size, 2);
		}
		check_eq(fi_atomic(near.ep, region.bytes, 1, region.desc, near.peer,
				   far.memory->address, far.memory->key, FI_UINT64, FI_SUM, NULL),
			 -FI_EOPNOTSUPP);
	}
}

RDM_TEST(gpu_region, refuses_memory_that_is_mapped_later_if_cuda_is_forbidden)
{
	struct region region;

	if (!is_possible(WITHOUT_CUDA)) {
		load_gpu_driver();
		open_side(&near, (struct options){ GPU_CAPS, .describes_gpu_memory = true });
		create_endpoint(&near, NULL);
		check_eq(forbid_cuda(), -FI_EOPNOTSUPP);
		return;
	}
	connect_gpus(WITHOUT_CUDA, (struct options){ .unallocated = true });
	region = add_unmapped_region(&near, FI_HMEM_CUDA);
	map_later(&region);
	gpu->calls = 0;
	check_eq(fi_send(near.ep, region.bytes, SMALL, region.desc, near.peer, NULL),
		 -FI_EOPNOTSUPP);
	check_eq(fi_recv(near.ep, region.bytes, SMALL, region.desc, near.peer, NULL),
		 -FI_EOPNOTSUPP);
	check_eq(fi_read(near.ep, region.bytes, SMALL, region.desc, near.peer, far.memory->address,
			 far.memory->key, NULL),
		 -FI_EOPNOTSUPP);
	check_eq(fi_atomic(near.ep, region.bytes, 1, region.desc, near.peer, far.memory->address,
			   far.memory->key, FI_UINT64, FI_SUM, NULL),
		 -FI_EOPNOTSUPP);
	post(&far, WRITE, SMALL, .remote_region = &region, .id = 1);
	expect_error(far.tx, 1, FI_EACCES);
	check_eq(gpu->calls, 0);
}

RDM_TEST(gpu_region, serves_peers_once_its_memory_is_mapped)
{
	struct region region;
	uint8_t *view;

	connect_gpus(DESCRIBED, (struct options){ .unallocated = true });
	region = add_unmapped_region(&far, FI_HMEM_CUDA);
	post(&near, WRITE, SMALL, .remote_region = &region, .id = 1);
	expect_error(near.tx, 1, FI_EACCES);
	view = map_later(&region);
	fill(near.memory->bytes, LARGE, 1);
	post(&near, WRITE, LARGE, .remote_region = &region, .id = 2);
	expect_done(near.tx, 2);
	expect_filled(view, LARGE, 1);
}

RDM_TEST(gpu_region, an_offset_into_a_dmabuf_is_not_taken_for_an_address)
{
	struct dmabuf dmabuf = { memfd_create("dmabuf", 0), .len = SMALL };
	struct fi_mr_attr attr = { (void *)&dmabuf, 1, ALL_ACCESS, .iface = FI_HMEM_CUDA };
	struct region region;
	uint8_t bytes[SMALL];

	connect_gpus(DESCRIBED, (struct options){ 0 });
	dmabuf.offset = (uintptr_t)near_gpu.allocation;
	fill(bytes, SMALL, 1);
	must(ftruncate(dmabuf.fd, dmabuf.offset + getpagesize()));
	check_eq(pwrite(dmabuf.fd, bytes, SMALL, dmabuf.offset), SMALL);
	if (!is_possible(UNMAPPED_DMABUF)) {
		check_eq(fi_mr_regattr(near.domain, &attr, MR_DMABUF, &region.mr), -FI_EOPNOTSUPP);
		return;
	}
	region = add_region_with(&near, attr, MR_DMABUF,
				 (struct iovec){ near_gpu.allocation, SMALL });
	post(&far, RECV, SMALL, .id = 2);
	post(&near, SEND, SMALL, .local_region = &region, .id = 1);
	expect_done(far.rx, 2);
	expect_filled(far.memory->bytes, SMALL, 1);
}

/* The first access with a chosen key goes in packets. */
static void expect_served(const struct gpu_region *target)
{
	fill(near.memory->bytes, SMALL, 1);
	post(&near, WRITE, SMALL, .remote_region = &target->region, .id = 1);
	expect_done(near.tx, 1);
	expect_filled(target->view, SMALL, 1);
}

RDM_TEST(gpu_region, serves_peers_whatever_the_option_for_local_buffers)
{
	load_gpu_driver();
	gpu->second_mapping = 65536;
	gpu->second_id = 1000;
	FOR_WAYS(way) {
		struct gpu_region unmapped;

		connect_gpus(way, (struct options){ .chosen_keys = true });
		expect_served(&far_gpu);
		if (is_possible(UNMAPPED_DMABUF)) {
			unmapped = add_gpu_region(&far, UNMAPPED_DMABUF, ALL_ACCESS);
			expect_served(&unmapped);
		}
	}
}
