// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/trial.h"

#include <sched.h>

#include "clock.h"
#include "verbs/loopback.h"
#include "verbs/poller.h"
#include "verbs/status.h"

enum { PROBE_TIMEOUT_MS = 1000 };

/* What a queue pair needs around it. */
struct bench {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	/* The same queue, or NULL if the driver lacks this interface. */
	struct ibv_cq_ex *cq_ex;
};

static int open_bench(struct bench *bench, const struct ibx_device *device)
{
	struct ibv_cq_init_attr_ex attr = ibx_cq_attributes(8, 0, 0);
	int ret;

	*bench = (struct bench){ .pd = ibv_alloc_pd(device->context) };
	if (!bench->pd)
		return ibx_errno("ibv_alloc_pd");
	if (!ibx_has_quirk(device, IBX_POLL_PLAINLY))
		bench->cq_ex = ibv_create_cq_ex(device->context, &attr);
	bench->cq = bench->cq_ex ? ibv_cq_ex_to_cq(bench->cq_ex) :
				   ibv_create_cq(device->context, 8, NULL, NULL, 0);
	if (bench->cq)
		return 0;
	ret = ibx_errno("ibv_create_cq");
	ibv_dealloc_pd(bench->pd);
	return ret;
}

static void close_bench(struct bench *bench)
{
	ibv_destroy_cq(bench->cq);
	ibv_dealloc_pd(bench->pd);
}

/* The driver writes what it has granted into *size. */
static struct ibv_qp *create_qp(struct bench *bench, enum ibv_qp_type type, struct ibv_qp_cap *size)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = bench->cq, .recv_cq = bench->cq, .cap = *size, .qp_type = type
	};
	struct ibv_qp *qp = ibv_create_qp(bench->pd, &attr);

	*size = attr.cap;
	return qp;
}

static bool can_create_qp(struct bench *bench, enum ibv_qp_type type, struct ibv_qp_cap size)
{
	struct ibv_qp *qp = create_qp(bench, type, &size);

	if (qp)
		ibv_destroy_qp(qp);
	return qp;
}

bool ibx_device_can_hold(const struct ibx_device *device, enum ibv_qp_type type,
			 struct ibv_qp_cap size)
{
	struct bench bench;
	bool can;

	if (open_bench(&bench, device))
		return false;
	can = can_create_qp(&bench, type, size);
	close_bench(&bench);
	return can;
}

/* No attribute gives the inline limit. Some drivers refuse too much, and some grant less. */
static struct ibv_qp *create_probe(struct ibx_device *device, struct bench *bench)
{
	for (int asked = device->max_inline; asked >= 0; asked -= 16) {
		struct ibv_qp_cap size = { 1, 1, device->max_sge, 1, asked };
		struct ibv_qp *qp = create_qp(bench, IBV_QPT_RC, &size);

		if (qp) {
			device->max_inline = ibx_min((uint32_t)asked, size.max_inline_data);
			return qp;
		}
	}
	return NULL;
}

/*
 * On rxe before rdma-core 55, ibv_end_poll() after an ibv_next_poll() that found nothing moves
 * the consumer past the producer, and later polls return junk. The driver in use may be older or
 * newer than our headers and has no version to ask for, so try it on one flushed receive.
 */
static bool next_poll_is_sound(struct ibv_qp *qp, struct ibv_cq_ex *cq)
{
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	int64_t deadline = ibx_deadline(PROBE_TIMEOUT_MS);
	struct ibv_recv_wr receive = { 0 }, *refused;
	struct ibv_poll_cq_attr attr = { 0 };
	int ret;

	if (ibv_modify_qp(qp, &init,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) ||
	    ibv_post_recv(qp, &receive, &refused) || ibv_modify_qp(qp, &error, IBV_QP_STATE))
		return false;
	while ((ret = ibv_start_poll(cq, &attr)) == ENOENT && ibx_now() < deadline)
		sched_yield();
	if (ret)
		return false;
	ibv_next_poll(cq);
	ibv_end_poll(cq);

	ret = ibv_start_poll(cq, &attr);
	if (!ret)
		ibv_end_poll(cq);
	return ret == ENOENT;
}

static bool can_create_cq(const struct ibx_device *device, uint64_t fields, uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = ibx_cq_attributes(1, fields, flags);
	struct ibv_cq_ex *cq = device->has_cq_ex ? ibv_create_cq_ex(device->context, &attr) : NULL;

	if (cq)
		ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
	return cq;
}

static bool has_clock(const struct ibx_device *device)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	return can_create_cq(device, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0) &&
	       !ibv_query_rt_values_ex(device->context, &values);
}

/* The record lasts, so a shortage that may pass does not count. */
static bool is_refusal(int error)
{
	return error != ENOMEM;
}

static bool has_datagrams(const struct ibx_device *device, struct bench *bench)
{
	struct ibv_qp_cap size = { 1, 1, 1, 1, device->max_inline };

	return can_create_qp(bench, IBV_QPT_UD, size) || !is_refusal(errno);
}

static bool has_mws(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_mw *mw = ibv_alloc_mw(pd, type);

	if (mw)
		ibv_dealloc_mw(mw);
	return mw || !is_refusal(errno);
}

static bool arrives_as(struct ibv_qp *qp, enum ibv_wr_opcode sent, enum ibv_wc_opcode expected)
{
	struct ibv_recv_wr *refused, receive = { .sg_list = &(struct ibv_sge){ 0 }, .num_sge = 1 };
	struct ibv_send_wr request = { .opcode = sent };
	struct ibv_wc completion;

	return !ibv_post_recv(qp, &receive, &refused) &&
	       ibx_loopback_run(qp, &request, &completion) && completion.opcode == expected;
}

/* An unsignaled request is never retired, so each takes a queue pair of its own. */
static bool is_reported_as(struct ibv_pd *pd, enum ibv_wr_opcode sent, enum ibv_wc_opcode expected)
{
	struct ibv_qp *qp = ibx_loopback_open(pd, 1);
	bool right = qp && arrives_as(qp, sent, expected);

	if (qp)
		ibx_loopback_close(qp);
	return right;
}

static bool tells_immediates_apart(const struct ibx_device *device, struct ibv_pd *pd)
{
	return !ibx_has_quirk(device, IBX_OPCODE_IN_DOUBT) ||
	       (is_reported_as(pd, IBV_WR_SEND_WITH_IMM, IBV_WC_RECV) &&
		is_reported_as(pd, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RECV_RDMA_WITH_IMM));
}

static void try_features(struct ibx_device *device, struct bench *bench)
{
	device->has_single_threaded_cq =
		can_create_cq(device, 0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	if (device->clock_khz && !has_clock(device))
		device->clock_khz = 0;
	device->has_mws = device->has_mws && has_mws(bench->pd, IBV_MW_TYPE_1);
	device->lends_mws = device->lends_mws && has_mws(bench->pd, IBV_MW_TYPE_2);
	device->has_datagrams = !device->iwarp && has_datagrams(device, bench);
	device->tells_immediates = !device->iwarp && tells_immediates_apart(device, bench->pd);
}

int ibx_device_try(struct ibx_device *device)
{
	struct bench bench;
	struct ibv_qp *qp;
	int ret = open_bench(&bench, device);

	if (ret)
		return ret;
	qp = create_probe(device, &bench);
	if (qp) {
		device->has_cq_ex = bench.cq_ex && next_poll_is_sound(qp, bench.cq_ex);
		ibv_destroy_qp(qp);
		try_features(device, &bench);
	} else {
		ret = ibx_errno("ibv_create_qp for RC");
	}
	close_bench(&bench);
	return ret;
}
