/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Storing an arrival's sequence commits it. The receive ring's head and the completion ring's tail
 * follow, and whoever inherits the producer lock finishes moving them. Inheriting an outer lock
 * passes through the inner ones, so that this happens before anything is read or freed.
 */
#include "ring.h"

#include "memory.h"
#include "report.h"

static void repair(struct sv_peer *peer, struct sv_completion_ring *ring)
{
	uint32_t position = ring->completing_position;
	struct sv_receive_ring *receives;

	if (!sv_arrived(ring, ring->tail))
		return;
	receives = sv_at(peer->segment, ring->completing_ring);
	atomic_compare_exchange_strong(&receives->head, &position, position + 1);
	ring->tail++;
}

static inline bool lock_producer(struct sv_peer *peer, struct sv_completion_ring *ring,
				 enum sv_patience patience)
{
	enum sv_lock_result result = sv_lock_shared(&ring->producer, patience);

	if (result == SV_LOCK_INHERITED)
		repair(peer, ring);
	return result != SV_LOCK_STOPPED;
}

static void pass_producer(struct sv_peer *peer, uint32_t offset)
{
	struct sv_completion_ring *ring = sv_at(peer->segment, offset);

	if (offset && lock_producer(peer, ring, SV_WAIT))
		sv_unlock(&ring->producer);
}

bool sv_receive_ring_lock(struct sv_peer *peer, struct sv_receive_ring *ring,
			  enum sv_patience patience)
{
	enum sv_lock_result result = sv_lock_shared(&ring->lock, patience);

	if (result == SV_LOCK_INHERITED) {
		pass_producer(peer, ring->last_cq);
		ring->last_cq = 0;
	}
	return result != SV_LOCK_STOPPED;
}

bool sv_responder_lock(struct sv_peer *peer, struct sv_responder *responder,
		       enum sv_patience patience)
{
	enum sv_lock_result result = sv_lock_shared(&responder->lock, patience);

	if (result == SV_LOCK_INHERITED && responder->number) {
		struct sv_receive_ring *receives = sv_at(peer->segment, responder->receive_ring);

		if (responder->shared_receives && sv_receive_ring_lock(peer, receives, SV_WAIT))
			sv_unlock(&receives->lock);
		pass_producer(peer, responder->completion_ring);
	}
	return result != SV_LOCK_STOPPED;
}

static uint32_t staged_size(const struct sv_completion *completion)
{
	return completion->pieces * sizeof(struct ibv_sge) + completion->length;
}

/* How much of the staging area a completion takes, in whole cache lines. */
static uint32_t staging_space(const struct sv_completion *completion)
{
	uint32_t size = staged_size(completion);

	return size <= sizeof(((struct sv_arrival *)NULL)->staged) ? 0 : (size + 63) & ~63U;
}

static struct ibv_sge *staged_pieces(struct sv_peer *peer, struct sv_completion_ring *ring,
				     struct sv_arrival *arrival)
{
	uint32_t space = staging_space(&arrival->completion);
	uint32_t start = (arrival->staging_end - space) & (ring->staging_size - 1);

	return space ? sv_at(peer->segment, ring->staging + start) : arrival->staged;
}

/* A record never wraps: what is left at the end of the area is skipped. */
static bool reserve_staging(struct sv_completion_ring *ring, uint32_t space)
{
	uint32_t left = ring->staging_size - (ring->staging_tail & (ring->staging_size - 1));
	uint32_t end = ring->staging_tail + space + (space > left ? left : 0);

	if (end - ring->known_staging_head > ring->staging_size) {
		ring->known_staging_head = sv_acquire(&ring->staging_head);
		if (end - ring->known_staging_head > ring->staging_size)
			return false;
	}
	ring->staging_tail = end;
	return true;
}

static void stage(struct ibv_sge *pieces, uint32_t count, const struct sv_staging *staging)
{
	char *data = (char *)(pieces + count);

	for (uint32_t i = 0; i < count; i++)
		pieces[i] = staging->pieces[i];
	for (int i = 0; i < staging->data.count; i++) {
		memcpy(data, staging->data.parts[i].iov_base, staging->data.parts[i].iov_len);
		data += staging->data.parts[i].iov_len;
	}
}

static bool is_full(const struct sv_peer *peer, struct sv_completion_ring *ring, uint32_t tail)
{
	/* The consumer's cache line is read only when the ring seems full, unless it is near. */
	if (peer->self || tail - ring->known_head >= ring->capacity)
		ring->known_head = sv_acquire(&ring->head);
	return tail - ring->known_head >= ring->capacity || sv_acquire(&ring->overrun);
}

