// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/completion.h"

#include "log.h"
#include "rdm/atomic.h"
#include "rdm/notice.h"
#include "rdm/receive.h"
#include "rdm/rendezvous.h"
#include "rdm/transmit.h"
#include "verbs/status.h"

static bool hear_start(struct ibx_link *link, const struct ibx_buffer *buffer, size_t size)
{
	struct ibx_arrival arrival = { link, buffer->header, size, buffer->payload, size };
	bool valid = !link->arriving && !link->arriving_early;

	if (arrival.header.type != IBX_PACKET_MESSAGE)
		memcpy(&arrival.size, buffer->payload, sizeof(arrival.size));
	if (arrival.header.type == IBX_PACKET_PUSH) {
		arrival.bytes = buffer->payload + sizeof(struct ibx_wire_push);
		arrival.stored = size - sizeof(struct ibx_wire_push);
		valid &= arrival.size >= arrival.stored && arrival.size <= IBX_PUSH_LIMIT;
	} else if (arrival.header.type == IBX_PACKET_OFFER) {
		valid &= ibx_offer_is_valid(buffer->payload, size);
	} else {
		valid &= size <= IBX_RDM_EAGER_SIZE;
	}
	if (!(arrival.header.flags & IBX_PACKET_TAGGED))
		valid &= !arrival.header.tag;
	if (valid)
		return ibx_receive_hear_message(&arrival);
	ibx_link_disbelieve(link, "a malformed message");
	return true;
}

static void hear_ping(struct ibx_link *link, uint8_t flags)
{
	if (!(flags & (IBX_PACKET_OFFERS_ONLY | IBX_PACKET_ANY_PROTOCOL)))
		return;
	link->offers_only = flags & IBX_PACKET_OFFERS_ONLY;
	ibx_sq_end_allowance(&link->sq);
}

/* Returns false, having taken nothing of the packet, if memory is short. */
static bool dispatch(struct ibx_link *link, const struct ibx_buffer *buffer, size_t size)
{
	const struct ibx_header *header = &buffer->header;

	switch (header->type) {
	case IBX_PACKET_MESSAGE:
	case IBX_PACKET_PUSH:
	case IBX_PACKET_OFFER:
		return hear_start(link, buffer, size);
	case IBX_PACKET_PUSHED:
		ibx_receive_hear_pushed(link, buffer->payload, size);
		break;
	case IBX_PACKET_PULL:
		ibx_rendezvous_hear_pull(link, header);
		break;
	case IBX_PACKET_PULLED:
		ibx_rendezvous_hear_pulled(link, buffer->payload, size);
		break;
	case IBX_PACKET_DONE:
		ibx_rendezvous_hear_done(link, header);
		break;
	case IBX_PACKET_FILL:
		return ibx_rendezvous_hear_fill(link, header->tag, buffer->payload, size);
	case IBX_PACKET_WRITTEN:
		ibx_notice_report(link, FI_RMA, header->tag, header->data);
		break;
	case IBX_PACKET_ACCESSED:
		ibx_notice_hear(link, header, buffer->payload, size);
		break;
	case IBX_PACKET_ATOMIC:
		return ibx_atomic_hear_request(link, header, buffer->payload, size);
	case IBX_PACKET_RESULT:
		ibx_atomic_hear_result(link, header, buffer->payload, size);
		break;
	case IBX_PACKET_BYE:
	case IBX_PACKET_STAY:
		ibx_link_hear_bye(link, header->type == IBX_PACKET_BYE);
		break;
	case IBX_PACKET_LEAVE:
		link->peer_left = true;
		link->sq.peer_closed = true;
		ibx_link_abandon(link, FI_ECONNRESET);
		break;
	case IBX_PACKET_PING:
		hear_ping(link, header->flags);
		break;
	default:
		ibx_link_disbelieve(link, "a packet of unknown type");
	}
	return true;
}

/* Acknowledges unasked at half the window, unless a packet of ours has done so already. */
static IBX_NOINLINE void consider_ack(struct ibx_link *link, bool now)
{
	int unannounced = ibx_ack_distance(link->announced, link->our_ack);

	link->patience = link->window / 2 - unannounced;
	if (now || link->patience <= 0) {
		link->ack_due = true;
		link->patience = link->window / 2;
		ibx_link_schedule(link);
	}
}

IBX_INLINE void count_packet(struct ibx_link *link, bool ack_now)
{
	link->our_ack += IBX_ACK_STEP;
	if (unlikely(!--link->patience) || ack_now)
		consider_ack(link, ack_now);
}

