// SPDX-License-Identifier: BSD-2-Clause
/* The bytes of docs/protocol.md, as seen and sent by a peer that has only verbs and rdma_cm. */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "../survival/log.h"
#include "harness.h"

enum { ROUTING = 40, MTU = 4096, HELLO = 8, HEADER = 12 };

static const uint8_t our_hello[HELLO] = { 0xb3, 1, 0, 0, 0x11, 0x22, 0x33, 0x44 };

static struct {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	union name name;
	/* The way to `near`, and what it said of itself. */
	struct rdma_ud_param route;
	uint8_t hello[HELLO];
	uint8_t bytes[ROUTING + MTU];
} plain;

static void open_plain(const char *address)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UD };

	open_side(&near, (struct options){ .caps = FI_MSG | FI_SOURCE | FI_SOURCE_ERR,
					   .address = address });
	open_endpoint(&near, NULL);
	plain.channel = rdma_create_event_channel();
	check(plain.channel && !fcntl(plain.channel->fd, F_SETFL, O_NONBLOCK));
	must(rdma_create_id(plain.channel, &plain.listener, NULL, RDMA_PS_UDP));
	must(rdma_bind_addr(plain.listener, near.info->src_addr));
	memcpy(&plain.name, rdma_get_local_addr(plain.listener), near.info->src_addrlen);
	plain.pd = ibv_alloc_pd(plain.listener->verbs);
	attr.send_cq = attr.recv_cq = plain.cq =
		ibv_create_cq(plain.listener->verbs, 2, NULL, NULL, 0);
	check(plain.pd && plain.cq);
	plain.mr = ibv_reg_mr(plain.pd, plain.bytes, sizeof(plain.bytes), IBV_ACCESS_LOCAL_WRITE);
	check(plain.mr);
	must(rdma_create_qp(plain.listener, plain.pd, &attr));
	must(rdma_listen(plain.listener, 1));
	near.peer = insert_address(&near, plain.name);
}

static void close_plain(void)
{
	rdma_destroy_qp(plain.listener);
	must(ibv_dereg_mr(plain.mr));
	must(ibv_destroy_cq(plain.cq));
	must(ibv_dealloc_pd(plain.pd));
	must(rdma_destroy_id(plain.listener));
	rdma_destroy_event_channel(plain.channel);
}

/* Keeps the event's private data and route, and returns its identifier. */
static struct rdma_cm_id *await(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	UNTIL(!rdma_get_cm_event(plain.channel, &event))
		drive(&near);
	check_eq(event->event, type);
	id = event->id;
	plain.route = event->param.ud;
	if (plain.route.private_data_len >= HELLO)
		memcpy(plain.hello, plain.route.private_data, HELLO);
	must(rdma_ack_cm_event(event));
	return id;
}

static void ask(const uint8_t *hello, enum rdma_cm_event_type outcome)
{
	union name name = name_of(&near.ep->fid);
	struct rdma_cm_id *id;

	must(rdma_create_id(plain.channel, &id, NULL, RDMA_PS_UDP));
	must(rdma_resolve_addr(id, near.info->src_addr, &name.any, PATIENCE_MS));
	await(RDMA_CM_EVENT_ADDR_RESOLVED);
	must(rdma_resolve_route(id, PATIENCE_MS));
	await(RDMA_CM_EVENT_ROUTE_RESOLVED);
	must(rdma_connect(id, &(struct rdma_conn_param){ hello, HELLO }));
	await(outcome);
	must(rdma_destroy_id(id));
}

static void answer(const uint8_t *hello)
{
	struct rdma_cm_id *id = await(RDMA_CM_EVENT_CONNECT_REQUEST);

	must(rdma_accept(id, &(struct rdma_conn_param){ hello, HELLO,
							.qp_num = plain.listener->qp->qp_num }));
	must(rdma_destroy_id(id));
}

static struct ibv_wc next_work(void)
{
	struct ibv_wc work;

	UNTIL(ibv_poll_cq(plain.cq, 1, &work) == 1)
		drive(&near);
	check_eq(work.status, IBV_WC_SUCCESS);
	return work;
}

static void send_plain(const uint8_t *bytes, size_t size)
{
	struct ibv_sge sge = { (uintptr_t)memcpy(plain.bytes, bytes, size), size, plain.mr->lkey };
	struct ibv_ah *handle = ibv_create_ah(plain.pd, &plain.route.ah_attr);
	struct ibv_send_wr *refused, request = {
		.sg_list = &sge,
		.num_sge = size > 0,
		.opcode = IBV_WR_SEND_WITH_IMM,
		.send_flags = IBV_SEND_SIGNALED,
		.imm_data = htobe32(0x0a0b0c0d),
		.wr.ud = { handle, plain.route.qp_num, RDMA_UDP_QKEY },
	};

	check(handle);
	must(ibv_post_send(plain.listener->qp, &request, &refused));
	next_work();
	must(ibv_destroy_ah(handle));
}

