/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A storage service, shaped like those on Mercury. The server is a process that sleeps in epoll.
 * On RDM it takes requests into multi-receive buffers, learns each client's address from its first
 * request, and removes it afterwards. On MSG it accepts an endpoint for each client. It checks that
 * each of its own operations ends exactly once.
 */
#pragma once

#include <stdatomic.h>

#include "../harness/operation.h"

enum procedure {
	GREET,
	/* The server reads the pieces, or writes them. */
	PULL,
	PUSH,
	/* RDM only. A message each way; no reply; the server forgets the client. */
	SWAP,
	IGNORE,
	LEAVE,
};

enum { PIECES = 4 };

/* On RDM. A reply's tag is the serial number of its request. */
#define SWAP_TAG UINT64_MAX
#define UNUSED_TAG (UINT64_MAX - 1)

struct rpc_request {
	uint64_t serial;
	uint32_t procedure, seed;
	/* Of equal size. Together they hold rpc_bytes(). */
	struct fi_rma_iov pieces[PIECES];
};

struct rpc_reply {
	uint64_t serial;
	/* A bit for each piece that ended in FI_EACCES. */
	uint64_t refused;
};

/* In shared memory. */
struct service {
	union name name;
	/* As they were when the server last went to sleep. */
	atomic_int sessions, queue_pairs;
	atomic_int calls, strangers, wake_ups, buffers_used_up;
	/* The server's transfers and replies, by how they ended, and its cancelled receives. */
	atomic_int succeeded, failed, refused, repeated, cancelled;
};

extern struct service *service;

/* server.c. The caller must not have used a device. */
void start_server(void);
void stop_server(void);

/* Waits until the server has no more than this many sessions and connections. */
void expect_clients(int count);

/* The server takes a census, and later checks that nothing has grown. */
void measure_server(void);
void expect_flat_server(void);

/* client.c */
struct options rpc_options(void);
const uint8_t *rpc_bytes(const struct rpc_request *request);

/* Opens a client that can move this much, within the domain of another unless that is NULL. */
void open_client(struct side *client, const struct side *host, size_t size);

/* Checks the reply and every byte. The pieces whose bits are in `stale` get a dead key. */
void call_server(struct side *client, enum procedure procedure, size_t size, unsigned int stale);
