/* SPDX-License-Identifier: BSD-2-Clause */
/* A window gives what it was bound with, while it is bound. Holds on any device that has them. */
#include <criterion/criterion.h>

#include "binding.h"

TestSuite(windows, .fini = close_window, .timeout = 120);

#define FOR_EACH(type) \
	for (enum ibv_mw_type type = IBV_MW_TYPE_1; (type) <= IBV_MW_TYPE_2; \
	     (type)++, close_window())

static void open_bound(enum ibv_mw_type type, unsigned int access)
{
	open_window(type, BINDABLE);
	cr_assert_eq(bind_window(&far, part(64, 64, access)), IBV_WC_SUCCESS);
}

static void expect_write(size_t offset, const uint8_t *target)
{
	fill(near.buffer + offset, 8, 1);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, offset, 8), IBV_WC_SUCCESS);
	cr_assert(is_filled(target, 8, 1));
}

static void expect_refusal(enum ibv_wr_opcode opcode, size_t offset)
{
	fill(near.buffer + offset, 8, 2);
	cr_assert_eq(perform(&near, opcode, offset, 8), IBV_WC_REM_ACCESS_ERR);
	cr_assert(is_zero(far.buffer, far.mr->length));
}

Test(windows, both_types_are_advertised)
{
	struct ibv_device_attr device;

	connect_ends((struct shape){ 0 });
	must(!ibv_query_device(far.pd->context, &device));
	cr_assert(device.max_mw > 0 && device.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
	cr_assert(device.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);
}

Test(windows, give_rights_that_the_region_lacks)
{
	FOR_EACH(type) {
		struct request add;

		open_bound(type, REMOTE_ACCESS);
		expect_write(120, far.buffer + 120);
		fill(far.buffer + 80, 16, 3);
		cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 80, 16), IBV_WC_SUCCESS);
		cr_assert(is_filled(near.buffer + 80, 16, 3));
		prepare(&add, &near, IBV_WR_ATOMIC_FETCH_AND_ADD, 64, 8);
		add.wr.wr.atomic.compare_add = 5;
		must(!submit(&near, &add));
		cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
		cr_assert_eq(*(uint64_t *)(far.buffer + 64), 5);
	}
}

Test(windows, give_no_other_right)
{
	FOR_EACH(type) {
		open_bound(type, IBV_ACCESS_REMOTE_READ);
		expect_refusal(IBV_WR_RDMA_WRITE, 64);
	}
}

/* Soft-RoCE checks only the region's bounds, so a test of the window's is in device_windows.c. */
Test(windows, use_the_addresses_of_their_region)
{
	enum { IOVA = 1 << 20 };

	FOR_EACH(type) {
		open_window(type, BINDABLE);
		must(!ibv_dereg_mr(bindable));
		bindable = ibv_reg_mr_iova2(far.pd, far.buffer, REGION_SIZE, IOVA, BINDABLE);
		must(bindable);
		cr_assert_eq(bind_window(&far, (struct ibv_mw_bind_info){ bindable, IOVA + 64, 64,
									  REMOTE_ACCESS }),
			     IBV_WC_SUCCESS);
		near.remote.address = IOVA;
		expect_write(72, far.buffer + 72);
	}
}

Test(windows, a_key_dies_with_its_window)
{
	FOR_EACH(type) {
		open_bound(type, REMOTE_ACCESS);
		must(!ibv_dealloc_mw(mw));
		mw = NULL;
		expect_refusal(IBV_WR_RDMA_WRITE, 64);
	}
}

Test(windows, a_key_dies_with_the_next_bind)
{
	uint32_t first;

	open_bound(IBV_MW_TYPE_1, REMOTE_ACCESS);
	first = mw->rkey;
	cr_assert_eq(bind_window(&far, part(64, 64, REMOTE_ACCESS)), IBV_WC_SUCCESS);
	cr_assert_eq(mw->rkey, ibv_inc_rkey(first));
	near.remote.rkey = first;
	expect_refusal(IBV_WR_RDMA_WRITE, 64);
}

