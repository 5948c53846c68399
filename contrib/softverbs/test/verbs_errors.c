/* SPDX-License-Identifier: BSD-2-Clause */
/* Broken rules give the statuses that InfiniBand specifies. Holds on any verbs device. */
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "harness.h"

TestSuite(errors, .fini = close_ends, .timeout = 60);

static const struct shape plain;

static void expect_access_error(enum ibv_wr_opcode opcode, size_t offset)
{
	fill(near.buffer + offset, 8, 1);
	cr_assert_eq(perform(&near, opcode, offset, 8), IBV_WC_REM_ACCESS_ERR);
	cr_assert_eq(state_of(near.qp), IBV_QPS_ERR);
	cr_assert(is_zero(far.buffer, far.mr->length));
}

static void expect_refusal(struct ibv_pd *pd, int access, enum ibv_wr_opcode opcode, size_t offset)
{
	struct ibv_mr *mr = ibv_reg_mr_iova2(pd, far.buffer, 4096, (uintptr_t)far.buffer, access);

	must(mr);
	near.remote.rkey = mr->rkey;
	expect_access_error(opcode, offset);
	must(!ibv_dereg_mr(mr));
}

Test(errors, a_key_dies_with_its_region)
{
	struct ibv_mr *mr;

	connect_ends(plain);
	mr = ibv_reg_mr(far.pd, far.buffer, 4096, ALL_ACCESS);
	must(mr);
	near.remote.rkey = mr->rkey;
	must(!ibv_dereg_mr(mr));
	expect_access_error(IBV_WR_RDMA_WRITE, 0);
}

Test(errors, a_write_must_stay_inside_its_region)
{
	connect_ends(plain);
	expect_refusal(far.pd, ALL_ACCESS, IBV_WR_RDMA_WRITE, 4096 - 7);
}

Test(errors, a_key_is_only_for_its_domain)
{
	connect_ends(plain);
	expect_refusal(near.pd, ALL_ACCESS, IBV_WR_RDMA_WRITE, 0);
}

Test(errors, each_operation_needs_its_own_right)
{
	static const struct {
		enum ibv_wr_opcode opcode;
		int right;
	} cases[] = { { IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE },
		      { IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ },
		      { IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC } };

	for (int i = 0; i < 3; i++) {
		connect_ends(plain);
		expect_refusal(far.pd, ALL_ACCESS & ~cases[i].right, cases[i].opcode, 0);
		close_ends();
	}
}

Test(errors, a_bad_local_key_flushes_what_follows_signaled_or_not)
{
	struct request bad, following;
	struct ibv_wc wc;

	connect_ends(plain);
	prepare(&bad, &near, IBV_WR_RDMA_WRITE, 8, 8);
	prepare(&following, &near, IBV_WR_RDMA_WRITE, 16, 8);
	bad.sge.lkey ^= 0x5500;
	bad.wr.send_flags = following.wr.send_flags = 0;
	bad.wr.next = &following.wr;
	must(!submit(&near, &bad));
	wc = next_completion(&near);
	/* Soft-RoCE reports the culprit as flushed too. */
	cr_assert(wc.status && wc.wr_id == 8 && wc.qp_num == near.qp->qp_num);
	wc = next_completion(&near);
	cr_assert(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == 16);
}

Test(errors, a_message_must_fit_its_receive)
{
	connect_ends(plain);
	must(!post_receive(&far, 0, 100) && !post_receive(&far, 512, 200));
	fill(near.buffer, 101, 2);
	cr_assert_neq(perform(&near, IBV_WR_SEND, 0, 101), IBV_WC_SUCCESS);
	cr_assert_neq(next_completion(&far).status, IBV_WC_SUCCESS);
	cr_assert_eq(next_completion(&far).status, IBV_WC_WR_FLUSH_ERR);
	cr_assert(is_zero(far.buffer + 100, 1000));
}

