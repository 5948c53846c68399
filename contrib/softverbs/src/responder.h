/* SPDX-License-Identifier: BSD-2-Clause */
/* What the target's NIC would do with a request. The requester does it, in the target's segment. */
#ifndef SV_RESPONDER_H
#define SV_RESPONDER_H

#include "peer.h"

/* Outcomes beyond enum ibv_wc_status. After each of these, the request has had no effect. */
enum {
	/* No such queue pair answers, and none will. */
	SV_GONE = 128,
	/* The queue pair has yet to reach RTR. */
	SV_NOT_READY,
	SV_NO_RECEIVE,
	/* A stopped process holds a lock. */
	SV_BLOCKED,
};

/* The addresses that a requester's staged messages may still be bound for. */
struct sv_span {
	uint64_t start;
	uint64_t end;
};

struct sv_request {
	const struct ibv_send_wr *wr;
	struct sv_buffer buffer;
	uint32_t length;
	enum ibv_qp_type type;
	uint32_t source;
	uint32_t target;
	/* The first PSN of a connection, or a datagram's Q_Key. */
	uint32_t password;
	/* Reads and atomics that could be in flight, with this one. */
	uint32_t reads;
	bool routed;
	bool late;
	struct sv_span *staged;

	/* Set with SV_NO_RECEIVE. */
	uint8_t min_rnr_timer;
	/* Set with SV_GONE. */
	const char *reason;
};

/* Returns the status for the requester's completion, or one of the outcomes above. */
int sv_respond(struct sv_peer *peer, struct sv_request *request);

/* Places a write that was acknowledged early, if one waits. The responder's lock is held. */
void sv_responder_place(struct sv_peer *peer, struct sv_responder *responder);

/*
 * The same for a requester whose retries have run out, which in truth takes longer than any write.
 */
void sv_responder_settle(struct sv_peer *peer, uint32_t target);

#endif