/* A link that lingers counts every packet, in case its peer is waiting for credit too. */
static void take_while_closing(struct ibx_link *link, const struct ibx_buffer *buffer)
{
	if (buffer->header.type == IBX_PACKET_LEAVE)
		dispatch(link, buffer, buffer->size);
	if (link->lingers && !link->deaf)
		count_packet(link, false);
}

/* Returns false if the packet has to wait for memory. */
static bool take_packet(struct ibx_link *link, const struct ibx_buffer *buffer)
{
	bool ack_now = buffer->header.flags & IBX_PACKET_ACK_NOW;

	if (!link->deaf && link->ep->closing)
		take_while_closing(link, buffer);
	if (link->deaf || link->ep->closing)
		return true;
	if (!dispatch(link, buffer, buffer->size))
		return false;
	if (link->deaf)
		return true;
	link->ack_awaited |= ack_now && buffer->header.type != IBX_PACKET_PING;
	count_packet(link, ack_now);
	/* Only the slow path can tell that a message breaks into a pushed one. */
	link->plain =
		link->arriving || link->arriving_early ? IBX_NOTHING_PLAIN : IBX_PACKET_MESSAGE;
	return true;
}

/* The device has acknowledged the packet, so to drop it would leave a hole that nobody knows of. */
static void park(struct ibx_link *link, struct ibx_buffer *buffer)
{
	buffer->request.next = NULL;
	if (link->first_parked) {
		link->last_parked->request.next = &buffer->request;
	} else {
		ibx_warn(EP_DATA, "out of memory: the packets from %s have to wait",
			 ibx_address_text(&link->peer->address));
		link->first_parked = buffer;
		ibx_link_schedule(link);
	}
	link->last_parked = buffer;
	link->unposted++;
	link->plain = IBX_NOTHING_PLAIN;
}

/* Returns whether the buffer is free again. */
static IBX_NOINLINE bool hear_packet(struct ibx_link *link, struct ibx_buffer *buffer,
				     struct ibv_cq_ex *completion)
{
	struct ibx_header *header = &buffer->header;
	size_t size = ibv_wc_read_byte_len(completion);

	/* The first packet can come before the event that says that our request was accepted. */
	if (link->state == IBX_LINK_ACCEPTED)
		ibx_link_make_ready(link);
	if (link->state != IBX_LINK_READY && !link->deaf)
		ibx_link_disbelieve(link, "a packet before its handshake");
	if (link->deaf)
		return true;
	/* No packet has immediate data, and irdma's opcode cannot be trusted. */
	if (ibv_wc_read_wc_flags(completion) & IBV_WC_WITH_IMM) {
		*header = (struct ibx_header){ IBX_PACKET_WRITTEN, .ack = link->their_ack,
					       .tag = size,
					       .data = be32toh(ibv_wc_read_imm_data(completion)) };
		size = sizeof(*header);
	}
	if (size < sizeof(*header)) {
		ibx_link_disbelieve(link, "a packet without a header");
		return true;
	}
	if (header->ack != link->their_ack)
		ibx_link_hear_ack(link, header->ack);
	buffer->size = size - sizeof(*header);
	if (header->type == IBX_PACKET_ACK || (!link->first_parked && take_packet(link, buffer)))
		return true;
	park(link, buffer);
	return false;
}

IBX_INLINE struct ibx_receive *take_from(struct ibx_hash *hash, uint64_t ignore,
					 struct ibx_peer *peer, uint64_t tag, size_t size)
{
	struct ibx_receive *receive =
		(struct ibx_receive *)ibx_matcher_search(hash, ignore, tag, peer);

	if (unlikely(!receive) || unlikely(receive->flags & IBX_RECEIVE_UNUSUAL) ||
	    unlikely(size > receive->len))
		return NULL;
	ibx_hash_remove(hash, &receive->pattern.node);
	return receive;
}

/* The receive for a message, if it is plain and only one kind of receive is posted. */
IBX_INLINE struct ibx_receive *take_plain(struct ibx_matcher *matcher, uint64_t ignore,
					  struct ibx_peer *peer, uint64_t tag, size_t size)
{
	struct ibx_receive *receive;

	if (matcher->unusual.count | matcher->undirected.count) {
		if (matcher->unusual.count | matcher->directed.count)
			return NULL;
		return take_from(&matcher->undirected, ignore, NULL, tag, size);
	}
	receive = take_from(&matcher->directed, ignore, peer, tag, size);
	if (likely(receive))
		peer->directed--;
	return receive;
}

