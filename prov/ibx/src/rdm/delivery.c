// SPDX-License-Identifier: BSD-2-Clause
/* Puts a message into the receive that it has matched, and reports it. */
#include <stdlib.h>

#include "core/mr.h"
#include "rdm/hold.h"
#include "rdm/receive.h"
#include "rdm/rendezvous.h"

void ibx_rdm_report_from(struct ibx_rdm *ep, struct ibx_peer *peer,
			 const struct fi_cq_tagged_entry *entry)
{
	struct ibx_cq *cq = ibx_rdm_arrivals(ep);
	fi_addr_t source = ep->base.caps & FI_SOURCE ? ibx_peer_index(peer) : FI_ADDR_NOTAVAIL;

	if (source == FI_ADDR_NOTAVAIL && ep->base.caps & FI_SOURCE_ERR)
		ibx_cq_store_error(cq, &(struct ibx_completion){ *entry, .error = FI_EADDRNOTAVAIL,
								 .address = peer->address });
	else
		ibx_cq_write(cq, *entry, source);
}

struct fi_cq_tagged_entry ibx_arrival_entry(const struct ibx_arrival *arrival, void *context)
{
	const struct ibx_header *header = &arrival->header;
	bool has_data = header->flags & IBX_PACKET_HAS_DATA;

	return (struct fi_cq_tagged_entry){
		.op_context = context,
		.flags = FI_RECV | (header->flags & IBX_PACKET_TAGGED ? FI_TAGGED : FI_MSG) |
			 (has_data ? FI_REMOTE_CQ_DATA : 0),
		.len = arrival->size,
		.data = has_data ? header->data : 0,
		.tag = header->tag,
	};
}

/* A shared context's buffers outlive the endpoint that was filling them. */
static bool reports_receives(const struct ibx_rdm *ep)
{
	return !ibx_rdm_receiver(ep)->closing;
}

static void free_receive(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	if (receive->flags & IBX_RECEIVE_VECTOR)
		free(receive->desc);
	ibx_receive_release(ibx_rdm_receiver(ep), receive);
}

/* The buffer is handed back in an entry of its own, after those of all the messages in it. */
static void release_multiple(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	struct fi_cq_tagged_entry end = { .op_context = receive->context, .flags = FI_MULTI_RECV };

	if (--receive->references)
		return;
	if (receive->error && reports_receives(ep)) {
		end.flags |= FI_MSG | FI_RECV;
		ibx_cq_store_error(ep->base.rx.cq,
				   &(struct ibx_completion){ end, .error = receive->error });
	} else if (reports_receives(ep)) {
		ibx_cq_write(ep->base.rx.cq, end, FI_ADDR_NOTAVAIL);
	}
	free_receive(ep, receive);
}

void ibx_receive_end(struct ibx_rdm *ep, struct ibx_receive *receive, int error)
{
	if (receive->flags & FI_MULTI_RECV) {
		receive->error = error;
		release_multiple(ep, receive);
		return;
	}
	if (error && reports_receives(ep))
		ibx_endpoint_fail(&ep->base,
				  &(struct ibx_completion){
					  .entry = { .op_context = receive->context,
						     .flags = receive->flags & IBX_KIND_FLAGS,
						     .tag = receive->pattern.tag },
					  .error = error });
	free_receive(ep, receive);
}

bool ibx_receive_is_too_full(const struct ibx_receive *receive, size_t size)
{
	return receive->flags & FI_MULTI_RECV && receive->used && size > receive->len;
}

bool ibx_receive_outlasts(const struct ibx_rdm *ep, const struct ibx_receive *receive, size_t size)
{
	return receive->flags & FI_MULTI_RECV && size < receive->len &&
	       receive->len - size >= ibx_rdm_receiver(ep)->min_multi_recv;
}

/* Gives the message its part of the receive, which may be gone on return. */
static void begin(struct ibx_receive *receive, const struct ibx_arrival *arrival,
		  struct ibx_delivery *delivery, struct ibx_segments *local, bool *registered)
{
	struct ibx_rdm *ep = arrival->link->ep;
	bool outlasts = ibx_receive_outlasts(ep, receive, arrival->size);
	size_t size = ibx_min(arrival->size, receive->len);

	*delivery = (struct ibx_delivery){ ibx_arrival_entry(arrival, receive->context),
					   arrival->size - size,
					   .flags = receive->flags | ep->base.rx.forced };
	delivery->entry.len = size;
	delivery->entry.buf = receive->flags & FI_MULTI_RECV ? receive->buf : NULL;
	if (receive->flags & IBX_RECEIVE_VECTOR) {
		const struct ibx_vector *vector = receive->desc;

		*local = vector->segments;
		*registered = vector->registered && !ibx_regions_are_behind() &&
			      vector->stale_regions == ibx_stale_regions;
		ibx_segments_truncate(local, size);
	} else {
		*registered =
			receive->desc && !ibx_region_may_be_stale(ibx_mr_region(receive->desc));
		ibx_segments_clear(local);
		ibx_segments_add(local, (uintptr_t)receive->buf, size,
				 *registered ? ibx_mr_lkey(receive->desc) : 0);
	}
	if (receive->flags & FI_MULTI_RECV) {
		delivery->whole = receive;
		receive->references++;
		receive->used = true;
		receive->buf += size;
		receive->len -= size;
	}
	if (!outlasts)
		ibx_receive_end(ep, receive, 0);
}

