// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/notice.h"

#include "core/keys.h"
#include "rdm/served.h"
#include "rdm/twin.h"

static size_t key_size(uint8_t flags)
{
	return flags & IBX_PACKET_SOFT_KEYS ? sizeof(uint64_t) : sizeof(uint32_t);
}

void ibx_notice_prepare(struct ibx_op *op)
{
	op->header.type = IBX_PACKET_ACCESSED;
	op->header.tag = op->io.local.size;
	op->header.flags = (op->io.flags & FI_READ ? IBX_PACKET_WAS_READ : 0) |
			   (op->io.flags & FI_REMOTE_CQ_DATA ? IBX_PACKET_HAS_DATA : 0) |
			   ibx_op_key_flag(op);
	/* Hard keys may take their place. A transfer of nothing has one too. */
	for (uint32_t i = 0; !i || i < op->io.remote.count; i++)
		memcpy((char *)op->keys + i * key_size(op->header.flags), &op->io.remote.at[i].key,
		       key_size(op->header.flags));
}

static bool is_to_be_delivered(const struct ibx_op *op)
{
	return op->io.flags & FI_DELIVERY_COMPLETE && op->io.flags & FI_WRITE;
}

void ibx_notice_ask_for_flush(struct ibx_op *op)
{
	if (!is_to_be_delivered(op))
		return;
	if (!op->header.type)
		op->header.type = IBX_PACKET_FLUSH;
	/* So that CQ data goes in a notice too, and not as an immediate value. */
	op->header.flags |= IBX_PACKET_ACK_NOW;
}

int ibx_step_notice(struct ibx_link *link, struct ibx_op *op)
{
	struct ibx_packet packet = { op->header, op->keys, 0, 0, true };

	if (op->header.type == IBX_PACKET_ACCESSED)
		packet.head_size = ibx_max(op->io.remote.count, 1) * key_size(op->header.flags);
	if (is_to_be_delivered(op))
		packet.header.flags |= IBX_PACKET_ACK_NOW;
	link->session->settling.has_notice = true;
	return ibx_link_send(link, &op->io, &packet);
}

static void count_in_regions(struct ibx_domain *domain, const char *payload, size_t count,
			     size_t each)
{
	uint64_t keys[IBX_RMA_IOV_LIMIT] = { 0 };

	for (size_t i = 0; i < count; i++)
		memcpy(&keys[i], payload + i * each, each);
	ibx_mr_count_write(domain, keys, count);
}

void ibx_notice_hear(struct ibx_link *link, const struct ibx_header *header, const void *payload,
		     size_t size)
{
	struct ibx_endpoint *ep = link->transport->ep;
	size_t each = key_size(header->flags);

	if (unlikely(link->session->twin))
		ibx_twin_catch_up(link->session);
	if (unlikely(ep->domain->direct) && !(header->flags & IBX_PACKET_WAS_READ) &&
	    ibx_direct_flush_targets(ep->domain->direct)) {
		ibx_link_abandon(link, FI_EIO);
		return;
	}
	if (link->session->skips_notice || header->type == IBX_PACKET_FLUSH) {
		link->session->skips_notice = false;
	} else if (header->type == IBX_PACKET_WRITTEN) {
		ibx_served_report(link, FI_RMA, header->tag, header->data);
	} else if (!(ep->caps & FI_RMA_EVENT) || size > IBX_RMA_IOV_LIMIT * each || size % each) {
		ibx_link_protocol_error(link, "a malformed notice, or one that we did not ask for");
	} else if (header->flags & IBX_PACKET_WAS_READ) {
		ibx_served_count(ibx_rdm_of(link->session), FI_REMOTE_READ);
	} else {
		if (header->flags & IBX_PACKET_HAS_DATA)
			ibx_served_report(link, FI_RMA, header->tag, header->data);
		ibx_served_count(ibx_rdm_of(link->session), FI_REMOTE_WRITE);
		count_in_regions(ep->domain, payload, size / each, each);
	}
}
