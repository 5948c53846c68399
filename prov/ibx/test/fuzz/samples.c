// SPDX-License-Identifier: BSD-2-Clause
/* The corpus: scripts that reach each state of the protocol, and faults in each. */
#include "input.h"
#include "target.h"
#include "victim.h"

enum { ACK = 1, LEAVE, MESSAGE, PUSH, PUSHED, OFFER, PULL, PULLED, DONE };
enum { WRITTEN = DONE + 1, ATOMIC, RESULT, PING, BYE, STAY };
enum { HAS_DATA = 2, ACK_NOW = 4, HOLD = 1 };

/* The flags of a transmit, and the rogue's opcodes. */
enum { PLAIN, DELIVERED, MATCHED, FENCED };
enum { RDMA_READ, RDMA_WRITE, RDMA_WRITE_WITH_DATA };

#define N(number) SHORT, (number) % 256, (number) / 256

/* A packet with a true `ack`, as far as the count of its words. */
#define SAY(type, flags, id, tag) PACKET, type, flags, 0, id, tag
#define BARE(type) SAY(type, 0, 0, 0), 0, 0
#define ATOMIC_ON(form, op, size) WORD, form, FI_UINT64, op, 1, size, 0, 0, 0
#define FETCH_SUM(address, key) \
	SAY(ATOMIC, HAS_DATA, STAMP, 0), 5, ATOMIC_ON(1, FI_SUM, 8), address, 8, key, 1, 0

#define SAMPLE(target, name, successes, ...) \
	{ \
		name, target, successes, (const uint8_t[]){ __VA_ARGS__ }, \
			sizeof((const uint8_t[]){ __VA_ARGS__ }) \
	}
#define PACKETS(...) SAMPLE(fuzz_packets, __VA_ARGS__)
#define HANDSHAKE(...) SAMPLE(fuzz_handshake, __VA_ARGS__)

