/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Filling and draining a completion queue. An empty poll takes no lock and looks at no queue pair.
 * The consumer lock is never held on return to the application.
 */
#include <sched.h>

#include "cq.h"
#include "fault.h"
#include "node.h"
#include "report.h"
#include "ring.h"

enum { LONGEST_HOLD = 16, EMPTY_POLLS_PER_YIELD = 8 };

static struct sv_departure *departure_at(struct sv_cq *cq, uint32_t position)
{
	return &cq->departures[position & cq->ring->mask];
}

/* Brings seen up to date. Returns a count of unpolled arrivals that is never too high. */
static uint32_t count_arrivals(struct sv_cq *cq)
{
	struct sv_completion_ring *ring = cq->ring;
	uint32_t head = sv_acquire(&ring->head);

	if (cq->seen - head > ring->capacity)
		cq->seen = head;
	while (sv_arrived(ring, cq->seen))
		cq->seen++;
	head = sv_acquire(&ring->head);
	return (int32_t)(cq->seen - head) > 0 ? cq->seen - head : 0;
}

void sv_cq_add(struct sv_cq *cq, const struct sv_departure *departure)
{
	struct sv_completion_ring *ring = cq->ring;
	struct sv_departure *slot;
	uint32_t tail, arrivals;

	sv_lock(&cq->departure_lock);
	tail = sv_acquire(&cq->departure_tail);
	arrivals = count_arrivals(cq);
	if (arrivals + tail - sv_acquire(&cq->departure_head) >= ring->capacity) {
		sv_unlock(&cq->departure_lock);
		sv_ring_overrun(&sv_self, ring);
		return;
	}
	slot = departure_at(cq, tail);
	*slot = *departure;
	slot->after = cq->seen;
	if (ring->timestamps)
		slot->completion.timestamp = sv_now();
	if (ring->has_channel)
		atomic_store(&cq->departure_tail, tail + 1);
	else
		sv_release(&cq->departure_tail, tail + 1);
	sv_unlock(&cq->departure_lock);
	if (ring->has_channel)
		sv_ring_notify(&sv_self, ring, departure->completion.status);
}

/* Counted in polls and not in time, so that a seed replays. */
static bool is_hidden(struct sv_cq *cq, struct sv_hold *hold)
{
	if (!hold->decided) {
		uint32_t draw = sv_fault(SV_HOLD_COMPLETIONS, NULL);

		*hold = (struct sv_hold){ true, draw ? 1 + draw % LONGEST_HOLD : 0 };
	}
	if (!hold->polls)
		return false;
	hold->polls--;
	/* To the application it has yet to come, so it must not sleep through that. */
	sv_ring_notify(&sv_self, cq->ring, true);
	return true;
}

/* Only wr_id, status, qp_num and vendor_err are defined when the status is an error. */
static void scramble(struct sv_completion *completion)
{
	static const uint8_t opcodes[] = { IBV_WC_SEND, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ,
					   IBV_WC_RECV, IBV_WC_RECV_RDMA_WITH_IMM };
	uint64_t noise = sv_mix(sv_settings.seed + completion->length + completion->status);
	size_t choice = noise % SV_COUNT(opcodes);

	if (opcodes[choice] == completion->opcode)
		choice = (choice + 1) % SV_COUNT(opcodes);
	completion->opcode = opcodes[choice];
	completion->length = noise >> 8 | UINT32_C(0x80000001);
	completion->immediate = noise >> 16;
	completion->source_qp = noise >> 40;
	completion->flags = noise >> 32;
	completion->timestamp = noise;
}

/* Fills the receive's buffer and frees its slot, unless its queue pair's end has done that. */
static inline void settle(struct sv_completion_ring *ring, struct sv_arrival *arrival)
{
	struct sv_receive_ring *receives = sv_at(sv_segment, arrival->completion.receive_ring);

	if (!arrival->completion.receive_ring)
		return;
	/* The order from the post to here runs through the sender, where TSan cannot see it. */
	(void)sv_acquire(&receives->posted);
	if (arrival->completion.pieces)
		sv_ring_place(&sv_self, ring, arrival);
	atomic_fetch_add_explicit(&receives->retired, 1, memory_order_release);
}

