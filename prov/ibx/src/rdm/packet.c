// SPDX-License-Identifier: BSD-2-Clause
/* Packets and work requests: sending them, and their completions. */
#include "log.h"
#include "rdm/burst.h"
#include "rdm/pins.h"
#include "rdm/transmit.h"
#include "verbs/status.h"

/* An operation that needs nothing but this request leaves its completion to the send queue. */
static bool can_hand_over(const struct ibx_op *op, const struct ibx_buffer *buffer, bool last)
{
	return last && !buffer && op->references == 1 && !op->pin_count && !op->error &&
	       op->finish == ibx_op_finish_transmit;
}

/* For was_executed(). */
static uint32_t nature_of(const struct ibx_op *op, const struct ibv_send_wr *request)
{
	if (request->opcode == IBV_WR_RDMA_READ)
		return FI_READ;
	if (request->opcode != IBV_WR_SEND)
		return request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBX_WORK_COUNTED : 0;
	return op->header.type == IBX_PACKET_ACK || op->header.type == IBX_PACKET_LEAVE ?
		       0 :
		       IBX_WORK_COUNTED;
}

void ibx_link_post_piece(struct ibx_link *link, struct ibx_pin *pin, struct ibv_send_wr *request,
			 bool last)
{
	struct ibx_op *op = pin->owner;
	uint32_t carried = last ? op->flags & (FI_MORE | FI_DELIVERY_COMPLETE) : 0;

	op->references++;
	ibx_sq_submit(&link->sq, request, 1,
		      (struct ibx_work){ pin, FI_COMPLETION | carried | nature_of(op, request),
					 IBX_WORK_PIECE });
}

void ibx_link_post(struct ibx_link *link, struct ibx_op *op, struct ibv_send_wr *request,
		   struct ibx_buffer *buffer, bool last)
{
	uint32_t carried = FI_MORE | (request->opcode == IBV_WR_SEND ? 0 : FI_DELIVERY_COMPLETE);
	struct ibx_work work = { op, FI_COMPLETION | (last ? op->flags & carried : 0),
				 IBX_WORK_OP };

	if (can_hand_over(op, buffer, last)) {
		work.context = op->context;
		work.flags = op->flags & (IBX_KIND_FLAGS | FI_COMPLETION | FI_INJECT | carried);
		work.kind = op->flags & IBX_KIND_FLAGS ? IBX_WORK_OPERATION : IBX_WORK_NONE;
		op->flags = 0;
	} else {
		op->references++;
	}
	if (buffer) {
		buffer->op = op;
		work.context = buffer;
		work.kind = IBX_WORK_BUFFER;
	}
	work.flags |= nature_of(op, request);
	/*
	 * The peer hangs up on our BYE, which would flush a read of ours that is still under way.
	 */
	if (op->header.type == IBX_PACKET_BYE)
		work.flags |= FI_FENCE;
	if (op->header.type == IBX_PACKET_STAY)
		link->owes_stay = false;
	ibx_sq_submit(&link->sq, request, 1, work);
	if (op->header.type == IBX_PACKET_DONE || op->header.type == IBX_PACKET_RESULT)
		link->answered = link->sq.head;
}

/* Whether the device can take the payload from where it is, and the caller will leave it there. */
static bool goes_uncopied(const struct ibx_op *op, const struct ibx_segments *payload, size_t size)
{
	return payload == &op->local && op->registered && !(op->flags & FI_INJECT) && size &&
	       payload->at[payload->first].size >= size && op->ep->base.domain->device->max_sge > 1;
}

