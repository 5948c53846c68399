/* SPDX-License-Identifier: BSD-2-Clause */
/* Data arrives whole, in order and nowhere else. Holds on any verbs device. */
#include <criterion/criterion.h>
#include <endian.h>

#include "harness.h"

TestSuite(data, .fini = close_ends, .timeout = 60);

static const struct shape plain;

Test(data, send_fills_only_its_length)
{
	struct ibv_wc wc;

	connect_ends(plain);
	fill(near.buffer, 1000, 1);
	must(!post_receive(&far, 8, 4096));
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, 1000), IBV_WC_SUCCESS);
	wc = next_completion(&far);
	cr_assert(!wc.status && wc.opcode == IBV_WC_RECV && wc.wr_id == 8 && wc.byte_len == 1000);
	cr_assert(wc.qp_num == far.qp->qp_num && !(wc.wc_flags & IBV_WC_WITH_IMM));
	cr_assert(is_filled(far.buffer + 8, 1000, 1));
	cr_assert(is_zero(far.buffer, 8) && is_zero(far.buffer + 1008, 4096));
}

Test(data, immediate_data_comes_with_sends_and_writes)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE_WITH_IMM };

	connect_ends(plain);
	for (uint32_t write = 0; write < 2; write++) {
		struct request request;
		struct ibv_wc wc;

		fill(near.buffer + 512, 100, write);
		must(!post_receive(&far, 0, 100));
		prepare(&request, &near, opcodes[write], 512, 100);
		request.wr.imm_data = htobe32(0x01020304 + write);
		must(!submit(&near, &request));
		cr_assert_eq(next_completion(&near).opcode,
			     write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND);
		wc = next_completion(&far);
		cr_assert_eq(wc.opcode, write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
		cr_assert(wc.wc_flags & IBV_WC_WITH_IMM && wc.byte_len == 100);
		cr_assert_eq(be32toh(wc.imm_data), 0x01020304 + write);
		cr_assert(is_filled(far.buffer + 512 * write, 100, write));
	}
}

Test(data, empty_requests_need_no_key)
{
	connect_ends(plain);
	near.remote = (struct window){ 0 };
	must(!post_receive(&far, 0, 0));
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 0), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 0, 0), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, 0), IBV_WC_SUCCESS);
	cr_assert_eq(next_completion(&far).byte_len, 0);
}

Test(data, a_send_waits_for_a_receive_and_keeps_its_inline_data)
{
	uint8_t unregistered[INLINE_SIZE];
	struct request request;

	connect_ends(plain);
	fill(unregistered, sizeof(unregistered), 2);
	prepare(&request, &near, IBV_WR_SEND, 0, sizeof(unregistered));
	request.sge = (struct ibv_sge){ (uintptr_t)unregistered, sizeof(unregistered), 0 };
	request.wr.send_flags |= IBV_SEND_INLINE;
	must(!submit(&near, &request));
	fill(unregistered, sizeof(unregistered), 3);
	must(!post(&near, IBV_WR_RDMA_WRITE, 1024, 8));
	cr_assert(has_no_completion(&near));

	/* The sender makes no call until the receiver has the message. */
	must(!post_receive(&far, 0, 100));
	cr_assert_eq(next_completion(&far).byte_len, INLINE_SIZE);
	cr_assert(is_filled(far.buffer, INLINE_SIZE, 2));
	cr_assert_eq(next_completion(&near).opcode, IBV_WC_SEND);
	cr_assert_eq(next_completion(&near).opcode, IBV_WC_RDMA_WRITE);
}

Test(data, a_chain_runs_in_order_and_signals_only_where_asked)
{
	struct request write, read;
	struct ibv_wc wc;

	connect_ends(plain);
	fill(near.buffer, 5000, 4);
	prepare(&write, &near, IBV_WR_RDMA_WRITE, 0, 5000);
	prepare(&read, &near, IBV_WR_RDMA_READ, 0, 5000);
	write.wr.send_flags = 0;
	write.wr.next = &read.wr;
	read.sge = span(&near, 8192, 5000);
	must(!submit(&near, &write));
	wc = next_completion(&near);
	cr_assert(!wc.status && wc.opcode == IBV_WC_RDMA_READ && wc.byte_len == 5000);
	cr_assert(is_filled(far.buffer, 5000, 4) && is_filled(near.buffer + 8192, 5000, 4));
	cr_assert(has_no_completion(&near) && has_no_completion(&far));
}

