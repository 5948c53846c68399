// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/atomic.h"

#include <stdlib.h>

#include "core/arguments.h"
#include "core/mr.h"
#include "log.h"
#include "rdm/arithmetic.h"
#include "rdm/notice.h"
#include "rdm/rdm.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"

int ibx_rdm_query_atomic(enum fi_datatype datatype, enum fi_op op, struct fi_atomic_attr *attr,
			 uint64_t flags)
{
	enum ibx_atomic_form form = flags == FI_COMPARE_ATOMIC ? IBX_ATOMIC_COMPARE :
				    flags		       ? IBX_ATOMIC_FETCH :
								 IBX_ATOMIC_PLAIN;
	size_t size = ibx_atomic_element_size(datatype, op, form);

	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return flags == FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	if (!size)
		return -FI_EOPNOTSUPP;
	if (attr)
		*attr = (struct fi_atomic_attr){ IBX_RDM_ATOMIC_SIZE / size, size };
	return 0;
}

/* The bytes of a request that follow its segments. */
static size_t operands_size(const struct ibx_wire_atomic *atomic)
{
	return atomic->size *
	       ((atomic->op != FI_ATOMIC_READ) + (atomic->form == IBX_ATOMIC_COMPARE));
}

static size_t request_size(const struct ibx_wire_atomic *atomic)
{
	return sizeof(*atomic) + atomic->segment_count * sizeof(struct ibx_wire_segment) +
	       operands_size(atomic);
}

/* The initiator. Its operands are copied at once; op->local is where the result goes. */

struct call {
	const struct fi_msg_atomic *msg;
	enum ibx_atomic_form form;
	const struct fi_ioc *compare, *result;
	size_t compare_count, result_count;
};

static size_t bytes_of(size_t count, size_t element_size)
{
	return ibx_min(count, SIZE_MAX / element_size) * element_size;
}

static int take_elements(struct ibx_segments *segments, const struct fi_ioc *ioc, size_t count,
			 size_t element_size, size_t iov_limit)
{
	struct iovec iov[IBX_SGE_LIMIT];
	bool registered;

	for (size_t i = 0; ioc && i < count && count <= iov_limit; i++)
		iov[i] = (struct iovec){ ioc[i].addr, bytes_of(ioc[i].count, element_size) };
	return ibx_local_segments(segments, ioc ? iov : NULL, NULL, count, iov_limit, &registered);
}

static int take_targets(struct ibx_op *op, const struct fi_msg_atomic *msg, size_t element_size,
			size_t size)
{
	struct fi_rma_iov iov[IBX_RMA_IOV_LIMIT];
	const struct fi_rma_ioc *ioc = msg->rma_iov;
	int ret;

	for (size_t i = 0; ioc && i < msg->rma_iov_count && i < IBX_RMA_IOV_LIMIT; i++)
		iov[i] = (struct fi_rma_iov){ ioc[i].addr, bytes_of(ioc[i].count, element_size),
					      ioc[i].key };
	ret = ibx_remote_segments(&op->remote, op->ep->base.domain, ioc ? iov : NULL,
				  msg->rma_iov_count, size);
	if (!ret)
		ibx_segments_truncate(&op->remote, size);
	return ret;
}

static int pack(struct ibx_op *op, struct ibx_wire_atomic atomic, struct ibx_segments *operand,
		struct ibx_segments *compare)
{
	char *at;

	atomic.segment_count = op->remote.count;
	op->size = request_size(&atomic);
	op->bytes = at = malloc(op->size);
	if (!at)
		return -FI_ENOMEM;
	at = mempcpy(at, &atomic, sizeof(atomic));
	for (uint32_t i = 0; i < op->remote.count; i++)
		at = mempcpy(at,
			     &(struct ibx_wire_segment){ op->remote.at[i].address,
							 op->remote.at[i].size,
							 op->remote.at[i].key, 0 },
			     sizeof(struct ibx_wire_segment));
	ibx_segments_read(operand, at, atomic.size);
	ibx_segments_read(compare, at + atomic.size, atomic.size);
	return 0;
}

static int prepare(struct ibx_op *op, const struct call *call)
{
	const struct fi_msg_atomic *msg = call->msg;
	size_t element = ibx_atomic_element_size(msg->datatype, msg->op, call->form);
	size_t limit = op->ep->base.tx.iov_limit, size;
	struct ibx_segments operand, compare;
	int ret;

	if (!element)
		return ibx_fail(FI_EOPNOTSUPP, EP_DATA, "this call has no atomic %d on type %d",
				msg->op, msg->datatype);
	if ((ret = take_elements(&operand, msg->msg_iov,
				 msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count, element, limit)) ||
	    (ret = take_elements(&compare, call->compare, call->compare_count, element, limit)) ||
	    (ret = take_elements(&op->local, call->result, call->result_count, element, limit)))
		return ret;
	size = msg->op == FI_ATOMIC_READ ? op->local.size : operand.size;
	if ((ret = ibx_check_size("atomic count", size / element, IBX_RDM_ATOMIC_SIZE / element)) ||
	    (ret = take_targets(op, msg, element, size)))
		return ret;
	if ((call->form != IBX_ATOMIC_PLAIN && op->local.size < size) ||
	    (call->form == IBX_ATOMIC_COMPARE && compare.size < size))
		return ibx_fail(FI_EINVAL, EP_DATA,
				"the result or comparand is shorter than the operand");
	ibx_segments_truncate(&op->local, size);
	op->header.type = IBX_PACKET_ATOMIC;
	if (op->flags & FI_REMOTE_CQ_DATA) {
		op->header.flags = IBX_PACKET_HAS_DATA;
		op->header.data = msg->data;
	}
	return pack(op, (struct ibx_wire_atomic){ call->form, msg->datatype, msg->op, 0, size },
		    &operand, &compare);
}

