/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Every check is made before any byte moves. A request runs whole under the responder's lock, so
 * requests of one queue pair take effect in order, and none does after the owner has left RTS.
 */
#include "responder.h"

#include <inttypes.h>

#include "memory.h"
#include "report.h"
#include "ring.h"
#include "window.h"

/* One request at one responder. */
struct exchange {
	struct sv_peer *peer;
	struct sv_responder *responder;
	struct sv_request *request;
};

static void tell_owner(const struct exchange *exchange, uint32_t events)
{
	if ((atomic_fetch_or(&exchange->responder->events, events) & events) != events)
		sv_peer_wake(exchange->peer, SV_ATTEND_QP, exchange->responder->number % SV_MAX_QP);
}

/* The owner flushes its queues and raises the event. Returns the requester's status. */
static int fail(const struct exchange *exchange, enum ibv_wc_status status, uint32_t events)
{
	tell_owner(exchange, SV_RESPONDER_FAILED | events);
	exchange->responder->state = IBV_QPS_ERR;
	return status;
}

static int invalid_request(const struct exchange *exchange, const char *rule)
{
	sv_report("queue pair %#x to %#x: %s", exchange->request->source, exchange->request->target,
		  rule);
	return fail(exchange, IBV_WC_REM_INV_REQ_ERR, 1 << IBV_EVENT_QP_REQ_ERR);
}

static int copy_outcome(const struct exchange *exchange, int error)
{
	if (!error)
		return IBV_WC_SUCCESS;
	if (error == ESRCH) {
		exchange->request->reason = "its process has ended";
		return SV_GONE;
	}
	sv_complain("cannot copy to or from process %d (%s)%s", exchange->peer->pid,
		    strerror(error),
		    error == EFAULT ? ": registered memory was unmapped or protected" : "");
	return fail(exchange, IBV_WC_REM_OP_ERR, 1 << IBV_EVENT_QP_FATAL);
}

void sv_responder_place(struct sv_peer *peer, struct sv_responder *responder)
{
	struct sv_late_write *late = sv_at(peer->segment, responder->late_write);

	if (responder->late_write && late->length) {
		sv_peer_copy_bytes(peer, SV_TO_PEER, late->data, late->address, late->length);
		late->length = 0;
	}
}

void sv_responder_settle(struct sv_peer *peer, uint32_t target)
{
	struct sv_responder *responder = &peer->segment->responders[target % SV_MAX_QP];

	if (!sv_segment_alive(peer->segment) || !sv_responder_lock(peer, responder, SV_GIVE_UP))
		return;
	if (responder->number == target)
		sv_responder_place(peer, responder);
	sv_unlock(&responder->lock);
}

static int write_memory(const struct exchange *exchange, uint64_t address)
{
	const struct sv_request *request = exchange->request;
	struct sv_late_write *late =
		sv_at(exchange->peer->segment, exchange->responder->late_write);
	uint32_t held = request->late && exchange->responder->late_write ?
				sv_min(request->length, sizeof(late->data)) :
				0;
	uint32_t placed = request->length - held;
	int error = sv_peer_copy(exchange->peer, SV_TO_PEER, request->buffer, 0, address, placed);

	if (held && !error) {
		sv_peer_copy(&sv_self, SV_TO_PEER, request->buffer, placed, (uintptr_t)late->data,
			     held);
		late->address = address + placed;
		late->length = held;
		tell_owner(exchange, SV_RESPONDER_LATE);
	}
	return copy_outcome(exchange, error);
}

/* Atomic against the device's other atomics, and, as on most NICs, not against the processor. */
static int operate_atomically(const struct exchange *exchange, uint64_t address)
{
	const struct ibv_send_wr *wr = exchange->request->wr;
	bool add = wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
	struct sv_peer *peer = exchange->peer;
	uint64_t before = 0, after;
	int error;

	if (sv_lock_shared(&peer->segment->atomics, SV_GIVE_UP) == SV_LOCK_STOPPED)
		return SV_BLOCKED;
	error = sv_peer_copy_bytes(peer, SV_FROM_PEER, &before, address, sizeof(before));
	after = add ? before + wr->wr.atomic.compare_add : wr->wr.atomic.swap;
	if (!error && (add || before == wr->wr.atomic.compare_add))
		error = sv_peer_copy_bytes(peer, SV_TO_PEER, &after, address, sizeof(after));
	sv_unlock(&peer->segment->atomics);
	if (!error)
		sv_peer_copy(&sv_self, SV_FROM_PEER, exchange->request->buffer, 0,
			     (uintptr_t)&before, sizeof(before));
	return copy_outcome(exchange, error);
}

