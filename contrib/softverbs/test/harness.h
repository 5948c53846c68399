/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections for the tests and the benchmark, through the public API only. Every wait is bounded.
 * A failure here aborts with its line, which also works in a forked child.
 */
#ifndef SV_TEST_HARNESS_H
#define SV_TEST_HARNESS_H

#include <rdma/rdma_cma.h>
#include <stdbool.h>

#define must(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))

#define ALL_ACCESS \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC)

enum { DEPTH = 16, INLINE_SIZE = 48, PATIENCE_MS = 20000 };

/* What an end is made of. Zeroes give a small queue pair that retries for ever. */
struct shape {
	uint32_t depth;
	uint32_t sges;
	uint32_t cq_size;
	size_t buffer_size;
	/* The fields of an extended completion queue, or 0 for a plain one. */
	uint64_t fields;
	bool huge_pages;
	bool shared_receives;
	bool no_rnr_retry;
	bool datagram;
};

struct window {
	uint64_t address;
	uint32_t rkey;
};

/* One end of a connection. Its buffer starts as zeroes, and is open to every access. */
struct end {
	struct rdma_event_channel *events;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_cq_ex *extended;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	uint8_t *buffer;
	struct window remote;
};

/* The two ends that most tests use, and the listener that made the second. */
extern struct end near, far, listener;

__attribute__((noreturn)) void give_up(const char *condition, const char *file, int line);
double seconds(void);
bool is_readable(int fd, int milliseconds);

/* Bytes that depend on their place and on a seed. */
void fill(uint8_t *bytes, size_t length, uint32_t seed);
bool is_filled(const uint8_t *bytes, size_t length, uint32_t seed);
bool is_zero(const uint8_t *bytes, size_t length);

/* IBX_TEST_ADDR, or 127.0.0.1. */
struct sockaddr_in test_address(in_port_t port);

/* The steps of a connection. The caller acknowledges an event from take_event. */
struct rdma_cm_event *take_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
int skip_event(struct rdma_event_channel *channel, enum rdma_cm_event_type type);
in_port_t start_listener(struct shape shape);
void resolve(struct end *end, struct shape shape, in_port_t port);
void equip(struct end *end, struct shape shape);
struct ibv_qp_init_attr qp_attributes(const struct end *end, struct shape shape);
struct rdma_conn_param parameters(struct shape shape);
void request_connection(struct end *end, struct shape shape, in_port_t port);
void adopt_request(struct end *end, struct rdma_cm_event *request);
void accept_connection(struct end *end, struct shape shape);
/* Gives the end only an id and a queue pair, on the domain and the queues of a host. */
void accept_into(struct end *end, const struct end *host);
void await_connection(struct end *end, bool active);

/* Connects near to far in this thread. */
void connect_ends(struct shape shape);

/*
 * Forks a child that connects its own near to a port, runs the body, and exits. The port is given
 * later, so that the fork can come before this process first touches the device.
 */
struct child {
	pid_t pid;
	int pipe;
};
struct child fork_child(struct shape shape, void (*body)(void));
void release_child(struct child child, in_port_t port);
/* All of that, with the child connected to this process's near. */
pid_t connect_child(struct shape shape, void (*body)(void));
void reap(pid_t child);
void kill_child(pid_t child);
/* A body that makes no further call. */
void stay_idle(void);

void close_end(struct end *end);
void close_ends(void);

/* A request on the end's buffer, aimed at the same offset of the other end's. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;
};
struct ibv_sge span(const struct end *end, size_t offset, uint32_t length);
void prepare(struct request *request, const struct end *end, enum ibv_wr_opcode opcode,
	     size_t offset, uint32_t length);
int submit(struct end *end, struct request *request);

/* These signal, and use the offset as wr_id. */
int post(struct end *end, enum ibv_wr_opcode opcode, size_t offset, uint32_t length);
int post_receive(struct end *end, size_t offset, uint32_t length);

struct ibv_wc next_completion(struct end *end);
/* Posts, and returns the status of the next completion. */
enum ibv_wc_status perform(struct end *end, enum ibv_wr_opcode opcode, size_t offset,
			   uint32_t length);
bool has_no_completion(struct end *end);

enum ibv_qp_state state_of(struct ibv_qp *qp);
void move_to(struct ibv_qp *qp, enum ibv_qp_state state);
/* Takes and acknowledges the next asynchronous event. */
struct ibv_async_event next_async_event(const struct end *end);

#endif
