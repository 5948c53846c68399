// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/execute.h"

#include "core/keys.h"
#include "rdm/arithmetic.h"
#include "rdm/result.h"
#include "rdm/served.h"

struct request {
	struct ibx_wire_atomic atomic;
	struct ibx_wire_segment segments[IBX_RMA_IOV_LIMIT];
	uint64_t keys[IBX_RMA_IOV_LIMIT];
	const char *operand;
};

static bool unpack(struct request *request, uint8_t flags, const char *payload, size_t size)
{
	struct ibx_wire_atomic *atomic = &request->atomic;
	uint64_t total = 0;
	size_t element;

	if (size < sizeof(*atomic))
		return false;
	memcpy(atomic, payload, sizeof(*atomic));
	element = ibx_atomic_element_size(atomic->datatype, atomic->op, atomic->call);
	if (!element || atomic->segment_count > IBX_RMA_IOV_LIMIT ||
	    atomic->size > IBX_RDM_ATOMIC_SIZE || size != ibx_atomic_size(atomic))
		return false;
	request->operand = payload + size - ibx_atomic_operands_size(atomic);
	memcpy(request->segments, payload + sizeof(*atomic),
	       atomic->segment_count * sizeof(*request->segments));
	for (int i = 0; i < atomic->segment_count; i++) {
		if (request->segments[i].size % element || request->segments[i].size > atomic->size)
			return false;
		total += request->segments[i].size;
		request->keys[i] = request->segments[i].key;
		if (flags & IBX_PACKET_SOFT_KEYS)
			request->keys[i] |= (uint64_t)request->segments[i].upper_key
					    << IBX_KEY_BITS;
	}
	return total == atomic->size;
}

/* Changes nothing unless every segment may be reached. */
static bool execute(struct ibx_domain *domain, const struct request *request, char *result)
{
	const struct ibx_wire_atomic *atomic = &request->atomic;
	uint64_t access = atomic->op == FI_ATOMIC_READ ? FI_REMOTE_READ : FI_REMOTE_WRITE;
	char *targets[IBX_RMA_IOV_LIMIT];
	size_t at = 0;

	for (int i = 0; i < atomic->segment_count; i++) {
		const struct ibx_wire_segment *segment = &request->segments[i];

		targets[i] = ibx_mr_reach(domain, request->keys[i], segment->address, segment->size,
					  access);
		if (!targets[i])
			return false;
	}
	for (int i = 0; i < atomic->segment_count; at += request->segments[i++].size)
		ibx_atomic_apply(atomic->datatype, atomic->op, targets[i], request->operand + at,
				 request->operand + atomic->size + at, result + at,
				 request->segments[i].size);
	return true;
}

static void count_access(struct ibx_endpoint *ep, const struct request *request)
{
	const struct ibx_wire_atomic *atomic = &request->atomic;

	ibx_served_count((struct ibx_rdm *)ep,
			 atomic->call == IBX_ATOMIC_WRITE ? FI_REMOTE_WRITE : FI_REMOTE_READ);
	if (atomic->op != FI_ATOMIC_READ)
		ibx_mr_count_write(ep->domain, request->keys, atomic->segment_count);
}

bool ibx_execute_atomic(struct ibx_link *link, const struct ibx_header *header, const char *payload,
			size_t size)
{
	struct ibx_endpoint *ep = link->transport->ep;
	struct request request;
	atomic_uint *readers;
	struct ibx_op *op;
	bool done;

	if (!unpack(&request, header->flags, payload, size) || !ibx_result_has_room(link)) {
		ibx_link_protocol_error(link, "a malformed atomic, or too many");
		return true;
	}
	op = ibx_result_create(link, request.atomic.size);
	if (!op)
		return false;
	readers = ibx_read_lock(&ep->domain->regions_lock);
	done = execute(ep->domain, &request, op->bytes);
	ibx_read_unlock(readers);
	op->size = request.atomic.call == IBX_ATOMIC_WRITE ? 0 : request.atomic.size;
	ibx_result_send(link, op, done);
	if (done && header->flags & IBX_PACKET_HAS_DATA)
		ibx_served_report(link, FI_ATOMIC, request.atomic.size, header->data);
	if (done && ep->caps & FI_RMA_EVENT)
		count_access(ep, &request);
	return true;
}
