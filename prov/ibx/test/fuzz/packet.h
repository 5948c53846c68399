/* SPDX-License-Identifier: BSD-2-Clause */
/* The packets of a script, on either transport. The numbers are those of docs/protocol.md. */
#pragma once

#include "rogue.h"

enum { WORD_LIMIT = 32, REPEAT_LIMIT = 150, STEP_LIMIT = 48, HEADER_SIZE = 24 };
enum { ACK = 1, LEAVE = 2, OFFER = 6, PING = 13, WRITE_PACKET = 19, READ_PACKET };

union packet {
	struct {
		uint8_t type, flags;
		uint16_t ack;
		uint32_t id;
		uint64_t tag, data, words[WORD_LIMIT];
	};
	uint8_t bytes[PACKET_ROOM];
};

/* Takes a PACKET's arguments from the input. Returns its size, which may end inside the header. */
size_t next_packet(union packet *packet, unsigned int heard);

/* Checks one from the endpoint, and defines the values of an offer. */
void learn_from_packet(const uint8_t *bytes, size_t size);
