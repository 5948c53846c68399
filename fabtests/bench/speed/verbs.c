// SPDX-License-Identifier: BSD-2-Clause
/*
 * Plain verbs, as a subject: the floor under the others. Memory is registered once, small data goes
 * inline, and of inline messages only one in a window's worth is signaled.
 */
#include "bench/verbs.h"

#include "bench/speed/control.h"
#include "bench/speed/subject.h"

enum { DEPTH = 4 * FT_WINDOW, INLINE_SIZE = 256, TIMEOUT_MS = 5000, READS = 16, RETRIES = 7 };

static struct rdma_event_channel *channel;
static struct rdma_cm_id *id;
static struct ibv_qp *qp;
static struct ibv_cq *cq;
static struct ft_memory *memory;
static struct {
	uint64_t address;
	uint32_t key;
} remote;
static uint32_t local_key, inline_size;
static int receives, transmits, queued, unsignaled;

/* A transmit's wr_id is how many slots its completion frees, doubled, plus 1 if it is awaited. */
void ft_subject_progress(void)
{
	struct ibv_wc completions[FT_WINDOW];
	int count = ibv_poll_cq(cq, FT_WINDOW, completions);

	VERBS_TRY(count < 0);
	for (int i = 0; i < count; i++) {
		if (completions[i].status)
			ft_fail("a request failed: %s", ibv_wc_status_str(completions[i].status));
		receives -= !completions[i].wr_id;
		transmits -= completions[i].wr_id % 2;
		queued -= completions[i].wr_id / 2;
	}
}

void ft_subject_await_receives(int left)
{
	while (receives > left)
		ft_subject_progress();
}

void ft_subject_await_transmits(int left)
{
	while (transmits > left)
		ft_subject_progress();
}

void ft_subject_receive(const struct ft_work *work)
{
	struct ibv_sge sge = { (uintptr_t)memory->target, work->size, local_key };
	struct ibv_recv_wr request = { .sg_list = &sge, .num_sge = work->size > 0 }, *refused;

	receives += work->count;
	for (int i = 0; i < work->count; i++)
		VERBS_TRY(ibv_post_recv(qp, &request, &refused));
}

static struct ibv_send_wr request_for(const struct ft_work *work, struct ibv_sge *sge)
{
	bool reading = work->verb == FT_READ;
	size_t far =
		reading ? offsetof(struct ft_memory, source) : offsetof(struct ft_memory, target);

	*sge = (struct ibv_sge){ (uintptr_t)(reading ? memory->target : memory->source), work->size,
				 local_key };
	return (struct ibv_send_wr){
		.sg_list = sge,
		.num_sge = work->size > 0,
		.opcode = reading		 ? IBV_WR_RDMA_READ :
			  work->verb == FT_WRITE ? IBV_WR_RDMA_WRITE :
						   IBV_WR_SEND,
		.wr.rdma = { remote.address + far, remote.key },
	};
}

void ft_subject_transmit(const struct ft_work *work)
{
	int flags = work->verb != FT_READ && work->size <= inline_size ? IBV_SEND_INLINE : 0;
	bool awaited = work->verb >= FT_WRITE || !flags;
	struct ibv_sge sge;
	struct ibv_send_wr request = request_for(work, &sge), *refused;

	while (queued + work->count > DEPTH)
		ft_subject_progress();
	queued += work->count;
	transmits += awaited * work->count;
	for (int i = 0; i < work->count; i++) {
		bool signaled = ++unsignaled == FT_WINDOW || awaited;

		request.wr_id = 2 * unsignaled + awaited;
		request.send_flags = flags | (signaled ? IBV_SEND_SIGNALED : 0);
		if (signaled)
			unsignaled = 0;
		VERBS_TRY(ibv_post_send(qp, &request, &refused));
	}
}

static struct rdma_cm_id *await_event(enum rdma_cm_event_type expected)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *concerned;

	VERBS_TRY(rdma_get_cm_event(channel, &event));
	if (event->event != expected)
		ft_fail("cannot connect: %s", rdma_event_str(event->event));
	concerned = event->id;
	rdma_ack_cm_event(event);
	return concerned;
}

/* A device does not say how much it takes inline, except by refusing more. */
static void create_queues(void)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { DEPTH, DEPTH, 1, 1, INLINE_SIZE } };
	struct ibv_pd *pd;
	struct ibv_mr *mr;

	VERBS_TRY(!(pd = ibv_alloc_pd(id->verbs)));
	VERBS_TRY(!(mr = ibv_reg_mr(pd, memory, sizeof(*memory), FT_VERBS_ACCESS)));
	VERBS_TRY(!(cq = ibv_create_cq(id->verbs, 2 * DEPTH, NULL, NULL, 0)));
	attr.send_cq = attr.recv_cq = cq;
	while (rdma_create_qp(id, pd, &attr))
		VERBS_TRY(!(attr.cap.max_inline_data /= 2));
	qp = id->qp;
	inline_size = attr.cap.max_inline_data;
	local_key = mr->lkey;
	remote.address = (uintptr_t)memory;
	remote.key = mr->rkey;
}

void ft_subject_open(const struct ft_side *side)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP },
			     *own;
	struct rdma_conn_param terms = { .responder_resources = READS,
					 .initiator_depth = READS,
					 .retry_count = RETRIES,
					 .rnr_retry_count = RETRIES };
	struct sockaddr_storage name;

	memory = side->memory;
	VERBS_TRY(!(channel = rdma_create_event_channel()));
	VERBS_TRY(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	VERBS_TRY(rdma_getaddrinfo(side->address, "0", &hints, &own));
	VERBS_TRY(rdma_bind_addr(id, own->ai_src_addr));
	rdma_freeaddrinfo(own);
	VERBS_TRY(side->server && rdma_listen(id, 1));
	name = id->route.addr.src_storage;
	ft_control_swap(&name, sizeof(name));
	if (side->server) {
		id = await_event(RDMA_CM_EVENT_CONNECT_REQUEST);
	} else {
		VERBS_TRY(rdma_resolve_addr(id, NULL, (struct sockaddr *)&name, TIMEOUT_MS));
		await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
		VERBS_TRY(rdma_resolve_route(id, TIMEOUT_MS));
		await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	}
	create_queues();
	VERBS_TRY(side->server ? rdma_accept(id, &terms) : rdma_connect(id, &terms));
	await_event(RDMA_CM_EVENT_ESTABLISHED);
	ft_control_swap(&remote, sizeof(remote));
}

void ft_subject_close(void)
{
}

const char *ft_subject_name(void)
{
	return ibv_get_device_name(id->verbs->device);
}
