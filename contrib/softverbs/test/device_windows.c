/* SPDX-License-Identifier: BSD-2-Clause */
/* The rules of memory windows that Soft-RoCE does not share, or cannot be made to show. */
#include "binding.h"
#include "device.h"

TestSuite(strict_windows, .fini = close_window, .timeout = 60);

Test(strict_windows, end_where_they_were_bound_to)
{
	for (size_t offset = 63; offset <= 121; offset += 58, close_window()) {
		open_window(IBV_MW_TYPE_1, BINDABLE);
		must(!bind_window(&far, part(64, 64, REMOTE_ACCESS)));
		expect_report(perform(&near, IBV_WR_RDMA_WRITE, offset, 8) == IBV_WC_REM_ACCESS_ERR,
			      "does not cover these addresses");
	}
}

Test(strict_windows, type_2_can_start_at_zero)
{
	open_window(IBV_MW_TYPE_2, BINDABLE);
	must(!bind_window(&far, part(64, 64, REMOTE_ACCESS | IBV_ACCESS_ZERO_BASED)));
	near.remote.address = 0;
	fill(near.buffer, 64, 1);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 64), IBV_WC_SUCCESS);
	cr_assert(is_filled(far.buffer + 64, 64, 1));
}

Test(strict_windows, a_key_that_is_set_back_is_given_again)
{
	uint32_t first;

	open_window(IBV_MW_TYPE_1, BINDABLE);
	must(!bind_window(&far, part(0, 8, REMOTE_ACCESS)));
	first = mw->rkey;
	mw->rkey = (first & ~0xffU) | (uint8_t)(first - 1);
	cr_assert_eq(bind_window(&far, part(64, 8, REMOTE_ACCESS)), IBV_WC_SUCCESS);
	cr_assert_eq(mw->rkey, first);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 64, 8), IBV_WC_SUCCESS);
}

Test(strict_windows, an_invalidation_waits_behind_a_send)
{
	open_window(IBV_MW_TYPE_2, BINDABLE);
	must(!bind_window(&far, part(0, 8, REMOTE_ACCESS)));
	must(!post(&far, IBV_WR_SEND, 0, 0) && !post_invalidation(&far, mw->rkey));
	cr_assert(has_no_completion(&far));
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 8), IBV_WC_SUCCESS);
	must(!post_receive(&near, 0, 0) && !next_completion(&near).status);
	cr_assert_eq(next_completion(&far).opcode, IBV_WC_SEND);
	cr_assert_eq(next_completion(&far).opcode, IBV_WC_LOCAL_INV);
	expect_report(perform(&near, IBV_WR_RDMA_WRITE, 0, 8) == IBV_WC_REM_ACCESS_ERR,
		      "names no bound window");
}

Test(strict_windows, a_bind_that_waits_fails_if_its_window_has_gone, .init = be_quiet)
{
	open_window(IBV_MW_TYPE_2, BINDABLE);
	must(!post(&far, IBV_WR_SEND, 0, 0));
	must(!post_bind(&far, part(0, 8, REMOTE_ACCESS), mw->rkey) && !ibv_dealloc_mw(mw));
	mw = NULL;
	must(!post_receive(&near, 0, 0));
	cr_assert_eq(next_completion(&far).status, IBV_WC_SUCCESS);
	cr_assert_eq(next_completion(&far).status, IBV_WC_MW_BIND_ERR);
}

Test(strict_windows, only_the_queue_pair_that_bound_one_invalidates_it)
{
	struct end own = { 0 };

	open_window(IBV_MW_TYPE_2, BINDABLE);
	must(!bind_window(&far, part(0, 8, REMOTE_ACCESS)));
	connect_to_itself(&own);
	expect_report(!post_invalidation(&own, mw->rkey), "bound through another queue pair");
	cr_assert_eq(next_completion(&own).status, IBV_WC_LOC_QP_OP_ERR);
	close_end(&own);
}

Test(strict_windows, a_late_write_lands_before_its_window_goes)
{
	configure("LATE_WRITES", "100%");
	open_window(IBV_MW_TYPE_1, BINDABLE);
	must(!bind_window(&far, part(0, 64, REMOTE_ACCESS)));
	fill(near.buffer, 64, 1);
	must(!perform(&near, IBV_WR_RDMA_WRITE, 0, 64) && !ibv_dealloc_mw(mw));
	mw = NULL;
	cr_assert(is_filled(far.buffer, 64, 1));
}