/* A one-sided request must find the messages that went before it in their buffers. */
static bool place_earlier_messages(const struct exchange *exchange, uint64_t address)
{
	struct sv_span *staged = exchange->request->staged;
	uint32_t length = exchange->request->length;
	struct sv_completion_ring *ring;

	if (address >= staged->end || address + length <= staged->start)
		return true;
	ring = sv_at(exchange->peer->segment, exchange->responder->completion_ring);
	if (sv_ring_is_empty(ring))
		*staged = (struct sv_span){ 0 };
	return sv_ring_place_range(exchange->peer, ring, address, length, SV_GIVE_UP);
}

/* As sv_region_check. */
static const char *check_window(const struct exchange *exchange, struct sv_window *window,
				struct sv_access access, uint64_t *address)
{
	struct sv_request *request = exchange->request;

	if (sv_acquire(&window->range.key) != access.key)
		return "names no bound window";
	if (window->type == IBV_MW_TYPE_2 && window->qp_number != request->target)
		return "was bound through another queue pair";
	if (access.rights & ~window->range.access)
		return "was not bound with the access right that this needs";
	/* Unbinding has to find a late write, and looks in one place. */
	if (request->late && !window->late_writer)
		window->late_writer = request->target;
	request->late &= window->late_writer == request->target;
	return sv_region_check(&window->range, access, address);
}

static int access_region(const struct exchange *exchange, struct sv_access access)
{
	struct sv_segment *segment = exchange->peer->segment;
	struct sv_window *window =
		access.key & SV_WINDOW_KEY ? sv_window_of(segment, access.key) : NULL;
	struct sv_region *region = window ? &window->range : sv_region_of(segment, access.key);
	const struct sv_request *request = exchange->request;
	uint64_t address = 0;
	const char *rule;
	int outcome;

	if (sv_lock_shared(&region->lock, SV_GIVE_UP) == SV_LOCK_STOPPED)
		return SV_BLOCKED;
	rule = window ? check_window(exchange, window, access, &address) :
			sv_region_check(region, access, &address);
	if (rule) {
		sv_report("queue pair %#x to %#x: %u bytes at %#" PRIx64 ": rkey %#x %s",
			  request->source, request->target, request->length, access.iova,
			  access.key ^ SV_REMOTE_KEY, rule);
		outcome = fail(exchange, IBV_WC_REM_ACCESS_ERR, 1 << IBV_EVENT_QP_ACCESS_ERR);
	} else if (!place_earlier_messages(exchange, address)) {
		outcome = SV_BLOCKED;
	} else if (access.rights == IBV_ACCESS_REMOTE_WRITE) {
		outcome = write_memory(exchange, address);
	} else if (access.rights == IBV_ACCESS_REMOTE_READ) {
		outcome = copy_outcome(exchange,
				       sv_peer_copy(exchange->peer, SV_FROM_PEER, request->buffer,
						    0, address, request->length));
	} else {
		outcome = operate_atomically(exchange, address);
	}
	sv_unlock(&region->lock);
	return outcome;
}

static bool needs_key_when_empty(uint32_t right)
{
	return right == IBV_ACCESS_REMOTE_READ && sv_has_quirk(SV_EMPTY_READ_NEEDS_KEY);
}

static int one_sided(const struct exchange *exchange, uint32_t right)
{
	const struct sv_responder *responder = exchange->responder;
	const struct sv_request *request = exchange->request;
	const struct ibv_send_wr *wr = request->wr;
	bool atomic = right == IBV_ACCESS_REMOTE_ATOMIC;
	struct sv_access access = {
		.key = (atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey) ^ SV_REMOTE_KEY,
		.domain = responder->domain,
		.rights = right,
		.iova = atomic ? wr->wr.atomic.remote_addr : wr->wr.rdma.remote_addr,
		.length = request->length,
	};

	if (!(responder->access & right))
		return invalid_request(exchange,
				       "the target's qp_access_flags forbid this operation");
	if (right != IBV_ACCESS_REMOTE_WRITE && request->reads > responder->max_reads)
		return invalid_request(
			exchange,
			"more reads and atomics are in flight than the target's max_dest_rd_atomic");
	if (atomic && access.iova % sizeof(uint64_t))
		return invalid_request(exchange, "an atomic's address must be a multiple of 8");
	return request->length || needs_key_when_empty(right) ? access_region(exchange, access) :
								IBV_WC_SUCCESS;
}

