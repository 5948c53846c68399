// SPDX-License-Identifier: BSD-2-Clause
/*
 * Reads and writes, as RDMA. Local memory that has no descriptor goes inline or through the pool
 * if it is small, and is registered if it is large or often used. What cannot be registered goes
 * through the pool too, except for a read on iWARP: see ibx_domain_read_access().
 */
#include "core/arguments.h"
#include "core/calls.h"
#include "core/single.h"
#include "rdm/notice.h"
#include "rdm/pins.h"
#include "rdm/transmit.h"
#include "verbs/replay.h"

/* One request's share of a transfer: within every device's limit for a message. */
enum { LARGEST_REQUEST = 1 << 30, SMALLEST_PIECE = 4096 };

static unsigned int access_for(const struct ibx_op *op, enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_RDMA_READ ? ibx_domain_read_access(op->ep->base.domain) : 0;
}

static void choose_path(struct ibx_op *op, unsigned int access)
{
	bool shows_key = access & IBV_ACCESS_REMOTE_WRITE;

	op->transferring = true;
	op->pieces.size = 0;
	if (op->flags & FI_INJECT || shows_key)
		op->registered = false;
	if (op->registered || op->flags & FI_INJECT || !op->local.size)
		return;
	if (shows_key || (!ibx_op_pin_cheaply(op, access) && op->local.size > IBX_COPY_SIZE))
		ibx_pieces_begin(op);
}

static size_t largest_request(struct ibx_link *link, enum ibv_wr_opcode opcode)
{
	size_t size = ibx_min(link->ep->base.max_request, LARGEST_REQUEST);

	return opcode == IBV_WR_RDMA_READ ? ibx_min(size, ibx_replay_largest_read(&link->sq)) :
					    size;
}

/* Fills in the next request, for which the bytes pass through memory of ours. */
static void map_copy(struct ibx_op *op, struct ibv_send_wr *request, struct ibx_buffer *buffer,
		     size_t size)
{
	char *bytes = buffer ? buffer->payload : op->ep->scratch.payload;
	struct ibx_segment target = { 0 };

	if (request->opcode == IBV_WR_RDMA_READ && size) {
		struct ibx_segment part = ibx_segments_take(&op->local, size);

		buffer->destination = (void *)(uintptr_t)part.address;
		buffer->size = size = part.size;
	} else {
		ibx_segments_read(&op->local, bytes, size);
	}
	if (size)
		target = ibx_segments_take(&op->remote, size);
	*request->sg_list =
		(struct ibv_sge){ (uintptr_t)bytes, size, buffer ? buffer->sge.lkey : 0 };
	request->num_sge = size > 0;
	request->send_flags = buffer || !size ? 0 : IBV_SEND_INLINE;
	request->wr.rdma.remote_addr = target.address;
	request->wr.rdma.rkey = target.key;
}

/* CQ data rides on the write itself where it can; otherwise a packet follows. */
static bool fits_immediate(const struct ibx_op *op)
{
	size_t whole = op->registered ? ibx_min(op->ep->base.max_request, LARGEST_REQUEST) :
					IBX_RDM_EAGER_SIZE;

	return op->header.type == IBX_PACKET_WRITTEN && op->header.data <= UINT32_MAX &&
	       op->local.size == op->header.tag && op->local.size <= whole &&
	       op->local.count <= 1 && op->remote.count <= 1 && !op->ep->base.domain->device->iwarp;
}

static bool is_followed_by_packet(const struct ibx_op *op)
{
	return op->header.type == IBX_PACKET_WRITTEN || op->header.type == IBX_PACKET_ACCESSED;
}

static int post_next(struct ibx_link *link, struct ibx_op *op, enum ibv_wr_opcode opcode)
{
	struct ibx_rdm *ep = link->ep;
	size_t size =
		op->local.size ? ibx_min(op->local.size, op->remote.at[op->remote.first].size) : 0;
	size_t largest = largest_request(link, opcode);
	bool small = opcode == IBV_WR_RDMA_READ ? !size : size <= ep->base.max_inline;
	bool immediate = fits_immediate(op), buffered = !small && !op->registered;
	/* A device takes no more for a read than for anything else. */
	uint32_t max_sge = ibx_min(ep->base.domain->device->max_read_sge, IBX_LINK_SGE_LIMIT);
	struct ibx_buffer *buffer = NULL;
	struct ibv_send_wr request;
	struct ibv_sge sge[IBX_LINK_SGE_LIMIT];
	int ret = ibx_link_reserve(link, 1, immediate, buffered);

	if (ret)
		return ret;
	request.opcode = opcode;
	request.send_flags = 0;
	request.sg_list = sge;
	if (buffered)
		buffer = ibx_pool_take(&ep->pool);
	if (small || buffered)
		map_copy(op, &request, buffer, ibx_min(ibx_min(size, largest), IBX_RDM_EAGER_SIZE));
	else
		ibx_rma_map_next(&op->local, &op->remote, &request, max_sge, largest);
	if (immediate) {
		request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		request.imm_data = htobe32(op->header.data);
		op->header.type = 0;
		link->credits--;
	}
	ibx_link_post(link, op, &request, buffer, !op->local.size && !is_followed_by_packet(op));
	return 0;
}