/* The fast path. Returns false for a packet that needs hear_packet(), which may hear it afresh. */
IBX_INLINE bool hear_plain(struct ibx_rdm *ep, struct ibx_link *link, struct ibx_buffer *buffer,
			   size_t size)
{
	const struct ibx_header *header = &buffer->header;
	uint16_t start = header->type | header->flags << 8;
	struct ibx_receive *receive;

	if (unlikely((start & ~((IBX_PACKET_TAGGED | IBX_PACKET_HAS_DATA) << 8)) != link->plain) ||
	    unlikely(size > IBX_RDM_EAGER_SIZE))
		return false;
	if (header->ack != link->their_ack) {
		ibx_link_hear_ack(link, header->ack);
		if (link->deaf)
			return false;
	}
	if (header->flags & IBX_PACKET_TAGGED)
		receive =
			take_plain(&ep->tagged, ep->tagged.ignore, link->sender, header->tag, size);
	else
		receive = take_plain(&ep->untagged, 0, link->sender, 0, size);
	if (unlikely(!receive))
		return false;
	if (!ibx_copy_words(receive->buf, buffer->payload, size) && size)
		memcpy(receive->buf, buffer->payload, size);
	if (likely(receive->flags & FI_COMPLETION))
		ibx_cq_write(
			ep->base.rx.cq,
			(struct fi_cq_tagged_entry){ .op_context = receive->context,
						     .flags = (receive->flags & IBX_KIND_FLAGS) |
							      (header->flags & IBX_PACKET_HAS_DATA ?
								       FI_REMOTE_CQ_DATA :
								       0),
						     .len = size,
						     .data = header->data,
						     .tag = header->tag },
			FI_ADDR_NOTAVAIL);
	ibx_receive_recycle(ep, receive);
	ibx_tally(&ep->base.statistics.received.eager, size);
	if (unlikely(ep->base.counted & FI_RECV))
		ibx_endpoint_count(&ep->base, FI_RECV, false);
	count_packet(link, false);
	return true;
}

/* At once: the acknowledgement that lets the peer send again must not overtake it. */
static IBX_NOINLINE void repost_own(struct ibx_link *link, struct ibx_buffer *buffer)
{
	struct ibv_recv_wr *refused;

	buffer->request.next = NULL;
	if (!link ||
	    (!link->sq.stopped &&
	     !ibx_result("ibv_post_recv", ibv_post_recv(link->sq.qp, &buffer->request, &refused))))
		return;
	link->unposted++;
	ibx_link_break(link, FI_ECONNRESET);
}

IBX_INLINE void repost(struct ibx_rdm *ep, struct ibx_link *link, struct ibx_buffer *buffer)
{
	/*
	 * A write with immediate data takes a buffer and leaves it alone, so it must look like no
	 * message. Nor may it keep a stamp.
	 */
	memset(&buffer->header, 0, offsetof(struct ibx_header, tag));
	if (unlikely(!ep->srq)) {
		repost_own(link, buffer);
		return;
	}
	buffer->request.next = ep->spent;
	ep->spent = &buffer->request;
}

static IBX_NOINLINE struct ibx_link *find_link(struct ibx_rdm *ep, uint32_t number)
{
	return ep->link_cache[number % IBX_LINK_CACHE] =
		       (struct ibx_link *)ibx_hash_find(&ep->links, number);
}

/* The device names the queue pair, so no packet can claim to come from another. */
IBX_INLINE struct ibx_link *sender_of(struct ibx_rdm *ep, struct ibv_cq_ex *completion)
{
	uint32_t number = ibv_wc_read_qp_num(completion);
	struct ibx_link *link = ep->link_cache[number % IBX_LINK_CACHE];

	return likely(link) && likely((uint32_t)link->by_qp.key == number) ? link :
									     find_link(ep, number);
}

IBX_INLINE struct ibx_buffer *buffer_of(struct ibv_cq_ex *completion)
{
	return (struct ibx_buffer *)(uintptr_t)(completion->wr_id - IBX_WR_RECEIVE);
}

static void break_for(struct ibx_link *link, enum ibv_wc_status status)
{
	if (status != IBV_WC_WR_FLUSH_ERR)
		ibx_warn(EP_DATA, "the connection to %s ends: %s",
			 ibx_address_text(&link->peer->address), ibv_wc_status_str(status));
	ibx_link_break(link, status == IBV_WC_RETRY_EXC_ERR ? FI_ETIMEDOUT : FI_ECONNRESET);
}

