// SPDX-License-Identifier: BSD-2-Clause
#include "packet.h"

#include <string.h>

#include "input.h"
#include "victim.h"

size_t next_packet(union packet *packet, unsigned int heard)
{
	size_t words;

	memset(packet, ROGUE_BYTE, sizeof(*packet));
	packet->type = next_byte();
	packet->flags = next_byte();
	packet->ack = 2 * heard ^ next_value();
	packet->id = next_value();
	packet->tag = next_value();
	if (packet->type == WRITE_PACKET || packet->type == READ_PACKET) {
		packet->data = (uint32_t)next_value();
		packet->data |= next_value() << 32;
	}
	words = next_byte() % WORD_LIMIT;
	for (size_t i = 0; i < words; i++)
		packet->words[i] = next_value();
	return (HEADER_SIZE + 8 * words + next_value()) % PACKET_ROOM;
}

void learn_from_packet(const uint8_t *bytes, size_t size)
{
	const union packet *packet = (const void *)bytes;

	expect_no_secret(bytes, size);
	if (!size || packet->type != OFFER)
		return;
	define_value(OFFER_ID, packet->id);
	define_value(OFFERED, packet->words[1]);
	define_value(OFFERED_KEY, packet->words[3]);
}