Test(data, a_region_can_have_another_address)
{
	struct ibv_mr *mr;

	connect_ends(plain);
	mr = ibv_reg_mr_iova(far.pd, far.buffer + 4096, 4096, 0x100000, ALL_ACCESS);
	must(mr);
	near.remote = (struct window){ 0x100000, mr->rkey };
	fill(near.buffer + 16, 64, 5);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 16, 64), IBV_WC_SUCCESS);
	cr_assert(is_filled(far.buffer + 4096 + 16, 64, 5));
	must(!ibv_dereg_mr(mr));
}

static uint64_t atomically(enum ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap)
{
	struct request request;

	prepare(&request, &near, opcode, 64, sizeof(uint64_t));
	request.wr.wr.atomic.compare_add = compare_add;
	request.wr.wr.atomic.swap = swap;
	must(!submit(&near, &request) && !next_completion(&near).status);
	return *(uint64_t *)(near.buffer + 64);
}

Test(data, one_sided_requests_finish_while_the_target_makes_no_call)
{
	enum { SIZE = (1 << 20) + 3 };
	pid_t child = connect_child((struct shape){ .buffer_size = 2 << 20 }, stay_idle);

	cr_assert_eq(atomically(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0), 0);
	cr_assert_eq(atomically(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 100), 5);
	cr_assert_eq(atomically(IBV_WR_ATOMIC_CMP_AND_SWP, 5, UINT64_MAX), 5);
	cr_assert_eq(atomically(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), UINT64_MAX);
	cr_assert_eq(atomically(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0), 1);

	fill(near.buffer + 1, SIZE, 6);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 1, SIZE), IBV_WC_SUCCESS);
	memset(near.buffer, 0xff, SIZE + 2);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 0, SIZE + 2), IBV_WC_SUCCESS);
	cr_assert(!near.buffer[0] && is_filled(near.buffer + 1, SIZE, 6) && !near.buffer[SIZE + 1]);
	kill_child(child);
}

static const uint32_t sizes[] = { 3, 48, 64, 65, 1000, 4096, 8192, 8448, 8449, 20000 };

enum { SIZES = sizeof(sizes) / sizeof(sizes[0]), GAP = 7, ECHO = 32768 };

/* Three parts, with bytes between them that must stay as they are. */
static void split(struct ibv_sge parts[3], size_t offset, uint32_t length)
{
	parts[0] = span(&near, offset, 1);
	parts[1] = span(&near, offset + 1 + GAP, length / 3);
	parts[2] = span(&near, offset + 1 + length / 3 + 2 * GAP, length - 1 - length / 3);
}

static void echo_through_lists(void)
{
	for (int i = 0; i < SIZES; i++) {
		struct ibv_sge parts[3];
		struct ibv_recv_wr *bad, receive = { .sg_list = parts, .num_sge = 3 };
		struct request request;

		memset(near.buffer, 0, ECHO);
		split(parts, 0, sizes[i]);
		must(!ibv_post_recv(near.qp, &receive, &bad));
		must(next_completion(&near).byte_len == sizes[i]);
		must(is_zero(near.buffer + 1, GAP) && is_zero((uint8_t *)parts[2].addr - GAP, GAP));
		prepare(&request, &near, IBV_WR_SEND, 0, sizes[i]);
		request.wr.sg_list = parts;
		request.wr.num_sge = 3;
		must(!submit(&near, &request) && !next_completion(&near).status);
	}
}

Test(data, messages_of_every_size_scatter_and_gather_between_processes)
{
	pid_t child = connect_child(plain, echo_through_lists);

	for (int i = 0; i < SIZES; i++) {
		fill(near.buffer, sizes[i], i);
		must(!post_receive(&near, ECHO, sizes[i]) &&
		     !post(&near, IBV_WR_SEND, 0, sizes[i]));
		cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
		cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
		cr_assert(is_filled(near.buffer + ECHO, sizes[i], i), "%u bytes", sizes[i]);
	}
	reap(child);
}

static void receive_and_never_poll(void)
{
	must(!post_receive(&near, 0, 100));
	stay_idle();
}

