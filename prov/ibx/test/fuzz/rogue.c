// SPDX-License-Identifier: BSD-2-Clause
#include "rogue.h"

#include <fcntl.h>
#include <string.h>

#include "input.h"

enum { CONNECTIONS = 4, RECEIVES_POSTED = 16, SEND_DEPTH = 160, READ_DEPTH = 16 };

/* In a wr_id, beside the number of a receive buffer or the size of a read. */
enum { IS_RECEIVE = 1 << 30, IS_READ = 1 << 29 };

static struct {
	uint8_t shown[ROGUE_MEMORY], read[ROGUE_MEMORY];
	uint8_t in[CONNECTIONS * RECEIVES_POSTED][PACKET_ROOM], out[SEND_DEPTH][PACKET_ROOM];
} memory;

static struct rogue {
	const struct rogue_target *target;
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr, *shown;
	struct rogue_connection connections[CONNECTIONS], *request;
	unsigned int made, sent;
} rogue;

static union name own_host(void)
{
	union name name = { .in6 = { 0 } };

	memcpy(&name, near.info->src_addr, near.info->src_addrlen);
	name.in.sin_port = 0;
	return name;
}

union name rogue_open(const struct rogue_target *target)
{
	union name name = own_host();

	rogue = (struct rogue){ target, rdma_create_event_channel() };
	check(rogue.channel);
	must(fcntl(rogue.channel->fd, F_SETFL, O_NONBLOCK));
	must(rdma_create_id(rogue.channel, &rogue.listener, NULL, RDMA_PS_TCP));
	must(rdma_bind_addr(rogue.listener, &name.any));
	must(rdma_listen(rogue.listener, CONNECTIONS));
	check((rogue.pd = ibv_alloc_pd(rogue.listener->verbs)));
	check((rogue.cq = ibv_create_cq(rogue.listener->verbs,
					2 * CONNECTIONS * (SEND_DEPTH + RECEIVES_POSTED), NULL,
					NULL, 0)));
	check((rogue.mr = ibv_reg_mr(rogue.pd, &memory, sizeof(memory),
				     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)));
	check((rogue.shown = ibv_reg_mr(rogue.pd, memory.shown, ROGUE_MEMORY,
					IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						IBV_ACCESS_REMOTE_READ)));
	memset(memory.shown, ROGUE_BYTE, ROGUE_MEMORY);
	define_value(ROGUE, (uintptr_t)memory.shown);
	define_value(ROGUE_KEY, rogue.shown->rkey);
	name.in.sin_port = rdma_get_src_port(rogue.listener);
	return name;
}

void rogue_close(void)
{
	rogue_hang_up_all();
	must(ibv_dereg_mr(rogue.shown));
	must(ibv_dereg_mr(rogue.mr));
	must(ibv_destroy_cq(rogue.cq));
	must(ibv_dealloc_pd(rogue.pd));
	must(rdma_destroy_id(rogue.listener));
	rdma_destroy_event_channel(rogue.channel);
}

void rogue_hang_up(struct rogue_connection *connection)
{
	if (!connection || !connection->id)
		return;
	if (rogue.request == connection)
		rogue.request = NULL;
	if (connection->id->qp) {
		rdma_disconnect(connection->id);
		rdma_destroy_qp(connection->id);
	}
	must(rdma_destroy_id(connection->id));
	connection->id = NULL;
}

void rogue_hang_up_all(void)
{
	FOR_EACH(connection, rogue.connections)
		rogue_hang_up(connection);
}

/* It keeps its port, so that nobody else can come to answer there. */
void rogue_stop_listening(void)
{
	rogue.listener->context = &rogue;
}

static struct rogue_connection *make_room(void)
{
	struct rogue_connection *connection = &rogue.connections[rogue.made++ % CONNECTIONS];

	rogue_hang_up(connection);
	*connection = (struct rogue_connection){ 0 };
	return connection;
}

static void post_receive(struct rogue_connection *connection, uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)memory.in[index], PACKET_ROOM, rogue.mr->lkey };
	struct ibv_recv_wr *refused, request = { IS_RECEIVE | index, NULL, &sge, 1 };

	must(ibv_post_recv(connection->id->qp, &request, &refused));
}

/* It fails if the endpoint has withdrawn its request. */
static bool create_qp(struct rogue_connection *connection)
{
	struct ibv_qp_init_attr attr = { NULL,	     rogue.cq,
					 rogue.cq,   .cap = { SEND_DEPTH, RECEIVES_POSTED, 1, 1 },
					 IBV_QPT_RC, .sq_sig_all = true };

	if (rdma_create_qp(connection->id, rogue.pd, &attr))
		return false;
	for (int i = 0; i < RECEIVES_POSTED; i++)
		post_receive(connection, (connection - rogue.connections) * RECEIVES_POSTED + i);
	return true;
}

