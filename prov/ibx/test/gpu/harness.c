// SPDX-License-Identifier: BSD-2-Clause
#include "harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <unistd.h>

enum { SKEW = 200 };

struct stand_in *gpu;
struct gpu_region near_gpu, far_gpu;

static uint8_t *allocations[REGION_LIMIT];
static size_t allocation_count;

void load_gpu_driver(void)
{
	void *library = dlopen(GPU_DIRECTORY "/cuda.so", RTLD_NOW);

	check_that(library, "%s", dlerror());
	gpu = dlsym(library, "stand_in");
}

bool device_takes_dmabufs(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(test_device());
	bool takes = !ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, 0) && errno == EBADF;

	must(ibv_dealloc_pd(pd));
	return takes;
}

bool is_possible(enum way way)
{
	situation("way %d", way);
	return way < (device_takes_dmabufs() && !device_is_iwarp() ? WAYS : P2P_PREFERRED);
}

int forbid_cuda(void)
{
	return fi_setopt(&near.ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &(bool){ false },
			 sizeof(bool));
}

bool is_direct(enum way way)
{
	return device_takes_dmabufs() && uses("rc") && way != UNEXPORTED && way != P2P_DISABLED;
}

struct region add_region_with(struct side *side, struct fi_mr_attr attr, uint64_t flags,
			      struct iovec bytes)
{
	struct region region = { bytes.iov_base, bytes.iov_len };

	must(fi_mr_regattr(side->domain, &attr, flags, &region.mr));
	own(side, &region.mr->fid);
	region.desc = fi_mr_desc(region.mr);
	region.key = fi_mr_key(region.mr);
	region.address =
		side->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)region.bytes : 0;
	return region;
}

struct gpu_region add_gpu_region(struct side *side, enum way way, uint64_t access)
{
	static uint32_t next_key = 1000;
	uint8_t *allocation = gpu->allocate(SKEW + GPU_MEMORY_SIZE, way == FROM_POOL);
	uint8_t *base = way == UNMAPPED_DMABUF ? NULL : allocation;
	struct iovec iov = { (void *)((uintptr_t)base + SKEW), GPU_MEMORY_SIZE };
	struct dmabuf dmabuf = { gpu->export(allocation), SKEW, iov.iov_len, base };
	struct fi_mr_attr attr = { .mr_iov = way >= MAPPED_DMABUF ? (void *)&dmabuf : &iov,
				   .iov_count = 1,
				   .access = access,
				   .requested_key = FIRST_CHOSEN_KEY + next_key++,
				   .iface = FI_HMEM_CUDA };
	struct region region;

	check(allocation_count < COUNT(allocations));
	allocations[allocation_count++] = allocation;
	region = add_region_with(side, attr, way >= MAPPED_DMABUF ? MR_DMABUF : 0, iov);
	close(dmabuf.fd);
	if (way == UNDESCRIBED)
		region.desc = NULL;
	return (struct gpu_region){ region, allocation, gpu->view(allocation) + SKEW };
}

void connect_gpus(enum way way, struct options options)
{
	static const int p2p[WAYS] = { [P2P_DISABLED] = FI_HMEM_P2P_DISABLED,
				       [P2P_PREFERRED] = FI_HMEM_P2P_PREFERRED,
				       [P2P_REQUIRED] = FI_HMEM_P2P_REQUIRED };

	load_gpu_driver();
	close_pair();
	while (allocation_count)
		gpu->free(allocations[--allocation_count]);
	gpu->refuses_exports = way == UNEXPORTED;
	options.caps = options.caps ? options.caps : GPU_CAPS;
	options.memory_size = GPU_MEMORY_SIZE;
	options.describes_gpu_memory = way != UNDESCRIBED;
	options.p2p = p2p[way];
	options.forbids_cuda = way == WITHOUT_CUDA;
	connect_pair(options);
	near_gpu = add_gpu_region(&near, way, ALL_ACCESS);
	far_gpu = add_gpu_region(&far, way, ALL_ACCESS);
	gpu->calls = gpu->copies = gpu->exports = 0;
}
