// SPDX-License-Identifier: BSD-2-Clause
/*
 * An operation that takes more than one step: a request of the application's, or a reply that the
 * protocol owes a peer.
 *
 * It holds one reference for its place in a queue, one for each work request, and one while it
 * waits for the peer. The first error is kept. When the last reference goes it ends, exactly once.
 */
#pragma once

#include "cache/cache.h"
#include "rdm/endpoint.h"

struct ibx_link;
struct ibx_op;

/* Sends what it can. Returns 0 once the operation may leave its queue, and otherwise -FI_EAGAIN. */
typedef int ibx_step(struct ibx_link *link, struct ibx_op *op);

/* Where a message goes, and what its completion will say. */
struct ibx_delivery {
	struct fi_cq_tagged_entry entry;
	size_t overflow;
	/* The receive's FI_COMPLETION, and its FI_RECV unless the message is discarded. */
	uint32_t flags;
	/* The FI_MULTI_RECV buffer that it is part of. */
	struct ibx_receive *whole;
};

/* See rdm/pins.h. The next piece's size, or 0 if there are none; and what is left of this one. */
struct ibx_pieces {
	size_t size, left;
};

/* See rdm/keys.h. */
struct ibx_window {
	struct ibv_mw *window;
	struct ibv_mr *over;
};

struct ibx_op {
	struct ibx_list queued, waiting;
	ibx_step *step;
	/* Reports it. Returns false to keep the operation, which it has put to a new use. */
	bool (*finish)(struct ibx_op *op);
	struct ibx_rdm *ep;
	/* NULL until it has started. */
	struct ibx_link *link;
	unsigned int references;
	/* A positive libfabric code, and the verbs status behind it. */
	int error, status;

	void *context;
	uint32_t flags;
	/* The local segments have their keys. */
	bool registered;
	/* It has chosen how its reads or writes, or its peer's, reach local memory. */
	bool transferring;
	/* What its windows would be bound to is known. */
	bool has_bindable_regions;
	/* It is a request, and counts in link->active. */
	bool active;
	/* The link's count of packets after its last one. */
	uint64_t packet_mark;

	struct ibx_header header;
	/* A payload that the operation owns. */
	void *bytes;
	size_t size;
	/*
	 * For a receive: the bytes still to come, which may be more than the local segments take.
	 */
	size_t expected;
	struct ibx_delivery delivery;
	struct ibx_hash_node by_id;
	/* While it waits in the queue of a peer: that peer, and its place in ep->requests. */
	struct ibx_peer *peer;
	struct ibx_hash_node by_context;
	uint32_t pin_count, window_count;
	struct ibx_pieces pieces;
	struct ibx_pin *pins[IBX_SGE_LIMIT];
	struct ibx_window windows[IBX_SGE_LIMIT];
	struct ibx_segments local, remote;
};

/* With one reference, no segments, and a finish that reports it as a transmit if flags say so. */
struct ibx_op *ibx_op_create(struct ibx_rdm *ep, ibx_step *step, void *context, uint32_t flags);
void ibx_op_release(struct ibx_op *op, int error, int status);
bool ibx_op_finish_transmit(struct ibx_op *op);

/* For an endpoint whose operations have all ended. What they left registered goes too. */
void ibx_ops_free(struct ibx_rdm *ep);

/* Frees an operation that was never accepted. */
void ibx_op_discard(struct ibx_op *op);

/* Takes a reference, until ibx_op_end_wait(). */
void ibx_op_wait(struct ibx_op *op, struct ibx_list *list);
void ibx_op_end_wait(struct ibx_op *op, int error);

/*
 * Whether a request's buffers are free when its call returns. That includes a message that the
 * application will never hear of, since nothing would make it drive one.
 */
static inline bool ibx_op_goes_whole(const struct ibx_op *op)
{
	return op->flags & FI_INJECT ||
	       (op->header.type == IBX_PACKET_MESSAGE && !(op->flags & op->ep->group.owed));
}

static inline struct ibx_op *ibx_op_first_waiting(const struct ibx_list *list)
{
	return ibx_list_is_empty(list) ? NULL : ibx_container(list->next, struct ibx_op, waiting);
}

/* Copies from 8 to 16 bytes without a call, and returns false for any other size. */
IBX_INLINE bool ibx_copy_words(void *to, const void *from, size_t size)
{
	if (unlikely(size - 8 > 8))
		return false;
	memcpy(to, from, 8);
	memcpy((char *)to + size - 8, (const char *)from + size - 8, 8);
	return true;
}