/* clang-format off */
const struct sample samples[] = {
	PACKETS("expected", 2,
		RECEIVE, TAGGED, 40, 7,
		RECEIVE, DIRECTED | TWO_PIECES, N8192, 0,
		SAY(MESSAGE, TAGGED | HAS_DATA, 0, 7), 0, 16,
		SAY(MESSAGE, ACK_NOW, STAMP, 0), 0, N8192),
	PACKETS("unexpected", 2,
		SAY(MESSAGE, TAGGED, 0, 7), 0, 40,
		REPEAT, 2,
		RECEIVE, TAGGED | ANY_TAG, 39, 0,
		RECEIVE, TAGGED | SPECIAL, 40, 7,
		RECEIVE, TAGGED | DIRECTED, 40, 7,
		CANCEL, 1),
	PACKETS("pushed", 2,
		RECEIVE, TAGGED | TWO_PIECES, N(9000), 1,
		SAY(PUSH, TAGGED, STAMP, 1), 1, N(8292), N8192,
		SAY(PUSHED, 0, STAMP, 0), 0, 100,
		SAY(PUSH, TAGGED, STAMP, 2), 1, 90, 30,
		SAY(PUSHED, 0, STAMP, 0), 0, 30,
		RECEIVE, TAGGED, 90, 2,
		SAY(PUSHED, 0, STAMP, 0), 0, 30),
	PACKETS("pushed-too-far", 0,
		SAY(PUSH, TAGGED, STAMP, 2), 1, 90, 30,
		SAY(PUSHED, 0, STAMP, 0), 0, 61,
		RECEIVE, TAGGED, 100, 2),
	PACKETS("many", 3,
		RECEIVE, SPECIAL, N256, 0,
		SAY(MESSAGE, 0, 0, 0), 0, 50,
		SAY(OFFER, 0, 1, 0), 4, 60, ROGUE, 60, ROGUE_KEY, 0,
		SAY(MESSAGE, 0, 0, 0), 0, 70,
		SAY(MESSAGE, 0, 0, 0), 0, 80),
	PACKETS("read", 2,
		RECEIVE, TAGGED | TWO_PIECES, SUM, N65536, 99, 1,
		SAY(OFFER, TAGGED, 1, 1), 7, SUM, N65536, 9, ROGUE, 9, ROGUE_KEY,
			ROGUE, N65536, ROGUE_KEY, 0,
		SAY(OFFER, TAGGED, 2, 2), 4, N8192, ROGUE, N8192, ROGUE_KEY, 0,
		RECEIVE, TAGGED, N8192, 2),
	PACKETS("pulled", 1,
		SAY(OFFER, TAGGED, 1, 1), 1, 100, 0,
		RECEIVE, TAGGED | TWO_PIECES, 100, 1,
		SAY(PULLED, 0, STAMP, 0), 0, 60,
		SAY(PULLED, 0, STAMP, 0), 0, 40),
	PACKETS("pulled-too-far", 0,
		SAY(OFFER, TAGGED, 1, 1), 1, 100, 0,
		RECEIVE, TAGGED, 50, 1,
		SAY(PULLED, 0, STAMP, 0), 0, 100),
	PACKETS("offered", 2,
		TRANSMIT, PLAIN, SUM, N65536, 1,
		RDMA, RDMA_READ, OFFERED, OFFERED_KEY, N8192,
		SAY(DONE, 0, OFFER_ID, 0), 0, 0,
		TRANSMIT, MATCHED, N(20000),
		SAY(PULL, 0, OFFER_ID, N(20000)), 0, 0,
		SAY(DONE, 0, OFFER_ID, 0), 0, 0,
		RDMA, RDMA_READ, OFFERED, OFFERED_KEY, 100),
	PACKETS("offer-abused", 0,
		TRANSMIT, MATCHED, N(20000),
		SAY(PULL, 0, OFFER_ID, N(20001)), 0, 0,
		RECONNECT,
		TRANSMIT, MATCHED, N(20000),
		RDMA, RDMA_WRITE, OFFERED, OFFERED_KEY, 100),
	PACKETS("atomics", 2,
		FETCH_SUM(WRITABLE, WRITABLE_KEY),
		SAY(ATOMIC, HAS_DATA, STAMP, 0), 4, ATOMIC_ON(1, FI_ATOMIC_READ, 16), READABLE, 16,
			READABLE_KEY, 0,
		SAY(ATOMIC, 0, STAMP, 0), 6, ATOMIC_ON(2, FI_CSWAP, 8), WRITABLE, 8, WRITABLE_KEY,
			1, 2, 0,
		REPEAT, 80),
	PACKETS("atomics-refused", 0,
		FETCH_SUM(READABLE, READABLE_KEY),
		FETCH_SUM(PRIVATE, PRIVATE_KEY),
		FETCH_SUM(PRIVATE, WRITABLE_KEY),
		SAY(ATOMIC, HAS_DATA, STAMP, 0), 5, ATOMIC_ON(1, FI_SUM, 8),
			SUM, WRITABLE, N(4089), 8, WRITABLE_KEY, 1, 0,
		SAY(ATOMIC, HAS_DATA, STAMP, 0), 5, ATOMIC_ON(1, FI_SUM, 8),
			DIFFERENCE, WRITABLE, 1, 8, WRITABLE_KEY, 1, 0),
	PACKETS("atomic-of-half-an-element", 0,
		SAY(ATOMIC, HAS_DATA, STAMP, 0), 4, ATOMIC_ON(0, FI_SUM, 4), WRITABLE, 4,
			WRITABLE_KEY, 4),
	PACKETS("results", 1,
		FETCH, 15,
		FETCH, 15,
		FETCH, 15,
		SAY(RESULT, 0, STAMP, 0), 0, 16,
		SAY(RESULT, 0, STAMP, 1), 0, 0,
		SAY(RESULT, 0, STAMP, 0), 0, 8),
	PACKETS("credit", 4,
		TRANSMIT, DELIVERED, SHORT, 0x00, 0x80,
		BARE(ACK),
		PACKET, ACK, 0, HOLD, 0, 0, 0, 0,
		TRANSMIT, FENCED, 8,
		TRANSFER, 1, PLAIN, N8192,
		BARE(PING),
		BARE(PING),
		SAY(WRITTEN, 0, 0, 8), 0, 0),
	PACKETS("farewell", 2,
		REMOVE,
		BARE(STAY),
		TRANSMIT, PLAIN, 8,
		BARE(BYE),
		RECONNECT,
		RECEIVE, TAGGED | DIRECTED, 8, 0,
		BARE(LEAVE),
		REACH_ITSELF),
	PACKETS("private-memory", 0,
		RDMA, RDMA_READ, 0, FLUSH_KEY, 8,
		RDMA, RDMA_WRITE, WRITABLE, WRITABLE_KEY, 8,
		RDMA, RDMA_READ, PRIVATE, PRIVATE_KEY, 64,
		RECONNECT,
		RDMA, RDMA_WRITE_WITH_DATA, READABLE, READABLE_KEY, 8),

	HANDSHAKE("rdm-dialled", 2, ON_RDM,
		DIAL, 16, 2, 1, 1, 9, 32, 2, 2,
		RECEIVE, TAGGED, 8, 0,
		SAY(MESSAGE, TAGGED, 0, 0), 0, 8,
		TRANSMIT, PLAIN, 8),
	HANDSHAKE("rdm-refused", 1, ON_RDM,
		DIAL, 16, 1, 0, 1, 0xb1,
		DIAL, 16, 1, 3, 1, 1,
		DIAL, 16, 1, 32, 2, 1,
		DIAL, 16, 1, 28, 4, DIFFERENCE, N8192, 1,
		DIAL, 16, 1, 33, 0, 0,
		REACH_ITSELF),
	HANDSHAKE("rdm-restarted", 0, ON_RDM,
		RECONNECT,
		RECEIVE, TAGGED | DIRECTED, 8, 0,
		DIAL, 16, 1, 16, 8, 0,
		DIAL, 16, 1, 8, 8, INCARNATION,
		DIAL, 0, 1, 8, 8, 2,
		HANG_UP),
	/* A new incarnation counts afresh. Only the receive that did not wait for the old succeeds. */
	HANDSHAKE("rdm-restarted-unnoticed", 1, ON_RDM,
		RECONNECT,
		RECEIVE, TAGGED | DIRECTED, 8, 0,
		DIAL, 16, 2, 8, 8, 2, 16, 8, 0,
		RECEIVE, TAGGED, 8, 0,
		SAY(MESSAGE, TAGGED, 0, 0), 0, 8,
		REPEAT, 1),
	HANDSHAKE("rdm-accepted", 2, ON_RDM,
		ACCEPT, 16, 0,
		TRANSFER, 1, PLAIN, 100),
	HANDSHAKE("rdm-accepted-badly", 0, ON_RDM,
		ACCEPT, 16, 1, 1, 1, 2),
	HANDSHAKE("rdm-busy", 1, ON_RDM,
		REJECT, 0, 1, 2, 1, 2,
		ACCEPT, 16, 0),
	HANDSHAKE("rdm-crossed", 0, ON_RDM,
		AWAIT_REQUEST,
		DIAL, 16, 0,
		REJECT, 0, 1, 2, 1, 1),
	HANDSHAKE("msg-dialled", 2, DIAL_MSG, true, 16, 2, 1, 1, 8, 6, 8, INT64_LIMIT),
	HANDSHAKE("msg-dialled-too-long", 0, DIAL_MSG, true, 16, 1, 1, 1, 51),
	HANDSHAKE("msg-accepted", 2, ANSWER_MSG, true, 16, 2, 1, 1, 50, 55, 1, 7),
	HANDSHAKE("msg-accepted-by-rdm", 0, ANSWER_MSG, true, 16, 1, 0, 1, 0xb2),
	HANDSHAKE("msg-rejected", 0, ANSWER_MSG, false, 0, 2, 1, 1, 2, 6, 2, N8192),
	{ NULL },
};
/* clang-format on */
