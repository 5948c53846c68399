// SPDX-License-Identifier: BSD-2-Clause
/* One transfer, as both sides know it. It has the same offset in the arena of each. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum operation {
	OP_SEND,
	OP_TAGGED,
	OP_WRITE,
	OP_READ,
	OP_ATOMIC_WRITE,
	OP_FETCH_ADD,
	OP_COMPARE_SWAP,
};

enum work_flag {
	/* CQ data that fits in an immediate value, and CQ data of 8 bytes. */
	WITH_DATA = 1 << 0,
	WITH_WIDE_DATA = 1 << 1,
	/* The buffer is overwritten as soon as the call returns, and no completion comes. */
	INJECTED = 1 << 2,
	DELIVERED = 1 << 3,
	/* From or into two buffers. */
	VECTORED = 1 << 4,
	/* The receive is posted after the message has come. */
	UNEXPECTED = 1 << 5,
	UNREGISTERED = 1 << 6,
	/* BURST_LENGTH transfers at once, each at the offset where the one before ends. */
	BURST = 1 << 7,
	/* These are for plain verbs. */
	UNSIGNALED = 1 << 8,
	EXTENDED_CQ = 1 << 9,
};

/* More than the window of an RDM connection, and less than the queues of a MSG endpoint. */
enum { BURST_LENGTH = 200 };

struct work {
	uint32_t operation, flags;
	uint32_t offset, size;
	/* Decides the bytes, the tag and the CQ data. No two transfers have the same. */
	uint64_t seed;
};

static inline unsigned int work_count(const struct work *work)
{
	return work->flags & BURST ? BURST_LENGTH : 1;
}

static inline bool work_is_message(const struct work *work)
{
	return work->operation == OP_SEND || work->operation == OP_TAGGED;
}

static inline bool work_is_atomic(const struct work *work)
{
	return work->operation >= OP_ATOMIC_WRITE;
}

static inline bool work_has_data(const struct work *work)
{
	return work->flags & (WITH_DATA | WITH_WIDE_DATA);
}

/* Whether the target gets a completion. */
static inline bool work_is_announced(const struct work *work)
{
	return work_is_message(work) || work_has_data(work);
}

static inline uint64_t work_tag(const struct work *work)
{
	return work->seed * UINT64_C(0xd1342543de82ef95);
}

static inline uint64_t work_data(const struct work *work)
{
	return ~work_tag(work) >> (work->flags & WITH_WIDE_DATA ? 0 : 32);
}