/* Finds the pieces of a receive's buffer that the message fills. Returns the receive's status. */
static int resolve(const struct exchange *exchange, const struct sv_receive_ring *ring,
		   const struct sv_receive *receive, struct ibv_sge *pieces, uint8_t *count)
{
	const struct sv_request *request = exchange->request;
	uint32_t left = request->length;

	for (uint32_t i = 0; i < receive->count && left; i++) {
		const struct ibv_sge *sge = &receive->sge[i];
		struct sv_access access = { sge->lkey, ring->domain, IBV_ACCESS_LOCAL_WRITE,
					    sge->addr, sge->length };
		struct ibv_sge *piece = &pieces[(*count)++];
		const char *rule = sv_region_check(sv_region_of(exchange->peer->segment, sge->lkey),
						   access, &piece->addr);

		if (rule)
			return sv_refuse(IBV_WC_LOC_PROT_ERR,
					 "queue pair %#x: receive of %u bytes at %#" PRIx64
					 ": lkey %#x %s",
					 request->target, sge->length, sge->addr, sge->lkey, rule);
		piece->length = sv_min(sge->length, left);
		piece->lkey = sge->lkey;
		left -= piece->length;
	}
	if (left)
		return sv_refuse(IBV_WC_LOC_LEN_ERR,
				 "queue pair %#x to %#x: a message of %u bytes met a receive of %u",
				 request->source, request->target, request->length,
				 request->length - left);
	return IBV_WC_SUCCESS;
}

static int scatter(const struct exchange *exchange, const struct ibv_sge *pieces, int count)
{
	size_t offset = 0;
	int error = 0;

	for (int i = 0; i < count && !error; offset += pieces[i++].length) {
		struct sv_region *region = sv_region_of(exchange->peer->segment, pieces[i].lkey);

		if (sv_lock_shared(&region->lock, SV_GIVE_UP) == SV_LOCK_STOPPED)
			return SV_BLOCKED;
		error = sv_acquire(&region->key) != pieces[i].lkey ?
				EFAULT :
				sv_peer_copy(exchange->peer, SV_TO_PEER, exchange->request->buffer,
					     offset, pieces[i].addr, pieces[i].length);
		sv_unlock(&region->lock);
	}
	return copy_outcome(exchange, error);
}

static void note_staged(const struct exchange *exchange, const struct ibv_sge *pieces, int count)
{
	struct sv_span *span = exchange->request->staged;

	for (int i = 0; i < count; i++) {
		struct sv_region *region = sv_region_of(exchange->peer->segment, pieces[i].lkey);

		if (!sv_acquire(&region->staged))
			region->staged = true;
		span->start = span->end ? sv_min(span->start, pieces[i].addr) : pieces[i].addr;
		span->end = sv_max(span->end, pieces[i].addr + pieces[i].length);
	}
}

static int complete(const struct exchange *exchange, const struct sv_completion *completion)
{
	return sv_ring_complete(exchange->peer, exchange->responder, completion, NULL, SV_GIVE_UP) ?
		       SV_BLOCKED :
		       IBV_WC_SUCCESS;
}

static int deliver(const struct exchange *exchange, const struct sv_receive_ring *ring,
		   const struct sv_receive *receive, struct sv_completion *completion)
{
	const struct sv_request *request = exchange->request;
	struct ibv_sge pieces[SV_MAX_SGE];
	uint8_t count = 0;
	int outcome;

	completion->status = resolve(exchange, ring, receive, pieces, &count);
	if (completion->status) {
		if (complete(exchange, completion))
			return SV_BLOCKED;
		return fail(exchange,
			    completion->status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR :
								       IBV_WC_REM_OP_ERR,
			    0);
	}
	if (count && !exchange->peer->self && request->length <= SV_MAX_STAGED) {
		struct sv_staging staging = { request->buffer, pieces };
		enum sv_ring_result result;

		note_staged(exchange, pieces, count);
		completion->pieces = count;
		result = sv_ring_complete(exchange->peer, exchange->responder, completion, &staging,
					  SV_GIVE_UP);
		if (result != SV_RING_NO_ROOM)
			return result == SV_RING_DONE ? IBV_WC_SUCCESS : SV_BLOCKED;
		completion->pieces = 0;
	}
	outcome = scatter(exchange, pieces, count);
	return outcome ? outcome : complete(exchange, completion);
}

static int no_receive(const struct exchange *exchange)
{
	exchange->request->min_rnr_timer = exchange->responder->min_rnr_timer;
	if (!sv_settings.profile->iwarp)
		return SV_NO_RECEIVE;
	sv_report("queue pair %#x to %#x: no receive is posted, and iWARP does not retry",
		  exchange->request->source, exchange->request->target);
	return fail(exchange, IBV_WC_REM_OP_ERR, 1 << IBV_EVENT_QP_FATAL);
}

