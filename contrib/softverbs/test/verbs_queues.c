/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion channels, extended polling and shared receive queues. Holds on any verbs device. */
#include <criterion/criterion.h>
#include <fcntl.h>

#include "harness.h"

TestSuite(queues, .fini = close_ends, .timeout = 60);

static const struct shape plain, shared = { .shared_receives = true };

static void take_cq_event(struct end *end)
{
	struct ibv_cq *cq;
	void *context;

	must(is_readable(end->channel->fd, PATIENCE_MS));
	must(!ibv_get_cq_event(end->channel, &cq, &context) && cq == end->cq && context == end);
	ibv_ack_cq_events(cq, 1);
}

static void deliver(unsigned int flags)
{
	struct request request;

	prepare(&request, &near, IBV_WR_SEND, 0, 8);
	request.wr.send_flags |= flags;
	must(!post_receive(&far, 0, 8) && !submit(&near, &request));
	must(!next_completion(&near).status && !next_completion(&far).status);
}

Test(queues, arming_gives_one_event)
{
	struct ibv_cq *cq;
	void *context;

	connect_ends(plain);
	deliver(0);
	cr_assert_not(is_readable(far.channel->fd, 20));
	must(!ibv_req_notify_cq(far.cq, 0) && !ibv_req_notify_cq(near.cq, 0));
	deliver(0);
	deliver(0);
	take_cq_event(&far);
	take_cq_event(&near);
	must(!fcntl(far.channel->fd, F_SETFL, O_NONBLOCK));
	cr_assert(ibv_get_cq_event(far.channel, &cq, &context) == -1 && errno == EAGAIN);
}

Test(queues, arming_for_solicited_ignores_other_messages)
{
	connect_ends(plain);
	must(!ibv_req_notify_cq(far.cq, 1));
	deliver(0);
	cr_assert_not(is_readable(far.channel->fd, 20));
	deliver(IBV_SEND_SOLICITED);
	take_cq_event(&far);
}

enum { ROUNDS = 200 };

static struct ibv_wc sleep_for_completion(void)
{
	struct ibv_wc wc;

	while (!ibv_poll_cq(near.cq, 1, &wc)) {
		must(!ibv_req_notify_cq(near.cq, 0));
		if (ibv_poll_cq(near.cq, 1, &wc))
			break;
		take_cq_event(&near);
	}
	return wc;
}

static void rally(void)
{
	for (int i = 0; i < ROUNDS; i++) {
		must(!post_receive(&near, 0, 8) && !post(&near, IBV_WR_SEND, 8, 8));
		must(!sleep_for_completion().status);
		must(!sleep_for_completion().status);
	}
}

Test(queues, a_sleeping_process_is_always_woken)
{
	pid_t child = connect_child(plain, rally);

	rally();
	reap(child);
	cr_assert(has_no_completion(&near));
}

Test(queues, extended_polling_gives_the_fields_asked_for)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_cq_ex *cq;

	connect_ends((struct shape){ .fields = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM });
	cq = far.extended;
	cr_assert_eq(ibv_start_poll(cq, &attr), ENOENT);
	must(!ibv_req_notify_cq(far.cq, 0) && !post_receive(&far, 24, 100));
	must(!perform(&near, IBV_WR_SEND, 0, 77));
	take_cq_event(&far);
	cr_assert_eq(ibv_start_poll(cq, &attr), 0);
	cr_assert(cq->wr_id == 24 && !cq->status && ibv_wc_read_opcode(cq) == IBV_WC_RECV);
	cr_assert(ibv_wc_read_byte_len(cq) == 77 && ibv_wc_read_qp_num(cq) == far.qp->qp_num);
	ibv_end_poll(cq);
	cr_assert_eq(ibv_start_poll(cq, &attr), ENOENT);
}

Test(queues, queue_pairs_take_shared_receives_in_turn)
{
	struct end second = { 0 }, accepted = { 0 };

	connect_ends(shared);
	request_connection(&second, plain, rdma_get_src_port(listener.id));
	accept_into(&accepted, &far);
	await_connection(&second, true);

	for (uint32_t i = 0; i < 4; i++)
		must(!post_receive(&far, 100 * i, 100));
	for (uint32_t i = 0; i < 4; i++) {
		struct end *sender = i % 2 ? &second : &near;
		struct ibv_wc wc;

		fill(sender->buffer, 100, i);
		must(!perform(sender, IBV_WR_SEND, 0, 100));
		wc = next_completion(&far);
		cr_assert_eq(wc.qp_num, i % 2 ? accepted.qp->qp_num : far.qp->qp_num);
		cr_assert(wc.wr_id == 100 * i && is_filled(far.buffer + 100 * i, 100, i));
	}
	close_end(&accepted);
	close_end(&second);
}

Test(queues, a_shared_queue_reports_its_limit_once)
{
	struct ibv_srq_attr attr = { .srq_limit = 2 };
	struct ibv_async_event event;

	connect_ends(shared);
	for (int i = 0; i < 3; i++)
		must(!post_receive(&far, 0, 8));
	must(!ibv_modify_srq(far.srq, &attr, IBV_SRQ_LIMIT));
	must(!perform(&near, IBV_WR_SEND, 0, 8));
	cr_assert_not(is_readable(far.id->verbs->async_fd, 20));
	must(!perform(&near, IBV_WR_SEND, 0, 8));
	event = next_async_event(&far);
	cr_assert(event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED && event.element.srq == far.srq);
	must(!perform(&near, IBV_WR_SEND, 0, 8));
	cr_assert_not(is_readable(far.id->verbs->async_fd, 20));
}

Test(queues, a_failed_queue_pair_leaves_shared_receives_alone)
{
	connect_ends(shared);
	must(!post_receive(&far, 0, 8));
	move_to(far.qp, IBV_QPS_ERR);
	cr_assert(has_no_completion(&far));
}
