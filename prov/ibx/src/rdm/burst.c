// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/burst.h"

#include "core/mr.h"

enum { MOST_PACKETS = IBX_PUSH_SIZE / IBX_RDM_EAGER_SIZE, QUIET_LIMIT = 7 };

/* What is left to send. With a descriptor, the device takes the payload from where it is. */
struct burst {
	struct ibx_header header;
	const char *bytes;
	size_t size;
	const void *desc;
	/* Those taken so far, chained by request.next. */
	struct ibx_buffer *buffers;
};

static bool is_plain(const struct ibx_rdm *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	uint64_t unusual = FI_MORE | FI_FENCE | ~IBX_RDM_TX_FLAGS;

	if (flags & ep->group.owed)
		unusual |= FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
	return !(flags & unusual & ~IBX_KIND_FLAGS) && ep->base.caps & FI_SEND &&
	       msg->iov_count == 1 && msg->msg_iov && msg->msg_iov->iov_base &&
	       !ibx_rdm_is_inline(ep, msg->msg_iov->iov_len) &&
	       msg->msg_iov->iov_len <=
		       ibx_min(flags & FI_INJECT ? ep->base.inject_size : ep->base.max_msg_size,
			       IBX_PUSH_SIZE);
}

IBX_INLINE void map_packet(struct ibx_rdm *ep, struct burst *burst, struct ibv_send_wr *request,
			   struct ibv_sge *sge, bool last)
{
	struct ibx_buffer *buffer = ibx_pool_take(&ep->pool);
	/*
	 * Not ibx_min(): knowing a bound, gcc would copy with a string instruction, which is slow
	 * to start.
	 */
	size_t size = last ? burst->size : IBX_RDM_EAGER_SIZE;
	char *end = buffer->payload;

	buffer->request.next = (struct ibv_recv_wr *)burst->buffers;
	burst->buffers = buffer;
	buffer->header = burst->header;
	if (burst->header.type == IBX_PACKET_PUSH) {
		end = mempcpy(end, &(struct ibx_wire_push){ burst->size },
			      sizeof(struct ibx_wire_push));
		burst->header = (struct ibx_header){ IBX_PACKET_PUSHED, .ack = burst->header.ack,
						     .id = burst->header.id };
	}
	if (burst->desc)
		sge[1] =
			(struct ibv_sge){ (uintptr_t)burst->bytes, size, ibx_mr_lkey(burst->desc) };
	else
		end = mempcpy(end, burst->bytes, size);
	sge[0] = (struct ibv_sge){ buffer->sge.addr, end - (char *)&buffer->header,
				   buffer->sge.lkey };
	request->opcode = IBV_WR_SEND;
	request->send_flags = 0;
	request->sg_list = sge;
	request->num_sge = burst->desc ? 2 : 1;
	burst->bytes += size;
	burst->size -= size;
}

static struct burst begin(struct ibx_link *link, const struct fi_msg_tagged *msg, uint64_t flags)
{
	bool lent = msg->desc && ibx_mr_is_usable(*msg->desc) && !(flags & FI_INJECT) &&
		    link->ep->base.domain->device->max_sge > 1;
	size_t size = msg->msg_iov->iov_len;

	return (struct burst){
		.header = { .type = size > IBX_RDM_EAGER_SIZE ? IBX_PACKET_PUSH :
								IBX_PACKET_MESSAGE,
			    .flags = (flags & FI_TAGGED ? IBX_PACKET_TAGGED : 0) |
				     (flags & FI_REMOTE_CQ_DATA ? IBX_PACKET_HAS_DATA : 0),
			    .ack = ibx_link_announce(link),
			    .id = link->their_stamp,
			    .tag = msg->tag,
			    .data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0 },
		.bytes = msg->msg_iov->iov_base,
		.size = size,
		.desc = lent ? *msg->desc : NULL,
		.buffers = link->quiet_buffers,
	};
}

static void forget_quiet(struct ibx_link *link)
{
	link->ep->pool.quiet_count -= link->quiet_count;
	link->quiet_count = 0;
	link->quiet_buffers = NULL;
}

/* The buffers are the burst's, the last first, and then the link's quiet ones. */
IBX_INLINE void post(struct ibx_link *link, struct ibv_send_wr *requests, uint32_t count,
		     struct ibx_buffer *buffers, struct ibx_work work)
{
	struct ibx_rdm *ep = link->ep;