/* A datagram that says "hi", between the authors of two hellos. Returns its size. */
static size_t compose(uint8_t *bytes, union name sender, const uint8_t *from, const uint8_t *to)
{
	uint16_t port = ntohs(sender.in.sin_port);
	const uint8_t header[HEADER] = { 0xb3,	  1,	   port % 256, port / 256, from[4], from[5],
					 from[6], from[7], to[4],      to[5],	   to[6],   to[7] };
	uint8_t *end = mempcpy(bytes, header, HEADER);

	if (sender.any.sa_family == AF_INET6)
		end = mempcpy(end, &sender.in6.sin6_addr, 16);
	else
		end = mempcpy(end, &sender.in.sin_addr, 4);
	return (uint8_t *)mempcpy(end, "hi", 2) - bytes;
}

static void expect_hi(void)
{
	struct fi_cq_err_entry entry = expect_done(near.rx, 2);

	check(entry.len == 2 && entry.data == 0x0a0b0c0d);
	expect_same(near.memory->bytes, (const uint8_t *)"hi\0", 4);
}

static void converse(const char *address)
{
	uint8_t expected[64], request[HELLO];
	struct ibv_recv_wr *refused;
	struct ibv_wc work;
	size_t size;

	open_plain(address);
	must(ibv_post_recv(
		plain.listener->qp,
		&(struct ibv_recv_wr){ .sg_list = &(struct ibv_sge){ (uintptr_t)plain.bytes,
								     sizeof(plain.bytes),
								     plain.mr->lkey },
				       .num_sge = 1 },
		&refused));
	must(fi_senddata(near.ep, "hi", 2, NULL, 0x01020304, near.peer, (void *)1));
	answer(our_hello);
	memcpy(request, plain.hello, HELLO);
	expect_same(request, (const uint8_t[]){ 0xb3, 1, 0, 0 }, 4);
	work = next_work();
	expect_done(near.tx, 1);
	size = compose(expected, name_of(&near.ep->fid), request, our_hello);
	check_eq(work.byte_len, ROUTING + size);
	expect_same(plain.bytes + ROUTING, expected, size);
	check(work.wc_flags & IBV_WC_WITH_IMM);
	expect_same((uint8_t *)&work.imm_data, (const uint8_t[]){ 1, 2, 3, 4 }, 4);

	/* A later version is answered with this one. */
	ask((const uint8_t[HELLO]){ 0xb3, 9, 0xff, 0xff }, RDMA_CM_EVENT_ESTABLISHED);
	expect_same(plain.hello, request, HELLO);
	post(&near, RECV, MTU, .id = 2);
	send_plain(expected, compose(expected, plain.name, our_hello, request));
	expect_hi();
	close_plain();
}

DGRAM_TEST(dgram_wire, is_what_the_protocol_says_in_either_family)
{
	converse(NULL);
	converse(ipv6_address());
}

DGRAM_TEST(dgram_wire, what_is_foreign_or_malformed_is_dropped_and_touches_no_receive)
{
	static const size_t changed[] = { 0, 1, 8, 11 };
	static uint8_t good[MTU], noise[MTU];
	size_t size;

	capture_log("warn");
	open_plain(NULL);
	ask((const uint8_t[HELLO]){ 0xb2, 1 }, RDMA_CM_EVENT_UNREACHABLE);
	ask((const uint8_t[HELLO]){ 0xb3, 0 }, RDMA_CM_EVENT_UNREACHABLE);
	check(strstr(take_log(), "refusing a request"));
	post(&near, SEND, 8, .id = 1);
	answer((const uint8_t[HELLO]){ 0xb3, 2 });
	expect_error(near.tx, 1, FI_ECONNREFUSED);

	ask(our_hello, RDMA_CM_EVENT_ESTABLISHED);
	post(&near, RECV, MTU, .id = 2);
	size = compose(good, plain.name, our_hello, plain.hello);
	for (size_t cut_to = 0; cut_to < size - 2; cut_to++)
		send_plain(good, cut_to);
	FOR_EACH(offset, changed) {
		good[*offset] ^= 2;
		send_plain(good, size);
		good[*offset] ^= 2;
	}
	memset(noise, 0x5a, sizeof(noise));
	send_plain(noise, near.info->nic->link_attr->mtu);
	expect_nothing(&near);
	expect_zero(near.memory->bytes, MTU);
	check(strstr(take_log(), "dropping a datagram"));
	send_plain(good, size);
	expect_hi();
	close_plain();
}