static void send_packet(struct ibx_link *link, struct ibx_op *op, struct ibx_segments *payload,
			size_t size, bool last)
{
	struct ibx_rdm *ep = link->ep;
	struct ibx_buffer *buffer = ibx_rdm_is_inline(ep, size) ? NULL : ibx_pool_take(&ep->pool);
	struct ibx_header *header = buffer ? &buffer->header : &ep->scratch.header;
	struct ibv_sge sge[2] = { { (uintptr_t)header, sizeof(*header),
				    buffer ? buffer->sge.lkey : 0 } };
	char *bytes = buffer ? buffer->payload : ep->scratch.payload;
	struct ibv_send_wr request;

	request.opcode = IBV_WR_SEND;
	request.send_flags = buffer ? 0 : IBV_SEND_INLINE;
	/* A peer that hears of a read may reuse the memory. */
	if (op->header.flags & IBX_PACKET_READ)
		request.send_flags |= IBV_SEND_FENCE;
	request.sg_list = sge;
	request.num_sge = 1;
	*header = op->header;
	header->ack = ibx_link_announce(link);
	link->ack_due = false;
	if (ibx_is_stamped(header->type))
		header->id = link->their_stamp;
	if (header->type == IBX_PACKET_PUSH) {
		bytes = mempcpy(bytes, &(struct ibx_wire_push){ payload->size },
				sizeof(struct ibx_wire_push));
		sge->length += sizeof(struct ibx_wire_push);
	}
	if (buffer && goes_uncopied(op, payload, size)) {
		struct ibx_segment part = ibx_segments_take(payload, size);

		sge[request.num_sge++] = (struct ibv_sge){ part.address, part.size, part.key };
	} else {
		ibx_segments_read(payload, bytes, size);
		sge->length += size;
	}
	ibx_link_post(link, op, &request, buffer, last);
}

int ibx_link_send(struct ibx_link *link, struct ibx_op *op, struct ibx_segments *payload,
		  size_t size, bool last)
{
	int ret = ibx_link_reserve(link, 1, 1, !ibx_rdm_is_inline(link->ep, size));

	if (ret)
		return ret;
	link->credits--;
	op->packet_mark = ibx_link_sent(link);
	if (last && op->header.flags & IBX_PACKET_ACK_NOW)
		ibx_op_wait(op, &link->unacked);
	send_packet(link, op, payload, size, last);
	return 0;
}

int ibx_link_send_uncounted(struct ibx_link *link, enum ibx_packet_type type)
{
	struct ibx_rdm *ep = link->ep;
	struct ibx_op *op;
	int ret;

	if (type == IBX_PACKET_ACK && ibx_sq_is_open(&link->sq) && ibx_rdm_is_inline(ep, 0)) {
		ep->scratch.header = (struct ibx_header){ type, .ack = ibx_link_announce(link) };
		ep->small_sge->length = sizeof(struct ibx_header);
		ep->small_request.num_sge = 1;
		ep->small_request.send_flags = IBV_SEND_INLINE;
		ibx_sq_post(&link->sq, &ep->group, &ep->small_request, (struct ibx_work){ 0 });
		link->ack_due = false;
		return 0;
	}
	ret = ibx_link_reserve(link, 1, 0, !ibx_rdm_is_inline(ep, 0));
	if (ret)
		return ret;
	op = ibx_op_create(ep, NULL, NULL, 0);
	if (!op)
		return ibx_link_starve(link);
	op->header.type = type;
	send_packet(link, op, &op->local, 0, true);
	ibx_op_release(op, 0, 0);
	return 0;
}

int ibx_step_packet(struct ibx_link *link, struct ibx_op *op)
{
	struct ibx_segments payload;

	ibx_segments_clear(&payload);
	ibx_segments_add(&payload, (uintptr_t)op->bytes, op->size, 0);
	return ibx_link_send(link, op, &payload, op->size, true);
}

int ibx_step_stream(struct ibx_link *link, struct ibx_op *op)
{
	/* Only the last packet asks for its acknowledgement. */
	uint8_t ack_now = op->flags & FI_DELIVERY_COMPLETE &&
					  op->header.type != IBX_PACKET_PULLED &&
					  op->flags & link->ep->group.owed ?
				  IBX_PACKET_ACK_NOW :
				  0;
	bool last;

	do {
		size_t size = ibx_min(op->local.size, IBX_RDM_EAGER_SIZE);
		int ret;

		last = size == op->local.size;
		op->header.flags |= last ? ack_now : 0;
		ret = ibx_link_send(link, op, &op->local, size, last);
		if (ret)
			return ret;
		if (op->header.type == IBX_PACKET_PUSH)
			op->header = (struct ibx_header){ .type = IBX_PACKET_PUSHED };
	} while (!last);
	return 0;
}

