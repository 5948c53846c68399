/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds and drives connections. Each end has its own channel, domain, queues and buffer. */
#include "harness.h"

#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BUFFER_SIZE = 1 << 16, READS = 4, RNR_TIMER_80_US = 6 };

struct end near, far, listener;

void give_up(const char *condition, const char *file, int line)
{
	/* Standard output, because some tests capture the other. */
	dprintf(STDOUT_FILENO, "%s:%d: failed: %s (errno: %m)\n", file, line, condition);
	abort();
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

bool is_readable(int fd, int milliseconds)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return poll(&wanted, 1, milliseconds) == 1;
}

static uint8_t pattern(size_t place, uint32_t seed)
{
	return (uint32_t)(place + seed * 7919 + 1) * 2654435761U >> 24;
}

void fill(uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++)
		bytes[i] = pattern(i, seed);
}

bool is_filled(const uint8_t *bytes, size_t length, uint32_t seed)
{
	for (size_t i = 0; i < length; i++) {
		if (bytes[i] != pattern(i, seed))
			return false;
	}
	return true;
}

bool is_zero(const uint8_t *bytes, size_t length)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, length - 1);
}

struct sockaddr_in test_address(in_port_t port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = port };
	const char *text = getenv("IBX_TEST_ADDR");

	must(inet_pton(AF_INET, text && *text ? text : "127.0.0.1", &address.sin_addr) == 1);
	return address;
}

struct rdma_cm_event *take_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	must(is_readable(channel->fd, PATIENCE_MS));
	must(!rdma_get_cm_event(channel, &event));
	if (event->event != type)
		dprintf(STDOUT_FILENO, "%s (%d) came instead of %s\n", rdma_event_str(event->event),
			event->status, rdma_event_str(type));
	must(event->event == type);
	return event;
}

int skip_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = take_event(channel, type);
	int status = event->status;

	rdma_ack_cm_event(event);
	return status;
}

static void create_id(struct end *end, struct shape shape)
{
	end->events = rdma_create_event_channel();
	must(end->events);
	must(!rdma_create_id(end->events, &end->id, end,
			     shape.datagram ? RDMA_PS_UDP : RDMA_PS_TCP));
}

in_port_t start_listener(struct shape shape)
{
	struct sockaddr_in address = test_address(0);

	create_id(&listener, shape);
	must(!rdma_bind_addr(listener.id, (struct sockaddr *)&address));
	must(!rdma_listen(listener.id, 1024));
	return rdma_get_src_port(listener.id);
}