	if (count == 1 && !(work.flags & ep->group.owed) && link->quiet_count < QUIET_LIMIT &&
	    ibx_pool_may_go_quiet(&ep->pool)) {
		link->quiet_buffers = buffers;
		link->quiet_count++;
		ep->pool.quiet_count++;
	} else {
		/* It takes a completion to free the buffers, whether or not one is owed. */
		forget_quiet(link);
		buffers->work = work;
		work = (struct ibx_work){ buffers, FI_COMPLETION, IBX_WORK_BURST };
		requests[count - 1].send_flags = IBV_SEND_SIGNALED;
	}
	requests->next = NULL;
	if (count > 1)
		ibx_sq_submit(&link->sq, requests, count, work);
	else
		ibx_sq_post(&link->sq, &ep->group, requests, work);
}

bool ibx_burst_send(struct ibx_rdm *ep, const struct fi_msg_tagged *msg, uint64_t flags,
		    uint32_t kind)
{
	struct ibx_link *link = ibx_link_at(ep, msg->addr);
	struct ibv_send_wr requests[MOST_PACKETS];
	struct ibv_sge sge[MOST_PACKETS][2];
	struct burst burst;
	uint32_t count;

	if (!link || !ibx_sq_is_open(&link->sq) || flags & IBX_KIND_FLAGS)
		return false;
	flags = ibx_endpoint_tx_flags(&ep->base, flags) | kind | FI_SEND;
	if (!is_plain(ep, msg, flags))
		return false;
	count = (msg->msg_iov->iov_len + IBX_RDM_EAGER_SIZE - 1) / IBX_RDM_EAGER_SIZE;
	if (!count || count > link->credits || count + ep->pool.reserve > ep->pool.unused_count ||
	    (count > 1 && ibx_sq_reserve(&link->sq, count)))
		return false;

	ibx_regions_update();
	link->credits -= count;
	burst = begin(link, msg, flags);
	ibx_tally(ibx_traffic_of(&ep->base.statistics.sent, burst.header.type), burst.size);
	for (uint32_t i = 0; i < count; i++)
		map_packet(ep, &burst, &requests[i], sge[i], i + 1 == count);
	post(link, requests, count, burst.buffers,
	     (struct ibx_work){ msg->context, flags & (IBX_KIND_FLAGS | FI_COMPLETION | FI_INJECT),
				IBX_WORK_OPERATION });
	return true;
}

bool ibx_burst_send_plain(struct ibx_rdm *ep, const struct ibx_plain_send *send)
{
	const struct ibx_small_form *form = &ep->small_forms[send->kind == FI_TAGGED][send->inject];
	struct ibx_link *link = ibx_link_at(ep, send->to);
	struct ibv_send_wr request;
	struct ibv_sge sge[2];
	struct burst burst;

	if (!link || !form->too_long || send->len < form->too_long ||
	    send->len > IBX_RDM_EAGER_SIZE || !send->buf || !ibx_sq_is_open(&link->sq) ||
	    !link->credits || ep->pool.unused_count <= ep->pool.reserve || ibx_regions_are_behind())
		return false;
	link->credits--;
	ibx_tally(&ep->base.statistics.sent.eager, send->len);
	burst = (struct burst){ ibx_plain_header(link, *send), send->buf, send->len,
				form->flags & FI_INJECT || !ibx_mr_is_usable(send->desc) ?
					NULL :
					send->desc,
				link->quiet_buffers };
	burst.header.id = link->their_stamp;
	map_packet(ep, &burst, &request, sge, true);
	post(link, &request, 1, burst.buffers,
	     (struct ibx_work){ send->context, form->flags, form->kind });
	return true;
}

static void give_back(struct ibx_rdm *ep, struct ibx_buffer *buffer)
{
	for (struct ibx_buffer *next; buffer; buffer = next) {
		next = (struct ibx_buffer *)buffer->request.next;
		ibx_pool_give(&ep->pool, buffer);
	}
}

void ibx_burst_settle(struct ibx_link *link)
{
	give_back(link->ep, link->quiet_buffers);
	forget_quiet(link);
}

struct ibx_work ibx_burst_end(struct ibx_rdm *ep, const struct ibx_work *work)
{
	struct ibx_buffer *last = work->context;

	give_back(ep, last);
	return last->work;
}
