// SPDX-License-Identifier: BSD-2-Clause
#include "link/rc/transfer.h"

#include "link/rc/pins.h"
#include "link/rc/post.h"
#include "link/rc/room.h"
#include "verbs/replay.h"

/* One request's share of a transfer: within every device's limit for a message. */
enum { LARGEST_REQUEST = 1 << 30, SMALLEST_PIECE = 4096 };

struct transfer {
	struct ibx_rc_link *link;
	struct ibx_io *io;
	enum ibv_wr_opcode opcode;
	/* What local memory has to allow, and the most bytes of one request. */
	unsigned int access;
	size_t largest;
	struct ibx_header *next;
};

static void choose_path(struct ibx_io *io, unsigned int access)
{
	bool shows_key = access & IBV_ACCESS_REMOTE_WRITE;

	io->piece_size = 0;
	if (io->flags & FI_INJECT || shows_key)
		io->registered = false;
	if (io->registered || io->flags & FI_INJECT || !io->local.size)
		return;
	if (shows_key || (!ibx_pins_cheap(io, access) && io->local.size > IBX_COPY_SIZE))
		io->piece_size = IBX_FIRST_PIECE;
}

/* A request may bring two of the send queue's own. */
static int admit(struct ibx_rc_link *link, struct ibx_io *io, bool has_next)
{
	uint32_t parts = ibx_max(io->remote.count, 1);
	bool next_is_inline = ibx_rc_is_inline(ibx_rc_of(link), parts * sizeof(uint64_t));

	io->is_admitted = !ibx_rc_reserve(
		link, NULL,
		(struct ibx_need){ (parts + 1) * IBX_SQ_SPARE, has_next, parts + !next_is_inline });
	return io->is_admitted ? 0 : -FI_EAGAIN;
}

static void aim(struct ibx_io *io, struct ibv_send_wr *request, size_t size)
{
	struct ibx_segment target =
		size ? ibx_segments_take(&io->remote, size) : (struct ibx_segment){ 0 };

	request->wr.rdma.remote_addr = target.address;
	request->wr.rdma.rkey = target.key;
}

/* These two fill in the next request. It has no bytes, or is a write. */
static void map_inline(struct ibx_rc *rc, struct ibx_io *io, struct ibv_send_wr *request,
		       size_t size)
{
	ibx_segments_read(&io->local, rc->scratch.payload, size);
	*request->sg_list = (struct ibv_sge){ (uintptr_t)rc->scratch.payload, size, 0 };
	request->num_sge = size > 0;
	request->send_flags = size ? IBV_SEND_INLINE : 0;
	aim(io, request, size);
}

/* One buffer has been reserved. It takes more while they are plenty, and returns the first. */
static struct ibx_buffer *map_buffers(struct ibx_rc *rc, struct ibx_io *io,
				      struct ibv_send_wr *request, size_t size, uint32_t max_sge)
{
	struct ibx_buffer *first = ibx_pool_take(&rc->pool);
	size_t done = 0;

	request->num_sge = 0;
	for (struct ibx_buffer *buffer = first;;
	     buffer = (struct ibx_buffer *)buffer->request.next) {
		buffer->size = ibx_min(size - done, IBX_RDM_EAGER_SIZE);
		if (request->opcode == IBV_WR_RDMA_READ) {
			struct ibx_segment part = ibx_segments_take(&io->local, buffer->size);

			buffer->destination = (void *)(uintptr_t)part.address;
			buffer->size = part.size;
		} else {
			ibx_segments_read(&io->local, buffer->payload, buffer->size);
		}
		request->sg_list[request->num_sge++] =
			(struct ibv_sge){ (uintptr_t)buffer->payload, buffer->size,
					  buffer->sge.lkey };
		done += buffer->size;
		if (done == size || (uint32_t)request->num_sge == max_sge ||
		    !ibx_pool_has_plenty(&rc->pool, 1))
			break;
		buffer->request.next = &ibx_pool_take(&rc->pool)->request;
	}
	aim(io, request, done);
	return first;
}

/* CQ data rides on the write itself, if that is one request. */
static bool fits_immediate(const struct transfer *transfer)
{
	const struct ibx_header *next = transfer->next;
	const struct ibx_io *io = transfer->io;

	return next->type == IBX_PACKET_WRITTEN && !next->flags && next->data <= UINT32_MAX &&
	       io->local.size == next->tag &&
	       io->local.size <= (io->registered ? transfer->largest : IBX_RDM_EAGER_SIZE) &&
	       io->local.count <= 1 && io->remote.count <= 1 &&
	       !ibx_rc_device(ibx_rc_of(transfer->link))->iwarp;
}

