// SPDX-License-Identifier: BSD-2-Clause
/* What fi_getinfo(), the regions and the options say of GPU memory. */
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "../spy.h"
#include "harness.h"

static struct fi_info *offer(struct options options)
{
	return discover(make_hints(options), test_address());
}

TEST_EACH_TYPE(gpu_offer, is_made_only_on_request)
{
	struct fi_info *info;

	load_gpu_driver();
	info = offer((struct options){ .describes_gpu_memory = true });
	check(!(info->caps & FI_HMEM) && !(info->domain_attr->mr_mode & FI_MR_HMEM));
	fi_freeinfo(info);
	for (int describes = 0; describes < 2; describes++) {
		info = offer((struct options){ GPU_CAPS, .describes_gpu_memory = describes });
		check(info->caps & info->tx_attr->caps & info->rx_attr->caps & FI_HMEM);
		check_eq(!!(info->domain_attr->mr_mode & FI_MR_HMEM), describes);
		check_eq(info->domain_attr->mr_key_size, 8);
		fi_freeinfo(info);
	}
	check_eq(gpu->calls, 0);
}

RDM_TEST(gpu_offer, is_not_made_beside_a_library_that_ibx_cannot_use)
{
	struct fi_info *hints = make_hints((struct options){ GPU_CAPS }), *info;

	check(dlopen(GPU_DIRECTORY "/foreign.so", RTLD_NOW));
	check_eq(fi_getinfo(API_VERSION, test_address(), NULL, FI_SOURCE, hints, &info),
		 -FI_ENODATA);
	fi_freeinfo(hints);
}

static int set_p2p(int mode)
{
	return fi_setopt(&near.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode, sizeof(mode));
}

RDM_TEST(gpu_offer, an_option_is_taken_only_if_it_can_be_kept)
{
	int without_cuda, mode;

	load_gpu_driver();
	without_cuda = is_possible(WITHOUT_CUDA) ? 0 : -FI_EOPNOTSUPP;
	open_side(&near, (struct options){ GPU_CAPS, .describes_gpu_memory = true });
	create_endpoint(&near, NULL);
	check_eq(set_p2p(4), -FI_EINVAL);
	check_eq(set_p2p(FI_HMEM_P2P_REQUIRED), without_cuda);
	must(set_p2p(FI_HMEM_P2P_DISABLED));
	check_eq(forbid_cuda(), -FI_EOPNOTSUPP);
	must(set_p2p(FI_HMEM_P2P_PREFERRED));
	check_eq(forbid_cuda(), without_cuda);
	must(fi_getopt(&near.ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P, &mode,
		       &(size_t){ sizeof(mode) }));
	check_eq(mode, FI_HMEM_P2P_PREFERRED);

	open_side(&near, (struct options){ GPU_CAPS });
	create_endpoint(&near, NULL);
	check_eq(forbid_cuda(), -FI_EOPNOTSUPP);
	connect_gpus(DESCRIBED, (struct options){ 0 });
	check_eq(set_p2p(FI_HMEM_P2P_DISABLED), -FI_EOPBADSTATE);
}

RDM_TEST(gpu_offer, endpoints_that_share_receives_share_their_options)
{
	load_gpu_driver();
	open_side(&near, (struct options){ GPU_CAPS, .shared = true, .p2p = FI_HMEM_P2P_DISABLED });
	open_endpoint(&near, NULL);
	near.options.p2p = FI_HMEM_P2P_ENABLED;
	create_endpoint(&near, NULL);
	bind_endpoint(&near);
	check_eq(fi_enable(near.ep), -FI_EINVAL);
}

RDM_TEST(gpu_offer, the_environment_can_turn_direct_access_off)
{
	setenv("FI_HMEM_DISABLE_P2P", "1", 1);
	connect_gpus(UNDESCRIBED, (struct options){ 0 });
	post(&near, WRITE, GIANT, 0, 0, &near_gpu.region, &far_gpu.region, .id = 1);
	expect_done(near.tx, 1);
	check_eq(statistics_of(near.ep).gpu.staged.bytes, GIANT);
	check_eq(gpu->exports, 0);
}

RDM_TEST(gpu_offer, a_region_names_an_interface_that_is_there)
{
	struct dmabuf none = { -1, 0, 8 };
	struct iovec iov = { &iov, sizeof(iov) };
	struct fi_mr_attr attr = { &iov, 1, FI_SEND, .iface = FI_HMEM_ROCR };
	struct fid_mr *mr;

	connect_gpus(DESCRIBED, (struct options){ 0 });
	check_eq(fi_mr_regattr(near.domain, &attr, 0, &mr), -FI_ENOSYS);
	attr.iface = FI_HMEM_CUDA;
	must(fi_mr_regattr(near.domain, &attr, FI_HMEM_HOST_ALLOC, &mr));
	must(fi_close(&mr->fid));
	attr.mr_iov = (void *)&none;
	check_eq(fi_mr_regattr(near.domain, &attr, MR_DMABUF, &mr),
		 is_possible(UNMAPPED_DMABUF) ? -FI_EINVAL : -FI_EOPNOTSUPP);
	connect_pair((struct options){ 0 });
	check_eq(fi_mr_regattr(near.domain, &attr, MR_DMABUF, &mr), -FI_EBADFLAGS);
}

RDM_TEST(gpu_offer, host_memory_costs_no_call_to_the_driver)
{
	connect_gpus(DESCRIBED, (struct options){ 0 });
	expect_traffic(&near);
	post(&near, WRITE, LARGE, .id = 1);
	expect_done(near.tx, 1);
	check_eq(gpu->calls, 0);
}

