// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/notice.h"

#include "core/mr.h"
#include "rdm/hold.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"

void ibx_notice_prepare(struct ibx_op *op)
{
	op->header.type = IBX_PACKET_ACCESSED;
	op->header.tag = op->local.size;
	if (op->flags & FI_READ)
		op->header.flags = IBX_PACKET_READ;
	else if (op->flags & FI_DELIVERY_COMPLETE)
		op->header.flags = IBX_PACKET_ACK_NOW;
	if (op->flags & FI_REMOTE_CQ_DATA)
		op->header.flags |= IBX_PACKET_HAS_DATA;
	ibx_segments_truncate(&op->remote, op->local.size);
}

int ibx_step_notice(struct ibx_link *link, struct ibx_op *op)
{
	uint32_t keys[IBX_RMA_IOV_LIMIT], count = ibx_max(op->remote.count, 1);
	struct ibx_segments payload;

	for (uint32_t i = 0; i < count; i++)
		keys[i] = op->remote.at[i].key;
	ibx_segments_clear(&payload);
	ibx_segments_add(&payload, (uintptr_t)keys, count * sizeof(*keys), 0);
	return ibx_link_send(link, op, &payload, payload.size, true);
}

void ibx_notice_report(struct ibx_link *link, uint64_t kind, uint64_t size, uint64_t data)
{
	ibx_rdm_report_from(
		link->ep, link->sender,
		&(struct fi_cq_tagged_entry){ .flags = kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
					      .len = size,
					      .data = data });
	ibx_hold_weigh_entry(link);
}

void ibx_notice_hear(struct ibx_link *link, const struct ibx_header *header, const void *payload,
		     size_t size)
{
	struct ibx_endpoint *ep = &link->ep->base;
	uint32_t keys[IBX_RMA_IOV_LIMIT];

	if (!(ep->caps & FI_RMA_EVENT) || size > sizeof(keys) || size % sizeof(*keys)) {
		ibx_link_disbelieve(link, "a malformed notice, or one that we did not ask for");
		return;
	}
	if (header->flags & IBX_PACKET_READ) {
		ibx_endpoint_count(ep, FI_REMOTE_READ, false);
		return;
	}
	if (header->flags & IBX_PACKET_HAS_DATA)
		ibx_notice_report(link, FI_RMA, header->tag, header->data);
	ibx_endpoint_count(ep, FI_REMOTE_WRITE, false);
	ibx_mr_count_write(ep->domain, memcpy(keys, payload, size), size / sizeof(*keys));
}
