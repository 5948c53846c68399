// SPDX-License-Identifier: BSD-2-Clause
/*
 * Shims in front of ibv_post_send(), for two things that a driver may do: be slow with one side's
 * requests while packets for it go on arriving, and report a failure for a request that it took.
 */
#define ABOUT_THE_DEVICE true

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "../rdm/request.h"
#include "imports.h"

enum { KEPT_LIMIT = 64, SGE_LIMIT = 8, INLINE_LIMIT = 512 };

static struct kept {
	struct ibv_send_wr request;
	struct ibv_sge sge[SGE_LIMIT];
	uint8_t data[INLINE_LIMIT];
} kept[KEPT_LIMIT];
static size_t kept_count, released;

/* The last that was made, which is that of the side that accepted. */
static struct ibv_qp *shimmed_qp;
static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad);

STAND_IN(int, rdma_create_qp,
	 (struct rdma_cm_id * id, struct ibv_pd *pd, struct ibv_qp_init_attr *attr))
{
	int ret = next_rdma_create_qp(id, pd, attr);

	shimmed_qp = id->qp;
	return ret;
}

static void keep(const struct ibv_send_wr *request)
{
	struct kept *copy = &kept[kept_count];
	uint8_t *data = copy->data;

	check(kept_count++ < KEPT_LIMIT && request->num_sge <= SGE_LIMIT);
	copy->request = *request;
	copy->request.next = NULL;
	copy->request.sg_list = copy->sge;
	for (int i = 0; i < request->num_sge; i++) {
		struct ibv_sge *sge = &copy->sge[i];

		*sge = request->sg_list[i];
		if (request->send_flags & IBV_SEND_INLINE) {
			sge->addr =
				(uintptr_t)memcpy(data, (void *)(uintptr_t)sge->addr, sge->length);
			data += sge->length;
		}
	}
}

static int post_slowly(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	if (qp != shimmed_qp)
		return real_post_send(qp, list, bad);
	for (; list; list = list->next)
		keep(list);
	return 0;
}

static bool holds_read(void)
{
	for (size_t i = released; i < kept_count; i++)
		if (kept[i].request.opcode == IBV_WR_RDMA_READ)
			return true;
	return false;
}

static void release_one(void)
{
	struct ibv_send_wr *bad;

	must(real_post_send(shimmed_qp, &kept[released++].request, &bad));
}

static void receive_slowly(size_t pieces)
{
	struct request *receive = start_receive(bob, LARGE, 1, .pieces = pieces);
	struct request *send = start_send(alice, LARGE, 1, .pieces = pieces);
	bool pulls = device_is_rxe();

	kept_count = released = 0;
	real_post_send = shimmed_qp->context->ops.post_send;
	shimmed_qp->context->ops.post_send = post_slowly;
	/* On Soft-RoCE the receiver asks for the bytes, in a send. */
	UNTIL(pulls ? kept_count : holds_read())
		collect();
	expect_pending(receive);
	check_eq(holds_read(), !pulls);
	while (holds_read()) {
		exchange(alice, bob, SMALL);
		expect_pending(receive);
		check(!send->ended);
		release_one();
	}
	while (released < kept_count)
		release_one();
	shimmed_qp->context->ops.post_send = real_post_send;
	expect_match(receive, send);
}

RDM_TEST(shim, a_rendezvous_ends_on_neither_side_before_its_last_read)
{
	turn_background_off();
	check(DIVERT(rdma_create_qp));
	open_group(2);
	exchange(alice, bob, SMALL);
	receive_slowly(1);
	receive_slowly(PIECE_LIMIT);
}

/* As rxe does when it has queued the requests, and the system call that announces them fails. */
static int post_and_fail(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	must(real_post_send(qp, list, bad));
	*bad = NULL;
	return qp == shimmed_qp ? EACCES : 0;
}

TEST_EACH_TYPE(shim, a_request_that_is_taken_and_yet_refused_ends_once)
{
	struct ibv_context *context;

	check(next_rdma_create_qp || DIVERT(rdma_create_qp));
	connect_pair((struct options){ 0 });
	expect_traffic(&near);
	context = shimmed_qp->context;
	real_post_send = context->ops.post_send;
	context->ops.post_send = post_and_fail;
	post(&far, WRITE, SMALL, .id = 1);
	check_eq(next_completion(far.tx).op_context, 1);
	expect_nothing(&far);
	context->ops.post_send = real_post_send;
}
