/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer in plain verbs that sends whatever it is told to, and survives whatever comes of it. */
#pragma once

#include <rdma/rdma_cma.h>

#include "../harness/operation.h"

enum {
	/* The private data that a request can have. */
	HELLO_ROOM = 56,
	PACKET_ROOM = 8320,
	ROGUE_MEMORY = 1 << 17,
	ROGUE_BYTE = 0x11,
};

struct rogue_connection {
	struct rdma_cm_id *id;
	/* The latest event, and the private data of the last that had any. */
	enum rdma_cm_event_type state;
	uint8_t hello[HELLO_ROOM];
	/* For the target to use. */
	unsigned int heard;
};

struct rogue_target {
	/* Lets the provider make progress. */
	void (*drive)(void);
	/* Gets each packet, each write with immediate data as an empty one, and what a read got. */
	void (*hear)(struct rogue_connection *connection, const uint8_t *packet, size_t size);
	void (*read)(const uint8_t *bytes, size_t size);
};

/* Returns the name on which it listens. It defines ROGUE and ROGUE_KEY. */
union name rogue_open(const struct rogue_target *target);
void rogue_close(void);

/* Lets both sides handle all that has come. */
void rogue_drive(void);

/* Returns once there is an answer. The oldest connection makes way if there are too many. */
struct rogue_connection *rogue_dial(union name name, const uint8_t *hello, size_t size,
				    uint8_t reads);

/* The request that waits for an answer, or NULL. Any others are refused. */
struct rogue_connection *rogue_request(void);
void rogue_answer(bool accept, const uint8_t *hello, size_t size, uint8_t reads);

void rogue_hang_up(struct rogue_connection *connection);
void rogue_hang_up_all(void);

/* Refuses every request from now on. */
void rogue_stop_listening(void);

/* The newest connection that is established, or NULL. */
struct rogue_connection *rogue_current(void);

/* On that connection, if there is one. A request that the device refuses is dropped. */
void rogue_send(const uint8_t *packet, size_t size);
void rogue_transfer(enum ibv_wr_opcode opcode, uint64_t address, uint32_t key, size_t size);