static void take_event(struct rdma_cm_event *event)
{
	struct rogue_connection *connection = event->id->context;
	const struct rdma_conn_param *terms = &event->param.conn;
	struct rdma_cm_event copy = *event;
	uint8_t hello[HELLO_ROOM] = { 0 };

	if (terms->private_data)
		memcpy(hello, terms->private_data,
		       terms->private_data_len < HELLO_ROOM ? terms->private_data_len : HELLO_ROOM);
	must(rdma_ack_cm_event(event));
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		if (rogue.request || rogue.listener->context) {
			rdma_reject(copy.id, NULL, 0);
			must(rdma_destroy_id(copy.id));
			return;
		}
		copy.id->context = connection = make_room();
		connection->id = copy.id;
		rogue.request = connection;
	}
	if (copy.event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
		connection->state = copy.event;
	if (*hello)
		memcpy(connection->hello, hello, HELLO_ROOM);
	if (rogue.request == connection && copy.event != RDMA_CM_EVENT_CONNECT_REQUEST)
		rogue_hang_up(connection);
}

static void take_completion(const struct ibv_wc *completion)
{
	size_t number = completion->wr_id & ~(uint64_t)(IS_RECEIVE | IS_READ);
	struct rogue_connection *connection;

	if (!completion->status && completion->wr_id & IS_READ)
		rogue.target->read(memory.read, number);
	if (completion->status || !(completion->wr_id & IS_RECEIVE))
		return;
	connection = &rogue.connections[number / RECEIVES_POSTED];
	if (!connection->id || !connection->id->qp ||
	    connection->id->qp->qp_num != completion->qp_num)
		return;
	rogue.target->hear(connection, memory.in[number],
			   completion->opcode == IBV_WC_RECV ? completion->byte_len : 0);
	post_receive(connection, number);
}

static void take_all(void)
{
	struct rdma_cm_event *event;
	struct ibv_wc completion;

	while (ibv_poll_cq(rogue.cq, 1, &completion) == 1)
		take_completion(&completion);
	/* One at a time, since the next may depend on what the caller does. */
	if (!rdma_get_cm_event(rogue.channel, &event))
		take_event(event);
}

void rogue_drive(void)
{
	rogue.target->drive();
	take_all();
}

static struct rdma_conn_param terms(const uint8_t *hello, size_t size, uint8_t reads)
{
	return (struct rdma_conn_param){ hello,
					 size,
					 reads % (READ_DEPTH + 1),
					 reads % (READ_DEPTH + 1),
					 .retry_count = 6,
					 .rnr_retry_count = 7 };
}

static void await_change(const struct rogue_connection *connection, enum rdma_cm_event_type state)
{
	UNTIL(connection->state != state || !connection->id)
		rogue_drive();
}

struct rogue_connection *rogue_dial(union name name, const uint8_t *hello, size_t size,
				    uint8_t reads)
{
	struct rdma_conn_param parameters = terms(hello, size, reads);
	struct rogue_connection *connection = make_room();
	union name from = own_host();

	connection->state = RDMA_CM_EVENT_ADDR_CHANGE;
	must(rdma_create_id(rogue.channel, &connection->id, connection, RDMA_PS_TCP));
	must(rdma_resolve_addr(connection->id, &from.any, &name.any, PATIENCE_MS));
	await_change(connection, RDMA_CM_EVENT_ADDR_CHANGE);
	must(rdma_resolve_route(connection->id, PATIENCE_MS));
	await_change(connection, RDMA_CM_EVENT_ADDR_RESOLVED);
	check(create_qp(connection));
	must(rdma_connect(connection->id, &parameters));
	await_change(connection, RDMA_CM_EVENT_ROUTE_RESOLVED);
	return connection;
}

struct rogue_connection *rogue_request(void)
{
	return rogue.request;
}

void rogue_answer(bool accept, const uint8_t *hello, size_t size, uint8_t reads)
{
	struct rdma_conn_param parameters = terms(hello, size, reads);
	struct rogue_connection *connection = rogue.request;

	rogue.request = NULL;
	if (!accept)
		rdma_reject(connection->id, hello, size);
	if (accept && create_qp(connection) && !rdma_accept(connection->id, &parameters))
		await_change(connection, RDMA_CM_EVENT_CONNECT_REQUEST);
	else
		rogue_hang_up(connection);
}

struct rogue_connection *rogue_current(void)
{
	for (unsigned int age = 1; age <= CONNECTIONS; age++) {
		struct rogue_connection *connection =
			&rogue.connections[(rogue.made - age) % CONNECTIONS];

		if (connection->id && connection->state == RDMA_CM_EVENT_ESTABLISHED)
			return connection;
	}
	return NULL;
}

static void post_request(struct ibv_send_wr request, const uint8_t *bytes, size_t size)
{
	struct ibv_sge sge = { (uintptr_t)bytes, size, rogue.mr->lkey };
	struct rogue_connection *connection = rogue_current();
	struct ibv_send_wr *refused;

	request.sg_list = &sge;
	request.num_sge = size > 0;
	if (connection)
		ibv_post_send(connection->id->qp, &request, &refused);
}

void rogue_send(const uint8_t *packet, size_t size)
{
	post_request((struct ibv_send_wr){ .opcode = IBV_WR_SEND },
		     memcpy(memory.out[rogue.sent++ % SEND_DEPTH], packet, size), size);
}

void rogue_transfer(enum ibv_wr_opcode opcode, uint64_t address, uint32_t key, size_t size)
{
	bool reads = opcode == IBV_WR_RDMA_READ;

	size %= ROGUE_MEMORY;
	post_request((struct ibv_send_wr){ reads ? IS_READ | size : 0, .opcode = opcode,
					   .wr.rdma = { address, key } },
		     reads ? memory.read : memory.shown, size);
}
