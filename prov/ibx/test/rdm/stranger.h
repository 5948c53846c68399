/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer in plain verbs that knows only docs/protocol.md, and none of the provider's headers. */
#pragma once

#include "request.h"

struct packet {
	uint8_t type, flags;
	uint16_t ack;
	uint32_t id;
	uint64_t tag, data;
	/* Room for more than a packet may have. */
	uint8_t payload[8 + EAGER_SIZE + 1];
	/* Of the payload. Negative for a packet that ends inside its header. */
	int size;
};

enum { HEADER_SIZE = 24, STRANGER_WINDOW = 6, STRANGER_BUFFERS = 16, STRANGER_STAMP = 0x5a };

/*
 * There is one stranger at a time. It sends its opening PING, and returns the features asked of it.
 */
uint32_t stranger_connect(const struct side *to);
void stranger_close(void);

void stranger_send(const struct packet *packet);

/* Starts a packet whose last bytes have a bad key, which ends the connection part of the way. */
void stranger_send_half(uint8_t type);

/* Whether a read or write of one byte succeeds. The opcode is that of verbs. */
bool stranger_reaches(int opcode, uint64_t address, uint32_t key);

/* The next packet of this type. Only acknowledgements may come before it. */
struct packet stranger_receive(uint8_t type);

void stranger_expect_hang_up(void);

/* The name under which the endpoint knows it. */
union name stranger_name(void);
