// SPDX-License-Identifier: BSD-2-Clause
#include "stranger.h"

#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <string.h>

enum { PORT = 0x0102, ACK = 1, PING = 13 };

static struct {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_cq *sent, *received;
	struct ibv_mr *mr;
	union name name;
	uint32_t their_stamp, their_features;
	struct {
		struct packet out, in[STRANGER_BUFFERS];
	} memory;
} stranger;

static struct rdma_cm_event *next_cm_event(void)
{
	struct rdma_cm_event *event;

	UNTIL(!rdma_get_cm_event(stranger.channel, &event))
		collect();
	return event;
}

static void expect_cm_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_cm_event();

	check_eq(event->event, type);
	if (type == RDMA_CM_EVENT_ESTABLISHED) {
		static const uint8_t start[] = { 0xb2, 1, 0, 0 };

		expect_same(event->param.conn.private_data, start, sizeof(start));
		memcpy(&stranger.their_features, (const char *)event->param.conn.private_data + 4,
		       4);
		memcpy(&stranger.their_stamp, (const char *)event->param.conn.private_data + 36, 4);
	}
	must(rdma_ack_cm_event(event));
}

static void post_receive(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)&stranger.memory.in[index], HEADER_SIZE + 8 + EAGER_SIZE,
			       stranger.mr->lkey };
	struct ibv_recv_wr *refused, request = { index, NULL, &sge, 1 };

	/* erdma takes none once the connection has ended. */
	check(!ibv_post_recv(stranger.id->qp, &request, &refused) || device_is_by(ALIBABA));
}

static void create_queues(void)
{
	struct ibv_context *context = stranger.id->verbs;
	uint32_t pieces = device_piece_limit() > 1 ? 2 : 1;
	struct ibv_qp_init_attr attr = { .cap = { 4, STRANGER_BUFFERS, pieces, 1 },
					 .qp_type = IBV_QPT_RC };

	check((stranger.pd = ibv_alloc_pd(context)));
	check((stranger.mr = ibv_reg_mr(stranger.pd, &stranger.memory, sizeof(stranger.memory),
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)));
	check((attr.send_cq = stranger.sent = ibv_create_cq(context, 4, NULL, NULL, 0)));
	check((attr.recv_cq = stranger.received =
		       ibv_create_cq(context, STRANGER_BUFFERS, NULL, NULL, 0)));
	must(rdma_create_qp(stranger.id, stranger.pd, &attr));
	for (int i = 0; i < STRANGER_BUFFERS; i++)
		post_receive(i);
}

uint32_t stranger_connect(const struct side *to)
{
	static uint8_t incarnation;
	uint8_t hello[40] = { [0] = 0xb2,	 [1] = 1,	    [8] = ++incarnation,
			      [16] = 1,		 [29] = 8192 / 256, [32] = STRANGER_WINDOW,
			      [34] = PORT % 256, [35] = PORT / 256, [36] = STRANGER_STAMP };
	struct rdma_conn_param terms = { hello, sizeof(hello),	  1,
					 1,	.retry_count = 6, .rnr_retry_count = 7 };
	union name name = name_of(&to->ep->fid);

	check((stranger.channel = rdma_create_event_channel()));
	must(fcntl(stranger.channel->fd, F_SETFL, O_NONBLOCK));
	must(rdma_create_id(stranger.channel, &stranger.id, NULL, RDMA_PS_TCP));
	stranger.name = name;
	stranger.name.in.sin_port = 0;
	must(rdma_resolve_addr(stranger.id, &stranger.name.any, &name.any, PATIENCE_MS));
	stranger.name.in.sin_port = htons(PORT);
	expect_cm_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	must(rdma_resolve_route(stranger.id, PATIENCE_MS));
	expect_cm_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	create_queues();
	must(rdma_connect(stranger.id, &terms));
	expect_cm_event(RDMA_CM_EVENT_ESTABLISHED);
	stranger_send(&(struct packet){ PING });
	return stranger.their_features;
}

void stranger_close(void)
{
	rdma_destroy_qp(stranger.id);
	must(ibv_destroy_cq(stranger.sent));
	must(ibv_destroy_cq(stranger.received));
	must(ibv_dereg_mr(stranger.mr));
	must(ibv_dealloc_pd(stranger.pd));
	must(rdma_destroy_id(stranger.id));
	rdma_destroy_event_channel(stranger.channel);
}

static enum ibv_wc_status perform(struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;
	struct ibv_wc completion;

	request.send_flags = IBV_SEND_SIGNALED;
	must(ibv_post_send(stranger.id->qp, &request, &refused));
	UNTIL(ibv_poll_cq(stranger.sent, 1, &completion) == 1)
		collect();
	return completion.status;
}

static enum ibv_wc_status send_out(struct ibv_sge *pieces, int count)
{
	return perform(
		(struct ibv_send_wr){ .sg_list = pieces, .num_sge = count, .opcode = IBV_WR_SEND });
}

bool stranger_reaches(int opcode, uint64_t address, uint32_t key)
{
	struct ibv_sge byte = { (uintptr_t)&stranger.memory.out, 1, stranger.mr->lkey };

	return !perform((struct ibv_send_wr){
		.sg_list = &byte, .num_sge = 1, .opcode = opcode, .wr.rdma = { address, key } });
}

void stranger_send(const struct packet *packet)
{
	stranger.memory.out = *packet;
	send_out(&(struct ibv_sge){ (uintptr_t)&stranger.memory.out, HEADER_SIZE + packet->size,
				    stranger.mr->lkey },
		 1);
}

void stranger_send_half(uint8_t type)
{
	uintptr_t start = (uintptr_t)&stranger.memory.out;

	/* Those cannot be made to stop half way. */
	if (device_piece_limit() == 1 || device_bad_key_error() != FI_EACCES)
		return;
	stranger.memory.out = (struct packet){ type, .id = stranger.their_stamp };
	check(send_out((struct ibv_sge[]){ { start, EAGER_SIZE, stranger.mr->lkey },
					   { start, 8, ~stranger.mr->lkey } },
		       2));
}

struct packet stranger_receive(uint8_t type)
{
	struct ibv_wc completion;
	struct packet packet;

	do {
		UNTIL(ibv_poll_cq(stranger.received, 1, &completion) == 1)
			collect();
		check_eq(completion.status, IBV_WC_SUCCESS);
		packet = stranger.memory.in[completion.wr_id];
		packet.size = completion.byte_len - HEADER_SIZE;
		post_receive(completion.wr_id);
	} while (packet.type == ACK && type != ACK);
	check_eq(packet.type, type);
	return packet;
}

void stranger_expect_hang_up(void)
{
	struct rdma_cm_event *event = next_cm_event();

	/* A hang-up that overtakes the handshake's last message goes out as a reject. */
	if (event->event != RDMA_CM_EVENT_REJECTED)
		check_eq(event->event, RDMA_CM_EVENT_DISCONNECTED);
	must(rdma_ack_cm_event(event));
}

union name stranger_name(void)
{
	return stranger.name;
}