static IBX_COLD void failed(struct ibx_rdm *ep, struct ibv_cq_ex *completion)
{
	struct ibx_send_slot *slot = (void *)(uintptr_t)completion->wr_id;
	enum ibv_wc_status status = completion->status;
	struct ibx_link *link;

	if (completion->wr_id & IBX_WR_RECEIVE) {
		/* ocrdma names no queue pair for what it flushes in software. */
		link = ep->srq ? sender_of(ep, completion) : buffer_of(completion)->link;
		if (link)
			break_for(link, status);
		repost(ep, link, buffer_of(completion));
		return;
	}
	link = ibx_link_of(slot->queue);
	break_for(link, status);
	ibx_sq_fail(slot, status, ibx_link_work_done, ibx_link_work_failed);
	link->refused |= status == IBV_WC_REM_ACCESS_ERR;
}

IBX_INLINE void received(struct ibx_rdm *ep, struct ibv_cq_ex *completion)
{
	struct ibx_buffer *buffer = buffer_of(completion);
	struct ibx_link *link = sender_of(ep, completion);
	/* Wraps around for a packet without a header. */
	size_t size = ibv_wc_read_byte_len(completion) - sizeof(struct ibx_header);

	if (unlikely(!link) || hear_plain(ep, link, buffer, size) ||
	    hear_packet(link, buffer, completion))
		repost(ep, link, buffer);
}

IBX_INLINE void sent(struct ibx_rdm *ep, struct ibx_send_slot *slot)
{
	const struct ibx_work *work = ibx_sq_retire(slot, ibx_link_work_done);

	if (likely(work->kind == IBX_WORK_OPERATION && !ep->closing))
		ibx_endpoint_transmitted(&ep->base, work->context, work->flags);
	else
		ibx_link_work_done(slot->queue, work);
	ibx_link_unstall(ibx_link_of(slot->queue));
}

IBX_INLINE void handle(void *ep, struct ibv_cq_ex *completion)
{
	if (unlikely(completion->status))
		failed(ep, completion);
	else if (completion->wr_id & IBX_WR_RECEIVE)
		received(ep, completion);
	else
		sent(ep, (void *)(uintptr_t)completion->wr_id);
}

void ibx_rdm_replenish(struct ibx_rdm *ep)
{
	struct ibv_recv_wr *refused = NULL;

	if (!ep->spent)
		return;
	/* What the device refuses is tried again after the next batch, or the next sweep. */
	ibx_result("ibv_post_srq_recv", ibv_post_srq_recv(ep->srq, ep->spent, &refused));
	ep->spent = refused;
}

void ibx_link_unpark(struct ibx_link *link)
{
	struct ibx_buffer *buffer;

	while ((buffer = link->first_parked) && take_packet(link, buffer)) {
		link->first_parked = (struct ibx_buffer *)buffer->request.next;
		link->unposted--;
		repost(link->ep, link, buffer);
	}
	if (link->first_parked)
		link->plain = IBX_NOTHING_PLAIN;
	ibx_rdm_replenish(link->ep);
}

/* rxe (seen in Linux 6.12) never completes a receive that was half filled when its sender went. */
static void recover_abandoned(struct ibx_link *link)
{
	struct ibx_slab *inbox = link->ep->inbox;

	for (struct ibx_buffer *at = inbox->buffers; at != inbox->buffers + inbox->count; at++)
		if (ibx_buffer_has_stamp(at, link->by_stamp.key))
			repost(link->ep, link, at);
}

void ibx_link_return_buffers(struct ibx_link *link)
{
	struct ibx_rdm *ep = link->ep;

	ibx_link_unpark(link);
	if (link->first_parked) {
		ibx_cq_store_error(
			ibx_rdm_arrivals(ep),
			&(struct ibx_completion){ .entry.flags = FI_RECV, .error = FI_ENOMEM });
		link->deaf = true;
		ibx_link_unpark(link);
	}
	if (!ep->srq)
		return;
	if (link->state == IBX_LINK_READY)
		recover_abandoned(link);
	ibx_rdm_replenish(ep);
}

bool ibx_rdm_consume(struct ibx_rdm *ep)
{
	bool more = ibx_poller_consume(&ep->poller, ep, handle);

	ibx_rdm_replenish(ep);
	if (unlikely(!ibx_list_is_empty(&ep->starved)))
		ibx_rdm_feed_starved(ep);
	return more;
}