enum sv_ring_result sv_ring_complete(struct sv_peer *peer, const struct sv_responder *responder,
				     const struct sv_completion *completion,
				     const struct sv_staging *staging, enum sv_patience patience)
{
	struct sv_completion_ring *ring = sv_at(peer->segment, responder->completion_ring);
	struct sv_receive_ring *receives = sv_at(peer->segment, responder->receive_ring);
	uint32_t position = sv_acquire(&receives->head), tail;
	uint32_t space = completion->pieces ? staging_space(completion) : 0;
	struct sv_arrival *arrival;

	if (!lock_producer(peer, ring, patience))
		return SV_RING_STOPPED;
	tail = sv_acquire(&ring->tail);
	if (is_full(peer, ring, tail)) {
		sv_release(&receives->head, position + 1);
		sv_unlock(&ring->producer);
		sv_ring_overrun(peer, ring);
		return SV_RING_DONE;
	}
	if (space && !reserve_staging(ring, space)) {
		sv_unlock(&ring->producer);
		return SV_RING_NO_ROOM;
	}
	ring->completing_ring = responder->receive_ring;
	ring->completing_position = position;

	arrival = sv_arrival_at(ring, tail);
	arrival->staging_end = ring->staging_tail;
	arrival->completion = *completion;
	arrival->completion.qp_number = responder->number;
	arrival->completion.receive_ring = responder->receive_ring;
	if (ring->timestamps)
		arrival->completion.timestamp = sv_now();
	if (completion->pieces)
		stage(staged_pieces(peer, ring, arrival), completion->pieces, staging);

	/* The full barrier is for the notify word, which is read next. */
	if (ring->has_channel)
		atomic_store(&arrival->sequence, tail + 1);
	else
		sv_release(&arrival->sequence, tail + 1);
	sv_release(&receives->head, position + 1);
	sv_release(&ring->tail, tail + 1);
	sv_unlock(&ring->producer);
	return SV_RING_DONE;
}

void sv_ring_notify(struct sv_peer *peer, struct sv_completion_ring *ring, bool solicited)
{
	uint32_t wanted = solicited ? SV_ARMED : SV_ARMED_ANY;
	uint32_t word = ring->has_channel ? atomic_load(&ring->notify) : 0;

	while (word & wanted) {
		if (atomic_compare_exchange_weak(&ring->notify, &word,
						 (word & ~SV_ARMED) + SV_ONE_EVENT)) {
			sv_peer_wake(peer, SV_ATTEND_CQ, ring->handle);
			return;
		}
	}
}

void sv_ring_overrun(struct sv_peer *peer, struct sv_completion_ring *ring)
{
	if (atomic_exchange(&ring->overrun, true))
		return;
	sv_report("completion queue %u of process %d overran its %u entries, and is dead",
		  ring->handle, peer->pid, ring->capacity);
	sv_peer_wake(peer, SV_ATTEND_CQ, ring->handle);
}

int sv_ring_place(struct sv_peer *peer, struct sv_completion_ring *ring, struct sv_arrival *arrival)
{
	struct ibv_sge *pieces = staged_pieces(peer, ring, arrival);
	char *data = (char *)(pieces + arrival->completion.pieces);

	for (int i = 0; i < arrival->completion.pieces; data += pieces[i++].length) {
		int error = 0;

		/* The region was deregistered just as the message came, and may be gone. */
		if (sv_acquire(&sv_region_of(peer->segment, pieces[i].lkey)->key) != pieces[i].lkey)
			continue;
		if (peer->self)
			memcpy((void *)pieces[i].addr, data, pieces[i].length);
		else
			error = sv_peer_copy_bytes(peer, SV_TO_PEER, data, pieces[i].addr,
						   pieces[i].length);
		if (error)
			return error;
	}
	return 0;
}

static bool is_bound_for(struct sv_peer *peer, struct sv_completion_ring *ring,
			 struct sv_arrival *arrival, uint64_t address, uint64_t length)
{
	const struct ibv_sge *pieces = staged_pieces(peer, ring, arrival);

	for (int i = 0; i < arrival->completion.pieces; i++) {
		if (pieces[i].addr < address + length &&
		    address < pieces[i].addr + pieces[i].length)
			return true;
	}
	return false;
}

bool sv_ring_place_range(struct sv_peer *peer, struct sv_completion_ring *ring, uint64_t address,
			 uint64_t length, enum sv_patience patience)
{
	if (sv_ring_is_empty(ring))
		return true;
	if (sv_lock_shared(&ring->consumer, patience) == SV_LOCK_STOPPED)
		return false;
	for (uint32_t position = ring->head; sv_arrived(ring, position); position++) {
		struct sv_arrival *arrival = sv_arrival_at(ring, position);

		if (is_bound_for(peer, ring, arrival, address, length) &&
		    !sv_ring_place(peer, ring, arrival))
			arrival->completion.pieces = 0;
	}
	sv_unlock(&ring->consumer);
	return true;
}