Test(data, a_read_finds_the_send_that_went_before_it)
{
	pid_t child = connect_child(plain, receive_and_never_poll);

	fill(near.buffer + 512, 100, 7);
	cr_assert_eq(perform(&near, IBV_WR_SEND, 512, 100), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 0, 100), IBV_WC_SUCCESS);
	cr_assert(is_filled(near.buffer, 100, 7));
	kill_child(child);
}

static void send_then_overwrite(void)
{
	fill(near.buffer, 100, 8);
	must(!perform(&near, IBV_WR_SEND, 0, 100));
	fill(near.buffer, 100, 9);
	must(!perform(&near, IBV_WR_RDMA_WRITE, 0, 100));
	must(!perform(&near, IBV_WR_SEND, 0, 100));
}

Test(data, a_message_is_in_place_before_a_later_write_or_a_deregistration)
{
	pid_t child = connect_child(plain, send_then_overwrite);
	struct ibv_mr *mr = ibv_reg_mr(near.pd, near.buffer + 4096, 100, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = span(&near, 4096, 100);
	struct ibv_recv_wr *bad, receive = { .sg_list = &sge, .num_sge = 1 };

	must(mr);
	sge.lkey = mr->lkey;
	must(!post_receive(&near, 0, 100) && !ibv_post_recv(near.qp, &receive, &bad));
	reap(child);
	must(!ibv_dereg_mr(mr));
	cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
	cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
	cr_assert(is_filled(near.buffer, 100, 9) && is_filled(near.buffer + 4096, 100, 9));
}

static void send_last_words(void)
{
	fill(near.buffer, 100, 11);
	must(!post_receive(&near, 512, 0) && !next_completion(&near).status);
	must(!perform(&near, IBV_WR_SEND, 0, 100));
}

Test(data, completions_outlive_their_queue_pair)
{
	pid_t child = connect_child(plain, send_last_words);
	uint64_t ids = 0;

	must(!post_receive(&near, 8, 100) && !post(&near, IBV_WR_SEND, 1, 0));
	reap(child);
	rdma_destroy_qp(near.id);
	near.qp = NULL;
	cr_assert(is_filled(near.buffer + 8, 100, 11));
	for (int i = 0; i < 2; i++)
		ids += next_completion(&near).wr_id;
	cr_assert_eq(ids, 8 + 1);
}

static void send_datagram(struct end *end, struct ibv_ah *ah, uint32_t qp_number, uint32_t qkey,
			  uint32_t length)
{
	struct request request;

	must(ah);
	prepare(&request, end, IBV_WR_SEND, 8192, length);
	request.wr.wr.ud.ah = ah;
	request.wr.wr.ud.remote_qpn = qp_number;
	request.wr.wr.ud.remote_qkey = qkey;
	must(!submit(end, &request) && !next_completion(end).status);
}

Test(data, datagrams_need_the_key_and_can_be_answered)
{
	struct shape shape = { .datagram = true };
	struct rdma_cm_event *event;
	struct rdma_ud_param target;
	struct ibv_ah *ah, *back;
	struct ibv_wc wc;

	request_connection(&near, shape, start_listener(shape));
	accept_connection(&far, shape);
	event = take_event(near.events, RDMA_CM_EVENT_ESTABLISHED);
	target = event->param.ud;
	rdma_ack_cm_event(event);
	cr_assert(target.qp_num == far.qp->qp_num && target.qkey == RDMA_UDP_QKEY);

	ah = ibv_create_ah(near.pd, &target.ah_attr);
	fill(near.buffer + 8192, 200, 10);
	must(!post_receive(&far, 0, 1024) && !post_receive(&near, 0, 1024));
	send_datagram(&near, ah, target.qp_num, target.qkey + 1, 100);
	send_datagram(&near, ah, target.qp_num, target.qkey, 200);
	wc = next_completion(&far);
	cr_assert(wc.byte_len == sizeof(struct ibv_grh) + 200 && wc.src_qp == near.qp->qp_num);
	cr_assert(is_filled(far.buffer + sizeof(struct ibv_grh), 200, 10));

	back = ibv_create_ah_from_wc(far.pd, &wc, (struct ibv_grh *)far.buffer, far.id->port_num);
	send_datagram(&far, back, wc.src_qp, target.qkey, 8);
	cr_assert_eq(next_completion(&near).byte_len, sizeof(struct ibv_grh) + 8);
	must(!ibv_destroy_ah(ah) && !ibv_destroy_ah(back));
}