static void read_and_write_with_data(void)
{
	post(&near, READ, LARGE, .local_region = &near_gpu.region, .id = 1);
	expect_done(near.tx, 1);
	post(&near, WRITEDATA, LARGE, .remote_region = &far_gpu.region, .id = 2);
	check(next_completion(far.rx).flags & FI_REMOTE_CQ_DATA);
	expect_done(near.tx, 2);
}

/* A flush is the device's own write out of the GPU, which comes after its writes into it. */
static int count_writes(void (*body)(void))
{
	int fewest = INT_MAX;

	body();
	/* A sweep's probe is a write too. */
	for (int round = 0; round < 3; round++) {
		int writes = 0;

		for (const char *at = record_posts(body); *at; at++)
			writes += *at == 'w' || *at == 'W';
		fewest = writes < fewest ? writes : fewest;
	}
	return fewest;
}

static void expect_flushes(struct options options, void (*body)(void), int flushes)
{
	int writes[2];

	load_gpu_driver();
	for (int orders = 0; orders < 2; orders++) {
		gpu->orders_writes = orders;
		connect_gpus(DESCRIBED, options);
		writes[orders] = count_writes(body);
	}
	check_eq(writes[0] - writes[1], is_direct(DESCRIBED) && !device_is_iwarp() ? flushes : 0);
}

RC_TEST(gpu_offer, a_completion_follows_a_flush_unless_the_gpu_needs_none)
{
	turn_background_off();
	expect_flushes((struct options){ 0 }, read_and_write_with_data, 2);
}

static void write_at_each_level(void)
{
	static const size_t sizes[] = { LARGE, 8 };

	FOR_EACH(size, sizes) {
		fill(near.memory->bytes, *size, *size);
		post(&near, WRITEMSG, *size, .remote_region = &far_gpu.region,
		     .flags = FI_COMPLETION | FI_DELIVERY_COMPLETE, .id = 1);
		expect_done(near.tx, 1);
		expect_filled(far_gpu.view, *size, *size);
		post(&near, WRITE, *size, .remote_region = &far_gpu.region, .id = 2);
		expect_done(near.tx, 2);
	}
}

RC_TEST(gpu_offer, a_delivered_write_follows_a_flush_with_every_kind_of_key)
{
	turn_background_off();
	expect_flushes((struct options){ 0 }, write_at_each_level, 2);
	expect_flushes((struct options){ .offsets = true, .chosen_keys = !device_has_offsets() },
		       write_at_each_level, 2);
	expect_flushes((struct options){ .chosen_keys = true }, write_at_each_level, 2);
}

/* Only `far` can flush its GPU, so nothing may end while it makes no call. */
RDM_TEST(gpu_offer, neither_a_delivered_write_nor_a_fence_behind_it_overtakes_the_flush)
{
	static const uint64_t data_flags[] = { 0, FI_REMOTE_CQ_DATA };

	turn_background_off();
	connect_gpus(DESCRIBED, (struct options){ 0 });
	write_at_each_level();
	FOR_EACH(flags, data_flags) {
		post(&far, RECV, 8, .id = 3);
		near.other = NULL;
		post(&near, WRITEMSG, 8, .remote_region = &far_gpu.region,
		     .flags = FI_DELIVERY_COMPLETE | *flags, .data = 5, .id = 1);
		post(&near, SENDMSG, 8, .flags = FI_FENCE, .id = 2);
		expect_nothing(&near);
		near.other = &far;
		expect_done(near.tx, 1);
		expect_done(near.tx, 2);
		if (*flags)
			check_eq(next_completion(far.rx).data, 5);
		expect_done(far.rx, 3);
	}
}

static void write_with_data(void)
{
	post(&near, WRITEDATA, LARGE, .id = 1);
	check(next_completion(far.rx).flags & FI_REMOTE_CQ_DATA);
	expect_done(near.tx, 1);
}

/* No driver knows a dma-buf that is not mapped, so its GPU is the one that its program names. */
static int add_target(enum fi_hmem_iface iface, int device, struct fid_mr **mr)
{
	struct dmabuf dmabuf = { gpu->export(far_gpu.allocation), .len = 8 };
	struct fi_mr_attr attr = { (void *)&dmabuf, 1, FI_REMOTE_WRITE, .iface = iface,
				   .device.cuda = device };
	int ret = fi_mr_regattr(far.domain, &attr, MR_DMABUF, mr);

	must(close(dmabuf.fd));
	return ret;
}

RC_TEST(gpu_offer, each_gpu_is_flushed_once_for_as_long_as_it_has_a_target)
{
	struct fid_mr *targets[4];
	int before;

	turn_background_off();
	connect_gpus(DESCRIBED, (struct options){ 0 });
	if (!is_possible(UNMAPPED_DMABUF)) {
		check_eq(add_target(FI_HMEM_ZE, 0, targets), -FI_EOPNOTSUPP);
		return;
	}
	before = count_writes(write_with_data);
	must(add_target(FI_HMEM_CUDA, 64, &targets[0]));
	must(add_target(FI_HMEM_CUDA, 64, &targets[1]));
	must(add_target(FI_HMEM_ZE, 0, &targets[2]));
	must(add_target(FI_HMEM_ZE, 1 << 16, &targets[3]));
	check_eq(count_writes(write_with_data), before + 3);
	for (int i = 0; i < 4; i++) {
		must(fi_close(&targets[i]->fid));
		check_eq(count_writes(write_with_data), before + 3 - i);
	}
}