Test(errors, rnr_retries_run_out)
{
	connect_ends((struct shape){ .no_rnr_retry = true });
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, 8), IBV_WC_RNR_RETRY_EXC_ERR);
	cr_assert_eq(state_of(far.qp), IBV_QPS_RTS);
}

Test(errors, the_error_state_flushes_receives_in_order_and_new_sends)
{
	connect_ends(plain);
	must(!post_receive(&near, 1, 8) && !post_receive(&near, 2, 8));
	move_to(near.qp, IBV_QPS_ERR);
	for (uint64_t id = 1; id <= 2; id++) {
		struct ibv_wc wc = next_completion(&near);

		cr_assert(wc.status == IBV_WC_WR_FLUSH_ERR && wc.wr_id == id);
	}
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, 8), IBV_WC_WR_FLUSH_ERR);
}

Test(errors, a_silent_peer_exhausts_the_retries)
{
	uint8_t about_a_millisecond = 8;
	struct rdma_conn_param param = parameters(plain);

	resolve(&near, plain, start_listener(plain));
	must(!rdma_set_option(near.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
			      &about_a_millisecond, 1));
	equip(&near, plain);
	must(!rdma_connect(near.id, &param));
	accept_connection(&far, plain);
	await_connection(&near, true);
	move_to(far.qp, IBV_QPS_ERR);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 8), IBV_WC_RETRY_EXC_ERR);
}

Test(errors, a_chain_stops_at_the_request_that_is_refused)
{
	struct ibv_sge many[64] = { 0 };
	struct request good, refused;
	struct ibv_send_wr *bad = NULL;

	connect_ends(plain);
	prepare(&good, &near, IBV_WR_RDMA_WRITE, 8, 8);
	prepare(&refused, &near, IBV_WR_RDMA_WRITE, 16, 8);
	good.wr.next = &refused.wr;
	refused.wr.sg_list = many;
	refused.wr.num_sge = 64;
	cr_assert_neq(ibv_post_send(near.qp, &good.wr, &bad), 0);
	cr_assert_eq(bad, &refused.wr);
	cr_assert_eq(next_completion(&near).wr_id, 8);
	cr_assert(has_no_completion(&near));
}

Test(errors, states_cannot_be_skipped_and_need_their_attributes)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTS };

	resolve(&near, plain, start_listener(plain));
	equip(&near, plain);
	cr_assert_eq(ibv_modify_qp(near.qp, &attr, IBV_QP_STATE), EINVAL);
	attr.qp_state = IBV_QPS_RTR;
	cr_assert_eq(ibv_modify_qp(near.qp, &attr, IBV_QP_STATE), EINVAL);
	cr_assert_eq(state_of(near.qp), IBV_QPS_INIT);
}

Test(errors, objects_in_use_cannot_be_destroyed)
{
	connect_ends((struct shape){ .shared_receives = true });
	cr_assert_eq(ibv_dealloc_pd(near.pd), EBUSY);
	cr_assert_eq(ibv_destroy_cq(near.cq), EBUSY);
	cr_assert_eq(ibv_destroy_srq(near.srq), EBUSY);
	cr_assert_eq(ibv_destroy_comp_channel(near.channel), EBUSY);
}

Test(errors, registration_checks_the_rights_and_the_pages)
{
	void *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr;

	connect_ends(plain);
	cr_assert(!ibv_reg_mr(near.pd, near.buffer, 8, IBV_ACCESS_REMOTE_WRITE) && errno == EINVAL);
	cr_assert(!ibv_reg_mr(near.pd, page, 4096, IBV_ACCESS_LOCAL_WRITE) && errno == EFAULT);
	mr = ibv_reg_mr(near.pd, page, 4096, IBV_ACCESS_REMOTE_READ);
	cr_assert(mr && !ibv_dereg_mr(mr));
	must(!munmap(page, 4096));
	cr_assert(!ibv_reg_mr(near.pd, page, 4096, 0) && errno == EFAULT);
}
