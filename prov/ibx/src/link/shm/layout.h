/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * All that the two processes of a link share. docs/protocol.md specifies it.
 *
 * An endpoint writes only in its own *arena*, and in its peers' bells. So whatever instruction a
 * process stops at, it has left nothing half done that a third one needs.
 */
#pragma once

#include <stdatomic.h>

#include "address.h"
#include "link/wire.h"

enum {
	/* Only the pages in use take memory. */
	IBX_ARENA_SIZE = 16 << 20,
	/* The bell is at 0, and peers map the lifeline here. No processor has larger pages. */
	IBX_LIFELINE_OFFSET = 1 << 16,
	/* Rings and buffers. */
	IBX_ARENA_START = 2 << 16,
	/* Processors fetch cache lines in pairs. */
	IBX_LINE_PAIR = 2 * IBX_CACHE_LINE,
	IBX_BELL_BITS = 64,
	IBX_RING_SLOTS = 64,
	IBX_SLOT_PAYLOAD = 32,
	IBX_BUFFER_PAYLOAD = IBX_RDM_EAGER_SIZE + sizeof(struct ibx_wire_push),
};

struct ibx_bell {
	/* A peer sets its link's bit, which other links may share. The owner clears them all. */
	_Atomic uint64_t rung;
	/* Odd while the owner may be asleep. It rises when that begins, and when it ends. */
	_Atomic uint32_t naps;
};

struct ibx_slot {
	/* Written last: the number of the packet on its link, from 1. */
	_Atomic uint32_t turn;
	uint32_t size;
	struct ibx_header header;
	union {
		char payload[IBX_SLOT_PAYLOAD];
		/* Where a longer one is in the arena. */
		uint32_t buffer;
	};
};

/* What the owner of a ring does with its peer's. */
enum ibx_ring_state {
	IBX_RING_CLOSED,
	/* It reads it when the bell rings. */
	IBX_RING_OPEN,
	/* It reads it at every poll. */
	IBX_RING_WATCHED,
	/* Closed, and in place of a LEAVE. */
	IBX_RING_LEFT,
};

/* One end of a link. */
struct ibx_ring {
	_Alignas(IBX_LINE_PAIR) _Atomic uint32_t state;
	/* In place of each header's. */
	_Alignas(IBX_LINE_PAIR) _Atomic uint16_t ack;
	/* The owner wants its bell rung when the peer has finished with buffers; and at an ACK. */
	_Atomic uint8_t wants_buffers, wants_credit;
	_Alignas(IBX_LINE_PAIR) struct ibx_slot slots[IBX_RING_SLOTS];
};

/* A request or an accept, which come with the arena and the lifeline; or a reject. */
struct ibx_greeting {
	struct ibx_hello hello;
	/* Where the sender's ring is in its arena, and the bit by which to ring for it. */
	uint32_t ring_offset;
	uint32_t bell_bit;
	/* In a request: the ends of the connection, as they would be on the device. */
	union ibx_address from, to;
};

static inline bool ibx_ring_is_open(uint32_t state)
{
	return state == IBX_RING_OPEN || state == IBX_RING_WATCHED;
}

static_assert(sizeof(struct ibx_slot) == IBX_CACHE_LINE, "");
static_assert(sizeof(struct ibx_ring) == 4352, "");
static_assert(sizeof(struct ibx_greeting) == 120, "");