void resolve(struct end *end, struct shape shape, in_port_t port)
{
	struct sockaddr_in address = test_address(port);

	create_id(end, shape);
	must(!rdma_resolve_addr(end->id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
	skip_event(end->events, RDMA_CM_EVENT_ADDR_RESOLVED);
	must(!rdma_resolve_route(end->id, PATIENCE_MS));
	skip_event(end->events, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

struct ibv_qp_init_attr qp_attributes(const struct end *end, struct shape shape)
{
	uint32_t depth = shape.depth ? shape.depth : DEPTH;
	uint32_t sges = shape.sges ? shape.sges : 3;

	return (struct ibv_qp_init_attr){
		.send_cq = end->cq,
		.recv_cq = end->cq,
		.srq = end->srq,
		.cap = { depth, depth, sges, sges, INLINE_SIZE },
		.qp_type = shape.datagram ? IBV_QPT_UD : IBV_QPT_RC,
	};
}

static void create_queues(struct end *end, struct shape shape)
{
	uint32_t depth = shape.depth ? shape.depth : DEPTH;
	struct ibv_srq_init_attr shared = { .attr = { .max_wr = depth, .max_sge = 1 } };
	struct ibv_cq_init_attr_ex cq = { .cqe = shape.cq_size ? shape.cq_size : 4 * depth,
					  .cq_context = end,
					  .wc_flags = shape.fields };

	cq.channel = end->channel = ibv_create_comp_channel(end->id->verbs);
	must(end->channel);
	if (shape.fields) {
		end->extended = ibv_create_cq_ex(end->id->verbs, &cq);
		end->cq = ibv_cq_ex_to_cq(end->extended);
	} else {
		end->cq = ibv_create_cq(end->id->verbs, cq.cqe, end, end->channel, 0);
	}
	must(end->cq);
	if (shape.shared_receives) {
		end->srq = ibv_create_srq(end->pd, &shared);
		must(end->srq);
	}
}

void equip(struct end *end, struct shape shape)
{
	size_t size = shape.buffer_size ? shape.buffer_size : BUFFER_SIZE;
	struct ibv_qp_init_attr attributes;

	end->pd = ibv_alloc_pd(end->id->verbs);
	must(end->pd);
	create_queues(end, shape);
	end->buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	must(end->buffer != MAP_FAILED);
	if (shape.huge_pages)
		must(!madvise(end->buffer, size, MADV_HUGEPAGE));
	end->mr = ibv_reg_mr(end->pd, end->buffer, size, ALL_ACCESS);
	must(end->mr);
	attributes = qp_attributes(end, shape);
	must(!rdma_create_qp(end->id, end->pd, &attributes));
	end->qp = end->id->qp;
}

struct rdma_conn_param parameters(struct shape shape)
{
	return (struct rdma_conn_param){ .responder_resources = READS,
					 .initiator_depth = READS,
					 .retry_count = 6,
					 .rnr_retry_count = shape.no_rnr_retry ? 0 : 7 };
}

static void offer_window(struct end *end, struct shape shape,
			 int (*call)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct rdma_conn_param param = parameters(shape);
	struct window window = { 0 };

	equip(end, shape);
	window.address = (uintptr_t)end->buffer;
	window.rkey = end->mr->rkey;
	param.private_data = &window;
	param.private_data_len = sizeof(window);
	must(!call(end->id, &param));
}

void request_connection(struct end *end, struct shape shape, in_port_t port)
{
	resolve(end, shape, port);
	offer_window(end, shape, rdma_connect);
}

static void read_window(struct end *end, const struct rdma_cm_event *event)
{
	if (event->param.conn.private_data_len >= sizeof(end->remote))
		memcpy(&end->remote, event->param.conn.private_data, sizeof(end->remote));
}

void adopt_request(struct end *end, struct rdma_cm_event *request)
{
	end->id = request->id;
	read_window(end, request);
	rdma_ack_cm_event(request);
	end->events = rdma_create_event_channel();
	must(end->events);
	must(!rdma_migrate_id(end->id, end->events));
}

void accept_connection(struct end *end, struct shape shape)
{
	adopt_request(end, take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST));
	offer_window(end, shape, rdma_accept);
}

void accept_into(struct end *end, const struct end *host)
{
	struct ibv_qp_init_attr attributes = qp_attributes(host, (struct shape){ 0 });
	struct rdma_conn_param param = parameters((struct shape){ 0 });

	adopt_request(end, take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST));
	must(!rdma_create_qp(end->id, host->pd, &attributes) && !rdma_accept(end->id, &param));
	end->qp = end->id->qp;
}

void await_connection(struct end *end, bool active)
{
	struct rdma_cm_event *event = take_event(end->events, RDMA_CM_EVENT_ESTABLISHED);
	struct ibv_qp_attr attr = { .min_rnr_timer = RNR_TIMER_80_US };

	if (active)
		read_window(end, event);
	rdma_ack_cm_event(event);
	/* This fails if the other end has already broken the connection, which some tests do. */
	ibv_modify_qp(end->qp, &attr, IBV_QP_MIN_RNR_TIMER);
}

void connect_ends(struct shape shape)
{
	request_connection(&near, shape, start_listener(shape));
	accept_connection(&far, shape);
	await_connection(&near, true);
	await_connection(&far, false);
}

struct child fork_child(struct shape shape, void (*body)(void))
{
	in_port_t port;
	int ends[2];
	pid_t pid;

	must(!pipe(ends));
	pid = fork();
	must(pid >= 0);
	if (pid) {
		close(ends[0]);
		return (struct child){ pid, ends[1] };
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	near = far = listener = (struct end){ 0 };
	close(ends[1]);
	must(read(ends[0], &port, sizeof(port)) == sizeof(port));
	request_connection(&near, shape, port);
	await_connection(&near, true);
	body();
	_exit(0);
}

void release_child(struct child child, in_port_t port)
{
	must(write(child.pipe, &port, sizeof(port)) == sizeof(port));
	close(child.pipe);
}

pid_t connect_child(struct shape shape, void (*body)(void))
{
	struct child child = fork_child(shape, body);

	release_child(child, start_listener(shape));
	accept_connection(&near, shape);
	await_connection(&near, false);
	return child.pid;
}

void reap(pid_t child)
{
	int status;

	must(waitpid(child, &status, 0) == child && status == 0);
}

void kill_child(pid_t child)
{
	int status;

	must(!kill(child, SIGKILL) && waitpid(child, &status, 0) == child);
	must(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void stay_idle(void)
{
	sleep(120);
}

void close_end(struct end *end)
{
	if (end->id && end->id->qp)
		rdma_destroy_qp(end->id);
	else if (end->qp)
		must(!ibv_destroy_qp(end->qp));
	if (end->mr) {
		size_t length = end->mr->length;

		must(!ibv_dereg_mr(end->mr) && !munmap(end->buffer, length));
	}
	must(!end->srq || !ibv_destroy_srq(end->srq));
	must(!end->cq || !ibv_destroy_cq(end->cq));
	must(!end->channel || !ibv_destroy_comp_channel(end->channel));
	must(!end->pd || !ibv_dealloc_pd(end->pd));
	must(!end->id || !rdma_destroy_id(end->id));
	if (end->events)
		rdma_destroy_event_channel(end->events);
	*end = (struct end){ 0 };
}

void close_ends(void)
{
	close_end(&near);
	close_end(&far);
	close_end(&listener);
}

struct ibv_sge span(const struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->buffer + offset, length, end->mr->lkey };
}

void prepare(struct request *request, const struct end *end, enum ibv_wr_opcode opcode,
	     size_t offset, uint32_t length)
{
	struct ibv_send_wr *wr = &request->wr;

	request->sge = span(end, offset, length);
	*wr = (struct ibv_send_wr){ .wr_id = offset,
				    .sg_list = &request->sge,
				    .num_sge = length > 0,
				    .opcode = opcode,
				    .send_flags = IBV_SEND_SIGNALED };
	if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr->wr.atomic.remote_addr = end->remote.address + offset;
		wr->wr.atomic.rkey = end->remote.rkey;
	} else if (opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM) {
		wr->wr.rdma.remote_addr = end->remote.address + offset;
		wr->wr.rdma.rkey = end->remote.rkey;
	}
}

int submit(struct end *end, struct request *request)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(end->qp, &request->wr, &bad);
}

int post(struct end *end, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct request request;

	prepare(&request, end, opcode, offset, length);
	return submit(end, &request);
}

int post_receive(struct end *end, size_t offset, uint32_t length)
{
	struct ibv_sge sge = span(end, offset, length);
	struct ibv_recv_wr *bad, wr = { .wr_id = offset, .sg_list = &sge, .num_sge = length > 0 };

	return end->srq ? ibv_post_srq_recv(end->srq, &wr, &bad) :
			  ibv_post_recv(end->qp, &wr, &bad);
}

struct ibv_wc next_completion(struct end *end)
{
	enum { EAGER_POLLS = 1000, NAP_US = 100 };
	struct ibv_wc wc;

	for (int polls = 0;; polls++) {
		int count = ibv_poll_cq(end->cq, 1, &wc);

		must(count >= 0 && polls < EAGER_POLLS + PATIENCE_MS * 1000 / NAP_US);
		if (count)
			return wc;
		if (polls > EAGER_POLLS)
			usleep(NAP_US);
	}
}

enum ibv_wc_status perform(struct end *end, enum ibv_wr_opcode opcode, size_t offset,
			   uint32_t length)
{
	must(!post(end, opcode, offset, length));
	return next_completion(end).status;
}

bool has_no_completion(struct end *end)
{
	struct ibv_wc wc;

	usleep(20000);
	return ibv_poll_cq(end->cq, 1, &wc) == 0;
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	must(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
}

struct ibv_async_event next_async_event(const struct end *end)
{
	struct ibv_async_event event;

	must(is_readable(end->id->verbs->async_fd, PATIENCE_MS));
	must(!ibv_get_async_event(end->id->verbs, &event));
	ibv_ack_async_event(&event);
	return event;
}