void ibx_link_hear_ack(struct ibx_link *link, uint16_t ack)
{
	uint16_t count = ibx_ack_distance(link->their_ack, ack);
	struct ibx_op *op;

	if (count > link->window - link->credits) {
		ibx_link_disbelieve(link, "an acknowledgement of more than we sent");
		return;
	}
	link->their_ack = ack;
	link->acked += count;
	link->credits += count;
	if (ack & IBX_ACK_HOLD)
		ibx_sq_end_allowance(&link->sq);
	while ((op = ibx_op_first_waiting(&link->unacked)) && op->packet_mark <= link->acked)
		ibx_op_end_wait(op, 0);
	ibx_link_unstall(link);
}

static void end_work(struct ibx_link *link, const struct ibx_work *work, int error, int status)
{
	struct ibx_buffer *buffer = work->context;
	struct ibx_op *op = work->context;

	if (work->kind == IBX_WORK_BUFFER) {
		op = buffer->op;
		if (buffer->destination && !error)
			memcpy(buffer->destination, buffer->payload, buffer->size);
		ibx_pool_give(&link->ep->pool, buffer);
	} else if (work->kind == IBX_WORK_PIECE) {
		op = ibx_piece_end(work->context);
	}
	ibx_op_release(op, error, status);
}

const struct ibx_op *ibx_work_op(const struct ibx_work *work)
{
	switch (work->kind) {
	case IBX_WORK_OP:
		return work->context;
	case IBX_WORK_BUFFER:
		return ((const struct ibx_buffer *)work->context)->op;
	case IBX_WORK_PIECE:
		return ((const struct ibx_pin *)work->context)->owner;
	default:
		return NULL;
	}
}

uint32_t ibx_work_flags(const struct ibx_work *work)
{
	const struct ibx_op *op = ibx_work_op(work);

	if (work->kind == IBX_WORK_BURST)
		return ((const struct ibx_buffer *)work->context)->work.flags;
	return op ? op->flags : work->flags;
}

static struct ibx_work unwrap(struct ibx_link *link, const struct ibx_work *work)
{
	return work->kind == IBX_WORK_BURST ? ibx_burst_end(link->ep, work) : *work;
}

void ibx_link_work_done(struct ibx_send_queue *sq, const struct ibx_work *work)
{
	struct ibx_link *link = ibx_link_of(sq);
	struct ibx_work own = unwrap(link, work);

	if (own.kind > IBX_WORK_OPERATION)
		end_work(link, work, 0, 0);
	else if (own.kind == IBX_WORK_OPERATION && !link->ep->closing)
		ibx_endpoint_transmitted(&link->ep->base, own.context, own.flags);
}

static bool is_counted(const struct ibx_work *work)
{
	return work->flags & (FI_SEND | IBX_WORK_COUNTED) || work->kind == IBX_WORK_PART ||
	       work->kind == IBX_WORK_BURST;
}

/*
 * A peer that closes at once can take its device's last acknowledgement with it. But if it has
 * acknowledged this packet or a later one itself, the work was done; only a read needs more.
 */
static bool was_executed(const struct ibx_link *link, const struct ibx_work *work)
{
	const struct ibx_send_queue *sq = &link->sq;
	uint64_t index = ibx_container(work, struct ibx_send_slot, work)->end - 1, packets = 0;

	for (; index != sq->head; index++)
		packets += is_counted(&sq->slots[index & sq->mask].work);
	return packets > link->window - link->credits && !(work->flags & FI_READ);
}

/* A flush is not FI_ECANCELED here: to an MPI that would mean that the program asked for it. */
void ibx_link_work_failed(struct ibx_send_queue *sq, const struct ibx_work *work,
			  enum ibv_wc_status status)
{
	struct ibx_link *link = ibx_link_of(sq);
	int error = status == IBV_WC_WR_FLUSH_ERR ? ibx_link_unsent_error(link) :
						    ibx_status_code(status, false);
	struct ibx_work own;

	if (was_executed(link, work)) {
		ibx_link_work_done(sq, work);
		return;
	}
	ibx_link_note_loss(link, ibx_work_flags(work), error);
	own = unwrap(link, work);
	if (own.kind > IBX_WORK_OPERATION)
		end_work(link, work, error, status);
	else if (!link->ep->closing)
		ibx_endpoint_fail_work(&link->ep->base, own.context, own.flags, error, status);
}