Test(windows, unbinding_kills_the_key_and_frees_the_region)
{
	FOR_EACH(type) {
		open_bound(type, REMOTE_ACCESS);
		cr_assert_neq(ibv_dereg_mr(bindable), 0);
		if (type == IBV_MW_TYPE_1)
			must(!post_bind(&far, part(0, 0, 0), mw->rkey));
		else
			must(!post_invalidation(&far, mw->rkey));
		cr_assert_eq(next_completion(&far).status, IBV_WC_SUCCESS);
		expect_refusal(IBV_WR_RDMA_WRITE, 64);
		cr_assert_eq(ibv_dereg_mr(bindable), 0);
		bindable = NULL;
	}
}

Test(windows, type_1_moves_to_another_region_under_the_same_key)
{
	struct ibv_mr *first;
	struct end own = { 0 };

	open_window(IBV_MW_TYPE_1, BINDABLE);
	connect_to_itself(&own);
	cr_assert_eq(bind_window(&own, part(0, 64, REMOTE_ACCESS)), IBV_WC_SUCCESS);
	expect_write(0, far.buffer);

	first = bindable;
	bindable = ibv_reg_mr_iova2(far.pd, far.buffer + REGION_SIZE, REGION_SIZE,
				    (uintptr_t)far.buffer, BINDABLE);
	must(bindable && !post_bind(&own, part(0, 64, REMOTE_ACCESS), mw->rkey));
	cr_assert_eq(next_completion(&own).status, IBV_WC_SUCCESS);
	cr_assert_eq(ibv_dereg_mr(first), 0);
	close_end(&own);
	expect_write(8, far.buffer + REGION_SIZE + 8);
	cr_assert(is_zero(far.buffer + 8, 8));
}

Test(windows, type_2_works_only_through_the_queue_pair_that_bound_it)
{
	struct end own = { 0 };

	open_window(IBV_MW_TYPE_2, BINDABLE);
	connect_to_itself(&own);
	cr_assert_eq(bind_window(&own, part(64, 64, REMOTE_ACCESS)), IBV_WC_SUCCESS);
	expect_refusal(IBV_WR_RDMA_WRITE, 64);
	must(!ibv_dealloc_mw(mw));
	mw = NULL;
	close_end(&own);
}

Test(windows, type_2_is_bound_again_only_after_an_invalidation)
{
	open_bound(IBV_MW_TYPE_2, IBV_ACCESS_REMOTE_READ);
	must(!post_invalidation(&far, mw->rkey));
	cr_assert_eq(next_completion(&far).opcode, IBV_WC_LOCAL_INV);
	must(!post_bind(&far, part(0, 8, REMOTE_ACCESS), ibv_inc_rkey(mw->rkey)));
	cr_assert_eq(next_completion(&far).opcode, IBV_WC_BIND_MW);
	expect_write(0, far.buffer);
	cr_assert_neq(bind_window(&far, part(0, 8, REMOTE_ACCESS)), IBV_WC_SUCCESS);
}

Test(windows, a_bind_must_suit_its_region)
{
	static const struct {
		int region_access;
		size_t length;
	} cases[] = { { IBV_ACCESS_LOCAL_WRITE, 8 },
		      { IBV_ACCESS_MW_BIND, 8 },
		      { BINDABLE, REGION_SIZE + 1 } };

	for (int i = 0; i < 3; i++, close_window()) {
		int status;

		open_window(IBV_MW_TYPE_1, cases[i].region_access);
		status = bind_window(&far, part(0, cases[i].length, IBV_ACCESS_REMOTE_WRITE));
		/* Soft-RoCE reports the culprit as flushed. */
		cr_assert(status == IBV_WC_MW_BIND_ERR || status == IBV_WC_WR_FLUSH_ERR,
			  "case %d has the status %d", i, status);
	}
}