static void take_arrival(struct sv_cq *cq, uint32_t head, struct sv_completion *completion)
{
	struct sv_completion_ring *ring = cq->ring;
	struct sv_arrival *arrival = sv_arrival_at(ring, head);

	*completion = arrival->completion;
	settle(ring, arrival);
	sv_release(&ring->staging_head, arrival->staging_end);
	sv_release(&ring->head, head + 1);
	cq->arrival_hold.decided = false;
	cq->promised -= cq->promised > 0;
}

static void take_departure(struct sv_cq *cq, uint32_t head, struct sv_completion *completion)
{
	const struct sv_departure *departure = departure_at(cq, head);

	*completion = departure->completion;
	if (departure->retired)
		sv_release(departure->retired, departure->send_index);
	sv_release(&cq->departure_head, head + 1);
	cq->departure_hold.decided = false;
	cq->promised_departures -= cq->promised_departures > 0;
}

static inline int take(struct sv_cq *cq, struct sv_completion *completion)
{
	struct sv_completion_ring *ring = cq->ring;
	uint32_t head = sv_acquire(&ring->head), departure_head = sv_acquire(&cq->departure_head);
	uint32_t departures = atomic_load(&cq->departure_tail) - departure_head;
	bool arrived = sv_arrived(ring, head);

	/* A sender counts only arrivals, so it cannot tell that the two rings together overran. */
	if (arrived && departures && sv_arrived(ring, head + ring->capacity - departures))
		sv_ring_overrun(&sv_self, ring);
	if (sv_acquire(&ring->overrun))
		return EOVERFLOW;
	if (sv_settings.faults[SV_HOLD_COMPLETIONS].enabled) {
		if (departures && !cq->promised_departures && is_hidden(cq, &cq->departure_hold))
			departures = 0;
		if (arrived && !cq->promised && is_hidden(cq, &cq->arrival_hold))
			arrived = false;
	}
	if (departures &&
	    !(arrived && (int32_t)(departure_at(cq, departure_head)->after - head) > 0))
		take_departure(cq, departure_head, completion);
	else if (arrived)
		take_arrival(cq, head, completion);
	else
		return ENOENT;
	if (completion->status)
		scramble(completion);
	return 0;
}

static void __attribute__((noinline)) count_empty_poll(struct sv_cq *cq)
{
	if (++cq->empty_polls % EMPTY_POLLS_PER_YIELD == 0)
		sched_yield();
}

static inline bool is_idle(struct sv_cq *cq)
{
	struct sv_completion_ring *ring = cq->ring;
	uint32_t head;

	if (cq->epoch != sv_epoch)
		return false;
	head = sv_acquire(&ring->head);
	/* The second look at the head shows that another thread's poll did not pass the first. */
	if (sv_arrived(ring, head) || sv_acquire(&ring->head) != head ||
	    atomic_load(&cq->departure_tail) != sv_acquire(&cq->departure_head) ||
	    sv_acquire(&ring->overrun))
		return false;
	if (sv_settings.yield)
		count_empty_poll(cq);
	return true;
}

bool sv_cq_is_idle(struct sv_cq *cq)
{
	return is_idle(cq);
}

int sv_cq_advance(struct sv_cq *cq)
{
	int error;

	if (cq->epoch != sv_epoch)
		return sv_inherited("ibv_start_poll");
	sv_lock(&cq->ring->consumer);
	error = take(cq, &cq->current);
	sv_unlock(&cq->ring->consumer);
	return error;
}