static int post_from_piece(struct ibx_link *link, struct ibx_op *op, enum ibv_wr_opcode opcode)
{
	unsigned int access = access_for(op, opcode);
	bool may_copy = !(access & IBV_ACCESS_REMOTE_WRITE);
	struct ibv_sge sge;
	struct ibv_send_wr request = { .opcode = opcode, .sg_list = &sge };
	struct ibx_pin *spent;
	bool last;
	int ret;

	if (!(ret = ibx_link_reserve(link, 1, 0, 0)))
		ret = ibx_pieces_advance(link, op, access,
					 may_copy ? IBX_COPY_SIZE : SMALLEST_PIECE);
	if (ret == -FI_ENOMEM && may_copy) {
		op->pieces.size = 0;
		return 0;
	}
	if (ret)
		return ret;
	ibx_rma_map_next(&op->local, &op->remote, &request, 1,
			 ibx_min(largest_request(link, opcode), op->pieces.left));
	last = !op->local.size && !is_followed_by_packet(op);
	spent = ibx_piece_use(op, sge.length);
	if (spent)
		ibx_link_post_piece(link, spent, &request, last);
	else
		ibx_link_post(link, op, &request, NULL, last);
	return 0;
}

static int move_all(struct ibx_link *link, struct ibx_op *op, enum ibv_wr_opcode opcode)
{
	int ret;

	if (!op->transferring)
		choose_path(op, access_for(op, opcode));
	do
		ret = op->pieces.size ? post_from_piece(link, op, opcode) :
					post_next(link, op, opcode);
	while (!ret && op->local.size);
	if (ret != -FI_ENOMEM)
		return ret;
	op->error = FI_ENOMEM;
	return 0;
}

int ibx_step_read(struct ibx_link *link, struct ibx_op *op)
{
	return move_all(link, op, IBV_WR_RDMA_READ);
}

static int step_transfer(struct ibx_link *link, struct ibx_op *op)
{
	int ret;

	if (unlikely(link->notifies) && !op->transferring)
		ibx_notice_prepare(op);
	ret = move_all(link, op, op->flags & FI_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
	if (ret || op->error || !is_followed_by_packet(op))
		return ret;
	op->step = op->header.type == IBX_PACKET_ACCESSED ? ibx_step_notice : ibx_step_stream;
	return op->step(link, op);
}

static int prepare(struct ibx_op *op, const struct fi_msg_rma *msg)
{
	const struct ibx_endpoint *ep = &op->ep->base;
	int ret;

	if ((ret = ibx_local_segments(&op->local, msg->msg_iov, msg->desc, msg->iov_count,
				      ep->tx.iov_limit, &op->registered)) ||
	    (ret = ibx_check_transmit_size(ep, op->local.size, op->flags)))
		return ret;
	/* RMA has no match; the most that it can wait for is delivery. */
	if (op->flags & FI_MATCH_COMPLETE)
		op->flags |= FI_DELIVERY_COMPLETE;
	if (!(op->flags & op->ep->group.owed))
		op->flags &= ~FI_DELIVERY_COMPLETE;
	if (op->flags & FI_REMOTE_CQ_DATA)
		op->header = (struct ibx_header){ IBX_PACKET_WRITTEN, .tag = op->local.size,
						  .data = msg->data };
	/* A transfer of nothing has no segment, and its notice still names a region. */
	op->remote.at->key = msg->rma_iov_count && msg->rma_iov ? msg->rma_iov->key : 0;
	return ibx_remote_segments(&op->remote, ep->domain, msg->rma_iov, msg->rma_iov_count,
				   op->local.size);
}

static ssize_t transfer(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
			uint32_t direction)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	struct ibx_op *op;
	int ret = ibx_rdm_begin(ep, &op, step_transfer, msg->context, flags, FI_RMA | direction);

	return ret ? ret : ibx_rdm_request(ep, msg->addr, op, prepare(op, msg));
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(fid, msg, flags, FI_READ);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(fid, msg, flags, FI_WRITE);
}

IBX_INLINE bool post_single(struct fid_ep *fid, fi_addr_t peer, struct ibx_single single)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	struct ibx_link *link = ibx_link_at(ep, peer);

	return likely(link) && ibx_single_post(&ep->base, &link->sq, &ep->group, single);
}

static ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc, fi_addr_t from,
			uint64_t address, uint64_t key, void *context)
{
	if (post_single(fid, from,
			(struct ibx_single){ IBV_WR_RDMA_READ, buf, len, desc, address, key,
					     context, false }))
		return 0;
	return ibx_general_rma.read(fid, buf, len, desc, from, address, key, context);
}

static ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t to,
			 uint64_t address, uint64_t key, void *context)
{
	if (post_single(fid, to,
			(struct ibx_single){ IBV_WR_RDMA_WRITE, buf, len, desc, address, key,
					     context, false }))
		return 0;
	return ibx_general_rma.write(fid, buf, len, desc, to, address, key, context);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t to,
			  uint64_t address, uint64_t key)
{
	if (post_single(fid, to,
			(struct ibx_single){ IBV_WR_RDMA_WRITE, buf, len, NULL, address, key,
					     .inject = true }))
		return 0;
	return ibx_general_rma.inject(fid, buf, len, to, address, key);
}

void ibx_rdm_set_rma_ops(struct ibx_endpoint *ep)
{
	ep->rma_ops.read = rma_read;
	ep->rma_ops.readmsg = rma_readmsg;
	ep->rma_ops.write = rma_write;
	ep->rma_ops.writemsg = rma_writemsg;
	ep->rma_ops.inject = rma_inject;
}
