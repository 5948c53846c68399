/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the RoCE v2 packets that pass one IPv4 interface. Needs CAP_NET_RAW. */
#ifndef FT_CAPTURE_H
#define FT_CAPTURE_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

/* The RC opcodes of the base transport header. */
enum ft_opcode {
	SEND_FIRST = 0x00,
	SEND_MIDDLE = 0x01,
	SEND_LAST = 0x02,
	SEND_LAST_WITH_IMMEDIATE = 0x03,
	SEND_ONLY = 0x04,
	SEND_ONLY_WITH_IMMEDIATE = 0x05,
	WRITE_FIRST = 0x06,
	WRITE_MIDDLE = 0x07,
	WRITE_LAST = 0x08,
	WRITE_LAST_WITH_IMMEDIATE = 0x09,
	WRITE_ONLY = 0x0a,
	WRITE_ONLY_WITH_IMMEDIATE = 0x0b,
	READ_REQUEST = 0x0c,
	READ_RESPONSE_FIRST = 0x0d,
	READ_RESPONSE_MIDDLE = 0x0e,
	READ_RESPONSE_LAST = 0x0f,
	READ_RESPONSE_ONLY = 0x10,
	ACKNOWLEDGE = 0x11,
	ATOMIC_ACKNOWLEDGE = 0x12,
	COMPARE_SWAP = 0x13,
	FETCH_ADD = 0x14,
};

struct ft_packet {
	enum ft_opcode opcode;
	size_t payload;
};

struct ft_capture {
	int socket;
	struct in_addr local;
	/* The newest sequence number among responses, and among requests; -1 before the first. */
	int32_t newest[2];
};

void ft_capture_open(struct ft_capture *capture, struct in_addr local);
void ft_capture_close(struct ft_capture *capture);

/*
 * The next request that left the local address, or response to one, without plain acknowledgements
 * and retransmissions. False when no more has been captured so far.
 */
bool ft_capture_next(struct ft_capture *capture, struct ft_packet *packet);

const char *ft_opcode_name(enum ft_opcode opcode);

#endif
