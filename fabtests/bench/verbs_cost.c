// SPDX-License-Identifier: BSD-2-Clause
/*
 * The floor under fabric_cost: the same work in plain verbs. Each operation is one ibv_post_send of
 * a ready-made request, injects signal once a window, and completions are polled in one batch.
 */
#include "bench/meter.h"
#include "bench/verbs.h"

enum { NEAR, FAR };

static struct ibv_qp *qps[2];
static struct ibv_cq *cqs[2];
static struct ibv_mr *mr;
static struct payloads payloads;
static struct ibv_sge sge;
static struct ibv_send_wr request = { .sg_list = &sge, .num_sge = 1 };

static inline int poll_once(int side)
{
	struct ibv_wc completions[WINDOW];
	int count = ibv_poll_cq(cqs[side], WINDOW, completions);

	for (int i = 0; i < count; i++)
		VERBS_TRY(completions[i].status);
	return count;
}

void poll_queues(void)
{
	VERBS_TRY(poll_once(NEAR) || poll_once(FAR));
}

static void reap(int side, int wanted)
{
	for (int tries = 0, count; wanted > 0; wanted -= count, tries++) {
		settle(tries);
		COUNTED(count = poll_once(side));
		VERBS_TRY(count < 0);
	}
}

static void post_window(enum ibv_wr_opcode opcode, int flags, bool signal_all)
{
	bool reading = opcode == IBV_WR_RDMA_READ;
	char(*local)[SIZE] = reading ? payloads.in : payloads.out;
	char(*remote)[SIZE] = reading ? payloads.out : payloads.in;
	struct ibv_send_wr *refused;

	renew(&payloads);
	sge = (struct ibv_sge){ .length = SIZE, .lkey = mr->lkey };
	request.opcode = opcode;
	request.wr.rdma.rkey = mr->rkey;
	COUNTED(for (int i = 0; i < WINDOW; i++) {
		sge.addr = (uintptr_t)local[i];
		request.wr.rdma.remote_addr = (uintptr_t)remote[i];
		request.send_flags =
			flags | (signal_all || i == WINDOW - 1 ? IBV_SEND_SIGNALED : 0);
		VERBS_TRY(ibv_post_send(qps[NEAR], &request, &refused));
	});
	reap(NEAR, signal_all ? WINDOW : 1);
	verify(&payloads);
}

static void exchange(bool signal_all)
{
	struct ibv_sge in = { .length = SIZE, .lkey = mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *refused;

	COUNTED(for (int i = 0; i < WINDOW; i++) {
		in.addr = (uintptr_t)payloads.in[i];
		VERBS_TRY(ibv_post_recv(qps[FAR], &receive, &refused));
	});
	post_window(IBV_WR_SEND, IBV_SEND_INLINE, signal_all);
	reap(FAR, WINDOW);
}

static void write_round(void)
{
	post_window(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, true);
}

static void inject_write_round(void)
{
	post_window(IBV_WR_RDMA_WRITE, IBV_SEND_INLINE, false);
}

static void read_round(void)
{
	post_window(IBV_WR_RDMA_READ, 0, true);
}

static void send_round(void)
{
	exchange(true);
}

static void inject_round(void)
{
	exchange(false);
}

static void long_send_round(void)
{
	struct ibv_sge in = { (uintptr_t)payloads.in, sizeof(payloads.in), mr->lkey };
	struct ibv_recv_wr receive = { .sg_list = &in, .num_sge = 1 }, *unposted;
	struct ibv_send_wr *refused;

	renew(&payloads);
	sge = (struct ibv_sge){ (uintptr_t)payloads.out, sizeof(payloads.out), mr->lkey };
	request.opcode = IBV_WR_SEND;
	request.send_flags = IBV_SEND_SIGNALED;
	COUNTED(for (int i = 0; i < WINDOW; i++) {
		VERBS_TRY(ibv_post_recv(qps[FAR], &receive, &unposted));
		VERBS_TRY(ibv_post_send(qps[NEAR], &request, &refused));
	});
	reap(NEAR, WINDOW);
	reap(FAR, WINDOW);
	verify(&payloads);
}

static void idle_round(void)
{
	struct ibv_wc completions[WINDOW];

	COUNTED(for (int i = 0; i < WINDOW; i++)
			VERBS_TRY(ibv_poll_cq(cqs[NEAR], WINDOW, completions)));
}

/* rdma_cm finds the device and the path from the address to itself. */
static struct rdma_cm_id *resolve(const char *address)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *found;
	struct rdma_cm_id *id;

	VERBS_TRY(rdma_getaddrinfo(address, "1", &hints, &found));
	VERBS_TRY(rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP));
	VERBS_TRY(rdma_resolve_addr(id, NULL, found->ai_dst_addr, 5000));
	VERBS_TRY(rdma_resolve_route(id, 5000));
	rdma_freeaddrinfo(found);
	return id;
}

static void connect_to(struct ibv_qp *qp, const struct ibv_qp *peer, struct rdma_cm_id *id)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.qp_access_flags = FT_VERBS_ACCESS,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.max_dest_rd_atomic = 16,
		.max_rd_atomic = 16,
		.min_rnr_timer = 12,
		.timeout = 18,
		.retry_cnt = 6,
		.rnr_retry = 6,
		.port_num = id->port_num,
		.ah_attr = { .is_global = 1,
			     .dlid = ntohs(id->route.path_rec->dlid),
			     .port_num = id->port_num,
			     .grh = { .dgid = id->route.addr.addr.ibaddr.sgid, .hop_limit = 1 } },
	};
	struct ibv_global_route *route = &attr.ah_attr.grh;
	union ibv_gid gid;

	do {
		VERBS_TRY(ibv_query_gid(id->verbs, id->port_num, route->sgid_index, &gid));
	} while (memcmp(gid.raw, route->dgid.raw, sizeof(gid)) != 0 && ++route->sgid_index);
	VERBS_TRY(ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	VERBS_TRY(ibv_modify_qp(qp, &attr,
				IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	VERBS_TRY(ibv_modify_qp(qp, &attr,
				IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void join(const char *address)
{
	struct rdma_cm_id *id = resolve(address);
	struct ibv_pd *pd;

	VERBS_TRY(!(pd = ibv_alloc_pd(id->verbs)));
	VERBS_TRY(!(mr = ibv_reg_mr(pd, &payloads, sizeof(payloads), FT_VERBS_ACCESS)));
	for (int side = NEAR; side <= FAR; side++) {
		struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
						 .cap = { 128, 128, 1, 1, 64 } };

		VERBS_TRY(!(cqs[side] = ibv_create_cq(id->verbs, 256, NULL, NULL, 0)));
		attr.send_cq = attr.recv_cq = cqs[side];
		VERBS_TRY(!(qps[side] = ibv_create_qp(pd, &attr)));
	}
	connect_to(qps[NEAR], qps[FAR], id);
	connect_to(qps[FAR], qps[NEAR], id);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		ft_exit(FT_BAD_USAGE, "expected an ADDRESS of the device");
	join(argv[1]);
	stop_count("plain_verbs", 0);
	measure("write", write_round, ROUNDS);
	measure("read", read_round, ROUNDS);
	measure("inject_write", inject_write_round, ROUNDS);
	measure("send_recv", send_round, ROUNDS);
	measure("send_recv_256", long_send_round, ROUNDS);
	measure("empty_poll", idle_round, ROUNDS);
	measure("empty_poll_long", idle_round, LONG_ROUNDS);
	/* Verbs has no tags. The floor under every tagged row is a receive and an inject. */
	measure("tagged", inject_round, ROUNDS);
	_exit(0);
}
