// SPDX-License-Identifier: BSD-2-Clause
#include "fabric_post.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "arena.h"

#define DELIVERY (FI_COMPLETION | FI_DELIVERY_COMPLETE)

/* The local memory: whole, and as two parts. */
struct buffer {
	struct iovec whole, parts[2];
	void *descriptors[2];
};

static struct buffer buffer_of(struct node *node, const struct work *work, size_t first_part)
{
	void *descriptor = node->region ? fi_mr_desc(node->region) : NULL;
	uint8_t *bytes = &arena.bytes[work->offset];

	return (struct buffer){
		.whole = { bytes, work->size },
		.parts = { { bytes, first_part }, { bytes + first_part, work->size - first_part } },
		.descriptors = { descriptor, descriptor },
	};
}

static long send_untagged(struct node *node, const struct work *work, struct buffer *from)
{
	struct fi_msg message = { &from->whole, from->descriptors, 1, node->peer, node, 0 };
	void *bytes = from->whole.iov_base, *descriptor = *from->descriptors;

	if (work->flags & INJECTED)
		return fi_inject(node->ep, bytes, work->size, node->peer);
	if (work->flags & DELIVERED)
		return fi_sendmsg(node->ep, &message, DELIVERY);
	if (work->flags & VECTORED)
		return fi_sendv(node->ep, from->parts, from->descriptors, 2, node->peer, node);
	if (work_has_data(work))
		return fi_senddata(node->ep, bytes, work->size, descriptor, work_data(work),
				   node->peer, node);
	return fi_send(node->ep, bytes, work->size, descriptor, node->peer, node);
}

static long send_tagged(struct node *node, const struct work *work, struct buffer *from)
{
	void *bytes = from->whole.iov_base, *descriptor = *from->descriptors;

	if (work->flags & INJECTED)
		return fi_tinject(node->ep, bytes, work->size, node->peer, work_tag(work));
	if (work_has_data(work))
		return fi_tsenddata(node->ep, bytes, work->size, descriptor, work_data(work),
				    node->peer, work_tag(work), node);
	return fi_tsend(node->ep, bytes, work->size, descriptor, node->peer, work_tag(work), node);
}

static long write_to(struct node *node, const struct work *work, struct buffer *from,
		     struct target to)
{
	struct fi_rma_iov remote = { to.address, work->size, to.key };
	struct fi_msg_rma message = {
		&from->whole, from->descriptors, 1, node->peer, &remote, 1, node, 0
	};
	void *bytes = from->whole.iov_base, *descriptor = *from->descriptors;

	if (work->flags & INJECTED)
		return fi_inject_write(node->ep, bytes, work->size, node->peer, to.address, to.key);
	if (work->flags & DELIVERED)
		return fi_writemsg(node->ep, &message, DELIVERY);
	if (work->flags & VECTORED)
		return fi_writev(node->ep, from->parts, from->descriptors, 2, node->peer,
				 to.address, to.key, node);
	if (work_has_data(work))
		return fi_writedata(node->ep, bytes, work->size, descriptor, work_data(work),
				    node->peer, to.address, to.key, node);
	return fi_write(node->ep, bytes, work->size, descriptor, node->peer, to.address, to.key,
			node);
}

static long read_from(struct node *node, const struct work *work, struct buffer *to,
		      struct target from)
{
	if (work->flags & VECTORED)
		return fi_readv(node->ep, to->parts, to->descriptors, 2, node->peer, from.address,
				from.key, node);
	return fi_read(node->ep, to->whole.iov_base, work->size, *to->descriptors, node->peer,
		       from.address, from.key, node);
}

static long apply_atomic(struct node *node, const struct work *work, struct buffer *from,
			 struct target to)
{
	void *descriptor = *from->descriptors;

	if (work->operation == OP_ATOMIC_WRITE)
		return fi_atomic(node->ep, from->whole.iov_base, work->size, descriptor, node->peer,
				 to.address, to.key, FI_UINT8, FI_ATOMIC_WRITE, node);
	if (work->operation == OP_FETCH_ADD)
		return fi_fetch_atomic(node->ep, &arena.operand, 1, descriptor, &arena.result,
				       descriptor, node->peer, to.address, to.key, FI_UINT64,
				       FI_SUM, node);
	return fi_compare_atomic(node->ep, &arena.operand, 1, descriptor, &arena.comparand,
				 descriptor, &arena.result, descriptor, node->peer, to.address,
				 to.key, FI_UINT64, FI_CSWAP, node);
}

long fabric_post(struct node *node, const struct work *work, struct target target)
{
	struct buffer buffer = buffer_of(node, work, work->size / 3);

	switch (work->operation) {
	case OP_SEND:
		return send_untagged(node, work, &buffer);
	case OP_TAGGED:
		return send_tagged(node, work, &buffer);
	case OP_WRITE:
		return write_to(node, work, &buffer, target);
	case OP_READ:
		return read_from(node, work, &buffer, target);
	default:
		return apply_atomic(node, work, &buffer, target);
	}
}

long fabric_receive(struct node *node, const struct work *work)
{
	struct buffer to = buffer_of(node, work, work->size / 2);
	void *bytes = to.whole.iov_base, *descriptor = *to.descriptors;

	if (!work_is_message(work) && !(node->info->mode & FI_RX_CQ_DATA))
		return 0;
	if (!work_is_message(work))
		return fi_recv(node->ep, &arena.result, sizeof(arena.result), descriptor,
			       node->peer, node);
	if (work->operation == OP_TAGGED)
		return fi_trecv(node->ep, bytes, work->size, descriptor, node->peer, work_tag(work),
				0, node);
	if (work->flags & VECTORED)
		return fi_recvv(node->ep, to.parts, to.descriptors, 2, node->peer, node);
	return fi_recv(node->ep, bytes, work->size, descriptor, node->peer, node);
}
