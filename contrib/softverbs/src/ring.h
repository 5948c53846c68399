/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rings in a segment, as any process works on them. Taking a receive and completing it is one
 * step: a process that is killed at any instruction has done both or neither, once its locks have
 * been inherited.
 */
#ifndef SV_RING_H
#define SV_RING_H

#include "peer.h"

/* The largest message that travels with its completion: 8 KiB and room for a header. */
#define SV_MAX_STAGED 8448

/* A message, and the pieces of the receive buffer that it is bound for. */
struct sv_staging {
	struct sv_buffer data;
	const struct ibv_sge *pieces;
};

enum sv_ring_result { SV_RING_DONE, SV_RING_STOPPED, SV_RING_NO_ROOM };

static inline struct sv_arrival *sv_arrival_at(struct sv_completion_ring *ring, uint32_t position)
{
	return &ring->arrivals[position & ring->mask];
}

/* Sequentially consistent, so that a poll after arming sees whatever did not see the arming. */
static inline bool sv_arrived(struct sv_completion_ring *ring, uint32_t position)
{
	return atomic_load(&sv_arrival_at(ring, position)->sequence) == position + 1;
}

/* True only if everything that had arrived before the call has been polled and placed. */
static inline bool sv_ring_is_empty(struct sv_completion_ring *ring)
{
	uint32_t tail = sv_acquire(&ring->tail);

	return sv_acquire(&ring->head) == tail;
}

static inline struct sv_receive *sv_receive_posted(struct sv_receive_ring *ring, uint32_t position)
{
	struct sv_receive *receive = sv_receive_at(ring, position);

	return sv_acquire(&receive->sequence) == position + 1 ? receive : NULL;
}

/* These return false if they gave up on a stopped holder. */
bool sv_responder_lock(struct sv_peer *peer, struct sv_responder *responder,
		       enum sv_patience patience);
bool sv_receive_ring_lock(struct sv_peer *peer, struct sv_receive_ring *ring,
			  enum sv_patience patience);

/*
 * Completes the receive at the head of the responder's ring, whose lock is held. If the completion
 * has pieces, staging gives them and the data.
 */
enum sv_ring_result sv_ring_complete(struct sv_peer *peer, const struct sv_responder *responder,
				     const struct sv_completion *completion,
				     const struct sv_staging *staging, enum sv_patience patience);

/* After a completion became visible: owes the channel an event, if the queue is armed for it. */
void sv_ring_notify(struct sv_peer *peer, struct sv_completion_ring *ring, bool solicited);

void sv_ring_overrun(struct sv_peer *peer, struct sv_completion_ring *ring);

/* Copies an arrival's staged data to its buffer. The consumer lock is held. Returns an errno. */
int sv_ring_place(struct sv_peer *peer, struct sv_completion_ring *ring,
		  struct sv_arrival *arrival);

/* Places all staged data that is bound for a range. Returns false if it gave up. */
bool sv_ring_place_range(struct sv_peer *peer, struct sv_completion_ring *ring, uint64_t address,
			 uint64_t length, enum sv_patience patience);

#endif