static int step_request(struct ibx_link *link, struct ibx_op *op)
{
	int ret = ibx_link_reserve(link, 1, 1, 1);

	if (ret)
		return ret;
	link->atomics_out++;
	ibx_op_wait(op, &link->atomics);
	return ibx_step_packet(link, op);
}

static ssize_t start(struct fid_ep *fid, const struct call *call, uint64_t flags)
{
	uint32_t kind = FI_ATOMIC | (call->form == IBX_ATOMIC_PLAIN ? FI_WRITE : FI_READ);
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	struct ibx_op *op;
	int ret = ibx_rdm_begin(ep, &op, step_request, call->msg->context, flags, kind);

	return ret ? ret : ibx_rdm_request(ep, call->msg->addr, op, prepare(op, call));
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return start(fid, &(struct call){ msg, .form = IBX_ATOMIC_PLAIN }, flags);
}

static ssize_t atomic_readwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				   struct fi_ioc *result, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	return start(fid, &(struct call){ msg, IBX_ATOMIC_FETCH, NULL, result, 0, result_count },
		     flags);
}

static ssize_t atomic_compwritemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compare, void **compare_desc,
				   size_t compare_count, struct fi_ioc *result, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	return start(fid,
		     &(struct call){ msg, IBX_ATOMIC_COMPARE, compare, result, compare_count,
				     result_count },
		     flags);
}

void ibx_rdm_set_atomic_ops(struct ibx_endpoint *ep)
{
	ep->atomic_ops.writemsg = atomic_writemsg;
	ep->atomic_ops.readwritemsg = atomic_readwritemsg;
	ep->atomic_ops.compwritemsg = atomic_compwritemsg;
}

void ibx_atomic_hear_result(struct ibx_link *link, const struct ibx_header *header,
			    const char *payload, size_t size)
{
	struct ibx_op *op = ibx_op_first_waiting(&link->atomics);

	if (!op || size != (header->tag ? 0 : op->local.size)) {
		ibx_link_disbelieve(link, "a result that fits no atomic of ours");
		return;
	}
	ibx_segments_write(&op->local, payload, size);
	link->atomics_out--;
	ibx_link_unstall(link);
	ibx_op_end_wait(op, header->tag ? FI_EACCES : 0);
}

/* The target */

struct request {
	struct ibx_wire_atomic atomic;
	struct ibx_wire_segment segments[IBX_RMA_IOV_LIMIT];
	const char *operand;
};

static bool unpack(struct request *request, const char *payload, size_t size)
{
	struct ibx_wire_atomic *atomic = &request->atomic;
	uint64_t total = 0;
	size_t element;

	if (size < sizeof(*atomic))
		return false;
	memcpy(atomic, payload, sizeof(*atomic));
	element = ibx_atomic_element_size(atomic->datatype, atomic->op, atomic->form);
	if (!element || atomic->segment_count > IBX_RMA_IOV_LIMIT ||
	    atomic->size > IBX_RDM_ATOMIC_SIZE || size != request_size(atomic))
		return false;
	request->operand = payload + size - operands_size(atomic);
	memcpy(request->segments, payload + sizeof(*atomic),
	       atomic->segment_count * sizeof(*request->segments));
	for (int i = 0; i < atomic->segment_count; i++) {
		if (request->segments[i].size % element || request->segments[i].size > atomic->size)
			return false;
		total += request->segments[i].size;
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

		targets[i] =
			ibx_mr_reach(domain, segment->key, segment->address, segment->size, access);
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
	uint32_t keys[IBX_RMA_IOV_LIMIT];

	for (int i = 0; i < atomic->segment_count; i++)
		keys[i] = request->segments[i].key;
	ibx_endpoint_count(ep, atomic->form == IBX_ATOMIC_PLAIN ? FI_REMOTE_WRITE : FI_REMOTE_READ,
			   false);
	if (atomic->op != FI_ATOMIC_READ)
		ibx_mr_count_write(ep->domain, keys, atomic->segment_count);
}

static int step_result(struct ibx_link *link, struct ibx_op *op)
{
	int ret = ibx_step_packet(link, op);

	link->atomics_in -= !ret;
	return ret;
}

bool ibx_atomic_hear_request(struct ibx_link *link, const struct ibx_header *header,
			     const char *payload, size_t size)
{
	struct ibx_domain *domain = link->ep->base.domain;
	struct request request;
	struct ibx_op *op;
	bool done;

	if (!unpack(&request, payload, size) || link->atomics_in == IBX_ATOMIC_LIMIT) {
		ibx_link_disbelieve(link, "a malformed atomic, or too many");
		return true;
	}
	op = ibx_op_create(link->ep, step_result, NULL, 0);
	if (!op || !(op->bytes = malloc(request.atomic.size + 1))) {
		if (op)
			ibx_op_discard(op);
		return false;
	}
	ibx_lock(domain->regions_lock);
	done = execute(domain, &request, op->bytes);
	ibx_unlock(domain->regions_lock);

	op->header.type = IBX_PACKET_RESULT;
	op->header.tag = done ? IBX_STATUS_DONE : IBX_STATUS_NO_ACCESS;
	op->size = done && request.atomic.form != IBX_ATOMIC_PLAIN ? request.atomic.size : 0;
	link->atomics_in++;
	ibx_link_reply(link, op);
	if (done && header->flags & IBX_PACKET_HAS_DATA)
		ibx_notice_report(link, FI_ATOMIC, request.atomic.size, header->data);
	if (done && link->ep->base.caps & FI_RMA_EVENT)
		count_access(&link->ep->base, &request);
	return true;
}