void ibx_delivery_end(struct ibx_rdm *ep, const struct ibx_delivery *delivery,
		      struct ibx_peer *peer, int error, int status)
{
	if (delivery->flags & FI_RECV && reports_receives(ep)) {
		if (error || delivery->overflow) {
			ibx_endpoint_fail(
				&ep->base,
				&(struct ibx_completion){
					delivery->entry, .overflow = error ? 0 : delivery->overflow,
					.error = error ? error : FI_ETRUNC, .status = status });
		} else {
			if (delivery->flags & FI_COMPLETION)
				ibx_rdm_report_from(ep, peer, &delivery->entry);
			if (ep->base.counted & FI_RECV)
				ibx_endpoint_count(&ep->base, FI_RECV, false);
		}
	}
	if (delivery->whole)
		release_multiple(ep, delivery->whole);
}

static bool finish_pushed(struct ibx_op *op)
{
	ibx_delivery_end(op->ep, &op->delivery, op->link->sender, op->error, op->status);
	return true;
}

/* For a message that is all here, and for one that can never be. */
static void deliver_now(struct ibx_receive *receive, const struct ibx_arrival *arrival, int error)
{
	struct ibx_delivery delivery;
	struct ibx_segments local;
	bool registered;

	begin(receive, arrival, &delivery, &local, &registered);
	if (!error)
		ibx_segments_write(&local, arrival->bytes, arrival->stored);
	ibx_delivery_end(arrival->link->ep, &delivery, arrival->link->sender, error, 0);
}

bool ibx_deliver_prepare(struct ibx_rdm *ep)
{
	struct ibx_op *op = ep->unused_ops ? NULL : ibx_op_create(ep, NULL, NULL, 0);

	if (op)
		ibx_op_discard(op);
	return ep->unused_ops;
}

void ibx_deliver(struct ibx_receive *receive, const struct ibx_arrival *arrival)
{
	bool offered = arrival->header.type == IBX_PACKET_OFFER;
	struct ibx_link *link = arrival->link;
	struct ibx_op *op;

	if (!offered && arrival->stored == arrival->size) {
		deliver_now(receive, arrival, 0);
		return;
	}
	if (link->state == IBX_LINK_ENDED) {
		deliver_now(receive, arrival, link->error);
		return;
	}
	op = ibx_op_create(link->ep, NULL, NULL, 0);
	begin(receive, arrival, &op->delivery, &op->local, &op->registered);
	if (offered) {
		ibx_offer_accept(link, op, arrival->header.id, arrival->bytes, arrival->stored);
		return;
	}
	ibx_segments_write(&op->local, arrival->bytes, arrival->stored);
	op->expected = arrival->size - arrival->stored;
	op->finish = finish_pushed;
	op->link = link;
	link->arriving = op;
}

static bool match_or_keep(const struct ibx_arrival *arrival)
{
	struct ibx_rdm *ep = arrival->link->ep;
	struct ibx_matcher *matcher =
		ibx_rdm_matcher(ibx_rdm_receiver(ep), arrival->header.flags & IBX_PACKET_TAGGED);
	struct ibx_receive *receive;

	while ((receive = (struct ibx_receive *)ibx_matcher_find_receive(
			matcher, arrival->header.tag, arrival->link->sender)) &&
	       ibx_receive_is_too_full(receive, arrival->size)) {
		ibx_receive_withdraw(ep, receive);
		ibx_receive_end(ep, receive, 0);
	}
	if (!receive)
		return ibx_message_keep(arrival);
	if (!ibx_deliver_prepare(ep))
		return false;
	if (!ibx_receive_outlasts(ep, receive, arrival->size))
		ibx_receive_withdraw(ep, receive);
	else if (!arrival->size)
		ibx_hold_weigh_entry(arrival->link);
	ibx_deliver(receive, arrival);
	return true;
}

bool ibx_receive_hear_message(const struct ibx_arrival *arrival)
{
	struct fi_ibx_messages *received = &arrival->link->ep->base.statistics.received;

	if (!match_or_keep(arrival))
		return false;
	ibx_tally(ibx_traffic_of(received, arrival->header.type), arrival->size);
	return true;
}

void ibx_receive_hear_pushed(struct ibx_link *link, const void *payload, size_t size)
{
	struct ibx_message *message = link->arriving_early;
	struct ibx_op *op = link->arriving;

	if (op && size <= op->expected) {
		ibx_segments_write(&op->local, payload, size);
		op->expected -= size;
		if (!op->expected) {
			link->arriving = NULL;
			ibx_op_release(op, 0, 0);
		}
	} else if (message && size <= message->size - message->stored) {
		memcpy(message->bytes + message->stored, payload, size);
		message->stored += size;
		message->time = ibx_rdm_arrival_time(link->ep);
		if (message->stored == message->size) {
			link->arriving_early = NULL;
			link->incomplete--;
		}
	} else {
		ibx_link_disbelieve(link, "more of a message than it announced");
	}
}
