/* SPDX-License-Identifier: BSD-2-Clause */
/* Each profile advertises what it lacks, and then lacks it. */
#include "device.h"

TestSuite(profiles, .fini = close_ends, .timeout = 60);

static const struct shape plain;

static void use_iwarp(void)
{
	configure("PROFILE", " iWARP ");
}

Test(profiles, a_bad_setting_hides_the_device_and_is_named)
{
	configure("PROFILE", "roce");
	expect_report(!ibv_get_device_list(NULL) && errno == EINVAL,
		      "(SOFTVERBS_PROFILE) is \"roce\"");
	cr_assert(!rdma_create_event_channel() && errno == EINVAL);
}

Test(profiles, no_srq_has_none)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_device_attr device;

	configure("PROFILE", "no-srq");
	connect_ends(plain);
	cr_assert(!ibv_query_device(near.id->verbs, &device) && device.max_srq == 0);
	cr_assert(!ibv_create_srq(near.pd, &init) && errno == EOPNOTSUPP);
}

Test(profiles, only_odp_pages_on_demand)
{
	struct ibv_device_attr_ex device;

	connect_ends(plain);
	cr_assert(!ibv_query_device_ex(near.id->verbs, NULL, &device) &&
		  !device.odp_caps.general_caps);
	cr_assert(!ibv_reg_mr(near.pd, near.buffer, 8, IBV_ACCESS_ON_DEMAND) &&
		  errno == EOPNOTSUPP);
}

Test(profiles, odp_reaches_any_memory_through_one_region)
{
	uint64_t word = 0;
	struct ibv_device_attr_ex device;
	struct request request;
	struct ibv_mr *all;

	configure("PROFILE", "odp");
	connect_ends(plain);
	must(!ibv_query_device_ex(near.id->verbs, NULL, &device));
	cr_assert(device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT);
	all = ibv_reg_mr(near.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
	must(all);
	memset(far.buffer, 0xff, sizeof(word));
	prepare(&request, &near, IBV_WR_RDMA_READ, 0, sizeof(word));
	expect_report(ibv_advise_mr(near.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &request.sge, 1),
		      "access right");
	request.sge = (struct ibv_sge){ (uintptr_t)&word, sizeof(word), all->lkey };
	must(!ibv_advise_mr(near.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &request.sge, 1));
	must(!submit(&near, &request));
	cr_assert(!next_completion(&near).status && word == UINT64_MAX);
	must(!ibv_dereg_mr(all));
}

Test(profiles, iwarp_lacks_what_it_does_not_advertise, .init = use_iwarp)
{
	struct ibv_cq_init_attr_ex extended = { .cqe = 1 };
	struct ibv_qp_init_attr attributes;
	struct ibv_device_attr_ex device;

	connect_ends(plain);
	cr_assert_eq(near.id->verbs->device->transport_type, IBV_TRANSPORT_IWARP);
	must(!ibv_query_device_ex(near.id->verbs, NULL, &device));
	cr_assert(device.orig_attr.atomic_cap == IBV_ATOMIC_NONE &&
		  !device.completion_timestamp_mask);
	cr_assert(device.orig_attr.max_sge == 4 && device.orig_attr.max_sge_rd == 1);
	cr_assert(!ibv_create_cq_ex(near.id->verbs, &extended) && errno == EOPNOTSUPP);
	cr_assert(!device.orig_attr.max_mw &&
		  !(device.orig_attr.device_cap_flags & IBV_DEVICE_MEM_WINDOW));
	cr_assert(!ibv_alloc_mw(near.pd, IBV_MW_TYPE_1) && errno == EOPNOTSUPP);
	attributes = qp_attributes(&near, (struct shape){ .datagram = true });
	cr_assert(!ibv_create_qp(near.pd, &attributes) && errno == EOPNOTSUPP);
	expect_report(post(&near, IBV_WR_SEND_WITH_IMM, 0, 8) == EOPNOTSUPP, "opcode");
	expect_report(post(&near, IBV_WR_RDMA_WRITE_WITH_IMM, 0, 8) == EOPNOTSUPP, "opcode");
	expect_report(post(&near, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8) == EOPNOTSUPP, "opcode");
}

Test(profiles, iwarp_drops_the_connection_when_no_receive_is_posted, .init = use_iwarp)
{
	connect_ends(plain);
	expect_report(perform(&near, IBV_WR_SEND, 0, 8) == IBV_WC_REM_OP_ERR,
		      "iWARP does not retry");
	skip_event(near.events, RDMA_CM_EVENT_DISCONNECTED);
	skip_event(far.events, RDMA_CM_EVENT_DISCONNECTED);
	cr_assert_eq(state_of(far.qp), IBV_QPS_ERR);
}

Test(profiles, iwarp_disconnects_both_sides_at_once, .init = use_iwarp)
{
	connect_ends(plain);
	must(!post_receive(&far, 0, 8) && !rdma_disconnect(near.id));
	skip_event(near.events, RDMA_CM_EVENT_DISCONNECTED);
	cr_assert_eq(next_completion(&far).status, IBV_WC_WR_FLUSH_ERR);
	skip_event(far.events, RDMA_CM_EVENT_DISCONNECTED);
}

Test(profiles, iwarp_reads_into_memory_that_is_open_to_remote_writes, .init = use_iwarp)
{
	struct request request;
	struct ibv_mr *mr;

	connect_ends(plain);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 0, 8), IBV_WC_SUCCESS);
	mr = ibv_reg_mr(near.pd, near.buffer, 8, IBV_ACCESS_LOCAL_WRITE);
	must(mr);
	prepare(&request, &near, IBV_WR_RDMA_READ, 0, 8);
	request.sge.lkey = mr->lkey;
	expect_report(!submit(&near, &request), "needs IBV_ACCESS_REMOTE_WRITE");
	cr_assert_eq(next_completion(&near).status, IBV_WC_LOC_PROT_ERR);
	must(!ibv_dereg_mr(mr));
}

Test(profiles, iwarp_fails_the_queue_pair_of_a_connect_that_lapses, .init = use_iwarp)
{
	configure("CONNECT_TIMEOUT", "20");
	request_connection(&near, plain, start_listener(plain));
	must(!post_receive(&near, 0, 8));
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_UNREACHABLE), -ETIMEDOUT);
	cr_assert_eq(next_completion(&near).status, IBV_WC_WR_FLUSH_ERR);
}

Test(profiles, iwarp_fails_it_even_if_it_never_left_reset, .init = use_iwarp)
{
	configure("CONNECT_TIMEOUT", "20");
	resolve(&near, plain, start_listener(plain));
	equip(&near, plain);
	move_to(near.qp, IBV_QPS_RESET);
	must(!rdma_connect(near.id, NULL));
	skip_event(near.events, RDMA_CM_EVENT_UNREACHABLE);
	cr_assert_eq(state_of(near.qp), IBV_QPS_ERR);
}

Test(profiles, iwarp_private_data_has_its_own_length_and_statuses_are_errnos, .init = use_iwarp)
{
	struct rdma_cm_event *event;

	request_connection(&near, plain, start_listener(plain));
	event = take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST);
	cr_assert_eq(event->param.conn.private_data_len, sizeof(struct window));
	adopt_request(&far, event);
	must(!rdma_reject(far.id, "busy", 4));
	event = take_event(near.events, RDMA_CM_EVENT_REJECTED);
	cr_assert(event->status == -ECONNREFUSED && event->param.conn.private_data_len == 4);
	rdma_ack_cm_event(event);
}