static bool is_last(const struct transfer *transfer)
{
	return !transfer->io->local.size && !transfer->next->type;
}

static int post_next(const struct transfer *transfer)
{
	struct ibx_rc *rc = ibx_rc_of(transfer->link);
	struct ibx_io *io = transfer->io;
	size_t size =
		io->local.size ? ibx_min(io->local.size, io->remote.at[io->remote.first].size) : 0;
	bool small = transfer->opcode == IBV_WR_RDMA_READ ?
			     !size :
			     size <= rc->transport.ep->max_inline && !io->is_on_gpu;
	bool immediate = fits_immediate(transfer), buffered = !small && !io->registered;
	/* A device takes no more for a read than for anything else. */
	uint32_t max_sge = ibx_min(ibx_rc_device(rc)->max_read_sge, IBX_LINK_SGE_LIMIT);
	struct ibx_buffer *buffer = NULL;
	struct ibv_send_wr request;
	struct ibv_sge sge[IBX_LINK_SGE_LIMIT];

	if (ibx_rc_reserve(transfer->link, io, (struct ibx_need){ 1, immediate, buffered }))
		return -FI_EAGAIN;
	request.opcode = transfer->opcode;
	request.send_flags = 0;
	request.sg_list = sge;
	if (small)
		map_inline(rc, io, &request, size);
	else if (buffered)
		buffer = map_buffers(rc, io, &request, ibx_min(size, transfer->largest), max_sge);
	else
		ibx_rma_map_next(&io->local, &io->remote, &request, max_sge, transfer->largest);
	if (immediate) {
		request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		request.imm_data = htobe32(transfer->next->data);
		transfer->next->type = 0;
		transfer->link->base.credits.left--;
	}
	ibx_rc_post(transfer->link, io, &request, buffer, is_last(transfer));
	return 0;
}

static int post_from_piece(const struct transfer *transfer)
{
	bool may_copy = !(transfer->access & IBV_ACCESS_REMOTE_WRITE);
	struct ibx_rc_link *link = transfer->link;
	struct ibx_io *io = transfer->io;
	struct ibv_sge sge;
	struct ibv_send_wr request = { .opcode = transfer->opcode, .sg_list = &sge };
	struct ibx_pin *spent;
	int ret;

	if (!(ret = ibx_rc_reserve_request(link, io)))
		ret = ibx_piece_advance(link, io, transfer->access,
					may_copy ? IBX_COPY_SIZE : SMALLEST_PIECE);
	if (ret == -FI_ENOMEM && may_copy) {
		io->piece_size = 0;
		return 0;
	}
	if (ret)
		return ret;
	ibx_rma_map_next(&io->local, &io->remote, &request, 1,
			 ibx_min(transfer->largest, io->piece_left));
	spent = ibx_piece_use(link, io, sge.length);
	if (spent)
		ibx_rc_post_piece(link, spent, &request, is_last(transfer));
	else
		ibx_rc_post(link, io, &request, NULL, is_last(transfer));
	return 0;
}

int ibx_rc_transfer(struct ibx_link *base, struct ibx_io *io, bool reads, struct ibx_header *next)
{
	struct ibx_rc_link *link = (struct ibx_rc_link *)base;
	const struct ibx_endpoint *ep = base->transport->ep;
	struct transfer transfer = {
		link, io, IBV_WR_RDMA_WRITE, 0, ibx_min(ep->max_request, LARGEST_REQUEST), next
	};
	int ret;

	if (reads) {
		transfer.opcode = IBV_WR_RDMA_READ;
		transfer.access = ibx_domain_read_access(ep->domain);
		transfer.largest = ibx_min(transfer.largest, ibx_replay_largest_read(&link->sq));
	} else if (link->sq.group->replays_badly) {
		transfer.largest = IBX_REPLAY_LARGEST_WRITE;
	}
	if (!io->transport) {
		if (io->flags & FI_INJECT && admit(link, io, next->type))
			return -FI_EAGAIN;
		io->transport = base->transport;
		choose_path(io, transfer.access);
	}
	do
		ret = io->piece_size ? post_from_piece(&transfer) : post_next(&transfer);
	while (!ret && io->local.size);
	if (ret != -FI_ENOMEM)
		return ret;
	io->error = FI_ENOMEM;
	return 0;
}