static int __attribute__((noinline)) drain(struct sv_cq *cq, int count, struct ibv_wc *wc)
{
	struct sv_completion completion;
	int taken = 0, error = 0;

	if (cq->epoch != sv_epoch)
		return -sv_inherited("ibv_poll_cq");
	sv_lock(&cq->ring->consumer);
	while (taken < count && !(error = take(cq, &completion))) {
		wc[taken++] = (struct ibv_wc){
			.wr_id = completion.wr_id,
			.status = completion.status,
			.opcode = completion.opcode,
			.byte_len = completion.length,
			.imm_data = completion.immediate,
			.qp_num = completion.qp_number,
			.src_qp = completion.source_qp,
			.wc_flags = completion.flags,
			.slid = sv_completion_slid(&completion),
		};
	}
	sv_unlock(&cq->ring->consumer);
	return taken || error == ENOENT ? taken : -error;
}

int sv_cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return is_idle(sv_cq(cq)) ? 0 : drain(sv_cq(cq), count, wc);
}

/* Producers own a ring's tail, so the survivors move toward it and the head follows. */
static void purge_arrivals(struct sv_completion_ring *ring, uint32_t qp_number)
{
	uint32_t head = ring->head, from = head, to;

	while (sv_arrived(ring, from))
		from++;
	for (to = from; from != head;) {
		const struct sv_arrival *arrival = sv_arrival_at(ring, --from);

		if (arrival->completion.qp_number != qp_number && --to != from) {
			struct sv_arrival *moved = sv_arrival_at(ring, to);

			moved->staging_end = arrival->staging_end;
			moved->completion = arrival->completion;
			memcpy(moved->staged, arrival->staged, sizeof(moved->staged));
		}
	}
	ring->head = to;
}

static void purge_departures(struct sv_cq *cq, uint32_t qp_number)
{
	uint32_t head = cq->departure_head, from = cq->departure_tail, to = from;

	while (from != head) {
		const struct sv_departure *departure = departure_at(cq, --from);

		if (departure->completion.qp_number != qp_number && --to != from)
			*departure_at(cq, to) = *departure;
	}
	cq->departure_head = to;
}

void sv_cq_disown(struct sv_cq *cq, uint32_t qp_number)
{
	struct sv_completion_ring *ring = cq->ring;

	sv_lock(&ring->consumer);
	for (uint32_t position = ring->head; sv_arrived(ring, position); position++) {
		struct sv_arrival *arrival = sv_arrival_at(ring, position);

		if (arrival->completion.qp_number != qp_number)
			continue;
		settle(ring, arrival);
		arrival->completion.pieces = 0;
		arrival->completion.receive_ring = 0;
	}
	for (uint32_t position = cq->departure_head; position != cq->departure_tail; position++) {
		if (departure_at(cq, position)->completion.qp_number == qp_number)
			departure_at(cq, position)->retired = NULL;
	}
	if (sv_settings.purge_completions) {
		purge_arrivals(ring, qp_number);
		purge_departures(cq, qp_number);
	}
	cq->promised_departures = cq->departure_tail - cq->departure_head;
	sv_unlock(&cq->ring->consumer);
	sv_cq_reveal(cq);
}

bool sv_cq_find_message(struct sv_cq *cq, uint32_t qp_number, uint32_t *position)
{
	bool found = false;

	sv_lock(&cq->ring->consumer);
	for (uint32_t next = cq->ring->head; sv_arrived(cq->ring, next); next++) {
		const struct sv_completion *completion = &sv_arrival_at(cq->ring, next)->completion;

		if (completion->qp_number == qp_number && !completion->status) {
			*position = next;
			found = true;
		}
	}
	sv_unlock(&cq->ring->consumer);
	return found;
}

void sv_cq_reveal(struct sv_cq *cq)
{
	if (!sv_settings.faults[SV_HOLD_COMPLETIONS].enabled)
		return;
	sv_lock(&cq->ring->consumer);
	while (sv_arrived(cq->ring, cq->ring->head + cq->promised))
		cq->promised++;
	sv_unlock(&cq->ring->consumer);
}