static int consume_receive(const struct exchange *exchange, struct sv_receive_ring *ring)
{
	const struct sv_request *request = exchange->request;
	const struct ibv_send_wr *wr = request->wr;
	uint32_t position = sv_acquire(&ring->head);
	const struct sv_receive *receive = sv_receive_posted(ring, position);
	struct sv_completion completion = {
		.length = request->length,
		.source_qp = request->source,
		.opcode = IBV_WC_RECV,
		.flags = request->routed ? IBV_WC_GRH : 0,
	};
	int outcome;

	if (!receive)
		return no_receive(exchange);
	completion.wr_id = receive->wr_id;
	if (wr->opcode != IBV_WR_SEND) {
		completion.flags |= IBV_WC_WITH_IMM;
		completion.immediate = wr->imm_data;
	}
	if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		completion.opcode = exchange->responder->write_opcode;
		outcome = one_sided(exchange, IBV_ACCESS_REMOTE_WRITE);
		if (!outcome)
			outcome = complete(exchange, &completion);
	} else {
		outcome = deliver(exchange, ring, receive, &completion);
	}
	if (sv_acquire(&ring->head) != position) {
		sv_ring_notify(exchange->peer,
			       sv_at(exchange->peer->segment, exchange->responder->completion_ring),
			       completion.status || wr->send_flags & IBV_SEND_SOLICITED);
		__builtin_prefetch(sv_receive_at(ring, position + 1));
	}
	return outcome;
}

static void check_limit(struct sv_peer *peer, struct sv_receive_ring *ring)
{
	uint32_t limit = sv_acquire(&ring->limit);

	if (limit && !sv_receive_posted(ring, sv_acquire(&ring->head) + limit - 1)) {
		ring->limit_reached = true;
		ring->limit = 0;
		sv_peer_wake(peer, SV_ATTEND_SRQ, ring->handle);
	}
}

static int two_sided(const struct exchange *exchange)
{
	const struct sv_responder *responder = exchange->responder;
	struct sv_receive_ring *ring = sv_at(exchange->peer->segment, responder->receive_ring);
	int outcome;

	if (!responder->shared_receives)
		return consume_receive(exchange, ring);
	if (!sv_receive_ring_lock(exchange->peer, ring, SV_GIVE_UP))
		return SV_BLOCKED;
	ring->last_cq = responder->completion_ring;
	outcome = consume_receive(exchange, ring);
	check_limit(exchange->peer, ring);
	ring->last_cq = 0;
	sv_unlock(&ring->lock);
	return outcome;
}

/* Returns why the responder ignores the request, or NULL. */
static const char *reason_to_ignore(const struct sv_responder *responder,
				    const struct sv_request *request)
{
	if (responder->number != request->target || responder->type != request->type)
		return "it does not exist";
	if (responder->state == IBV_QPS_ERR)
		return "it is in the error state";
	if (responder->state < IBV_QPS_RTR)
		return NULL;
	if (request->type == IBV_QPT_UD)
		return responder->qkey == request->password ? NULL : "it has another Q_Key";
	if (responder->peer_number != request->source)
		return "it is connected to another queue pair";
	return responder->psn == request->password ? NULL : "its rq_psn is not this sq_psn";
}

static int execute(const struct exchange *exchange)
{
	struct sv_responder *responder = exchange->responder;
	struct sv_request *request = exchange->request;

	request->reason = reason_to_ignore(responder, request);
	if (request->reason)
		return SV_GONE;
	if (responder->state < IBV_QPS_RTR)
		return SV_NOT_READY;
	if (responder->state == IBV_QPS_RTR && request->type == IBV_QPT_RC &&
	    !responder->heard_from) {
		responder->heard_from = true;
		tell_owner(exchange, 1 << IBV_EVENT_COMM_EST);
	}
	sv_responder_place(exchange->peer, responder);

	switch (request->wr->opcode) {
	case IBV_WR_RDMA_WRITE:
		return one_sided(exchange, IBV_ACCESS_REMOTE_WRITE);
	case IBV_WR_RDMA_READ:
		return one_sided(exchange, IBV_ACCESS_REMOTE_READ);
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return one_sided(exchange, IBV_ACCESS_REMOTE_ATOMIC);
	default:
		return two_sided(exchange);
	}
}

int sv_respond(struct sv_peer *peer, struct sv_request *request)
{
	struct exchange exchange = { peer, &peer->segment->responders[request->target % SV_MAX_QP],
				     request };
	int outcome;

	if (!sv_segment_alive(peer->segment))
		return copy_outcome(&exchange, ESRCH);
	if (!sv_responder_lock(peer, exchange.responder, SV_GIVE_UP))
		return SV_BLOCKED;
	outcome = execute(&exchange);
	sv_unlock(&exchange.responder->lock);
	return outcome;
}
