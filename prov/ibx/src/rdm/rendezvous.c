// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/rendezvous.h"

#include <stdlib.h>

#include "rdm/keys.h"
#include "rdm/pins.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"

#define OFFER_SIZE(count) \
	(offsetof(struct ibx_wire_offer, segments) + (count) * sizeof(struct ibx_wire_segment))

/* The sender */

static bool is_taken_for_sent(const struct ibx_op *op)
{
	return op->flags & FI_INJECT && ibx_rdm_is_promise(op->ep, op->flags);
}

static int step_offer(struct ibx_link *link, struct ibx_op *op)
{
	struct ibx_wire_offer offer = { .size = op->local.size };
	struct ibx_rdm *ep = link->ep;
	struct ibx_segments payload;
	int ret;

	/* Nothing is pinned for an offer that has to wait for credit. */
	if ((link->credits && (ret = ibx_keys_make(link, op))) ||
	    (ret = ibx_link_reserve(link, 1, 1, 1)))
		return ret;
	for (uint32_t i = 0; i < op->remote.count; i++)
		offer.segments[i] =
			(struct ibx_wire_segment){ op->remote.at[i].address, op->remote.at[i].size,
						   op->remote.at[i].key, 0 };
	do
		op->header.id = ep->next_offer++;
	while (ibx_hash_find(&ep->offers, op->header.id));
	ibx_hash_add(&ep->offers, &op->by_id, op->header.id);
	ibx_op_wait(op, &link->offers);
	link->injected_offers += is_taken_for_sent(op);

	ibx_segments_clear(&payload);
	ibx_segments_add(&payload, (uintptr_t)&offer, OFFER_SIZE(op->remote.count), 0);
	ret = ibx_link_send(link, op, &payload, payload.size, true);
	op->flags &= ~FI_MORE;
	return ret;
}

/* An offer waits for its match, long after an inject's buffer has been handed back. */
static int keep_copy(struct ibx_op *op)
{
	size_t size = op->local.size;

	op->bytes = malloc(size + 1);
	if (!op->bytes)
		return -FI_ENOMEM;
	op->size = size;
	ibx_segments_read(&op->local, op->bytes, size);
	ibx_segments_clear(&op->local);
	ibx_segments_add(&op->local, (uintptr_t)op->bytes, size, 0);
	op->registered = false;
	op->flags |= FI_INJECT;
	return 0;
}

int ibx_offer_prepare(struct ibx_op *op)
{
	if (ibx_op_goes_whole(op) && keep_copy(op))
		return -FI_ENOMEM;
	op->header.type = IBX_PACKET_OFFER;
	op->step = step_offer;
	return 0;
}

/* The bytes stay the offer's, which lasts as long as the link. */
static int step_fill(struct ibx_link *link, struct ibx_op *op)
{
	int ret = ibx_link_send(link, op, &op->local, op->local.size, true);

	link->injected_offers -= !ret;
	return ret;
}

void ibx_offers_fill(struct ibx_link *link)
{
	if (link->fills || !link->injected_offers)
		return;
	link->fills = true;
	IBX_LIST_FOREACH(at, &link->offers) {
		const struct ibx_op *offer = ibx_container(at, struct ibx_op, waiting);
		struct ibx_op *op;

		if (!is_taken_for_sent(offer))
			continue;
		op = ibx_op_create(link->ep, step_fill, NULL, FI_SEND | FI_INJECT);
		if (!op) {
			ibx_link_break(link, FI_ENOMEM);
			return;
		}
		op->header = (struct ibx_header){ IBX_PACKET_FILL, .tag = offer->by_id.key };
		ibx_segments_add(&op->local, (uintptr_t)offer->bytes, offer->size, 0);
		ibx_link_reply(link, op);
	}
}

static struct ibx_op *find_offer(struct ibx_link *link, uint32_t id)
{
	struct ibx_hash_node *node = ibx_hash_find(&link->ep->offers, id);
	struct ibx_op *op = node ? ibx_container(node, struct ibx_op, by_id) : NULL;

	if (link->fills)
		return NULL;
	if (op && op->link == link)
		return op;
	ibx_link_disbelieve(link, "an answer to an offer that we did not make");
	return NULL;
}

void ibx_rendezvous_hear_pull(struct ibx_link *link, const struct ibx_header *header)
{
	struct ibx_op *op = find_offer(link, header->id);

	if (!op)
		return;
	if (op->header.type != IBX_PACKET_OFFER || !header->tag || header->tag > op->local.size) {
		ibx_link_disbelieve(link, "a request for bytes that we did not offer");
		return;
	}
	ibx_segments_truncate(&op->local, header->tag);
	op->header = (struct ibx_header){ .type = IBX_PACKET_PULLED };
	op->step = ibx_step_stream;
	op->references++;
	ibx_link_reply(link, op);
}

void ibx_rendezvous_hear_done(struct ibx_link *link, const struct ibx_header *header)
{
	struct ibx_op *op = find_offer(link, header->id);

	if (!op)
		return;
	if (op->header.type == IBX_PACKET_PULLED && op->local.size) {
		ibx_link_disbelieve(link, "thanks for bytes that we have not sent");
		return;
	}
	ibx_keys_withdraw(link, op);
	link->injected_offers -= is_taken_for_sent(op);
	ibx_hash_remove(&link->ep->offers, &op->by_id);
	ibx_op_end_wait(op, 0);
}

/* The receiver */

/* Returns the message's size, and fills in where its bytes are. */
static uint64_t read_offer(const void *payload, size_t size, struct ibx_segments *segments)
{
	struct ibx_wire_offer offer;

	memcpy(&offer, payload, size);
	ibx_segments_clear(segments);
	for (size_t i = 0; OFFER_SIZE(i) < size; i++)
		ibx_segments_add(segments, offer.segments[i].address, offer.segments[i].size,
				 offer.segments[i].key);
	return offer.size;
}

bool ibx_offer_is_valid(const void *payload, size_t size)
{
	struct ibx_segments segments;
	uint64_t offered;

	if (size < OFFER_SIZE(0) || size > sizeof(struct ibx_wire_offer) ||
	    (size - OFFER_SIZE(0)) % sizeof(struct ibx_wire_segment))
		return false;
	offered = read_offer(payload, size, &segments);
	return offered <= INT64_MAX && (!segments.count || segments.size == offered);
}

/* Once the receive is reported, the same operation tells the sender, so that cannot fail. */
static bool finish_fetch(struct ibx_op *op)
{
	struct ibx_link *link = op->link;

	ibx_delivery_end(op->ep, &op->delivery, link->sender, op->error, op->status);
	if (op->error)
		return true;
	op->header = (struct ibx_header){ .type = IBX_PACKET_DONE, .id = op->header.id };
	op->step = ibx_step_packet;
	op->finish = ibx_op_finish_transmit;
	op->references = 1;
	ibx_link_reply(link, op);
	return false;
}

static int step_pull(struct ibx_link *link, struct ibx_op *op)
{
	int ret = ibx_step_packet(link, op);

	if (!ret)
		ibx_op_wait(op, &link->pulls);
	return ret;
}

static int step_read(struct ibx_link *link, struct ibx_op *op)
{
	int ret = ibx_step_read(link, op);

	if (op->error != FI_ENOMEM)
		return ret;
	/* The sender waits for an answer, and a pull can only start at the first byte. */
	if (op->local.size != op->header.tag) {
		ibx_link_break(link, FI_ENOMEM);
		return 0;
	}
	op->error = 0;
	op->step = step_pull;
	return step_pull(link, op);
}

/* See verbs/replay.h, and ibx_domain_read_access(). */
static bool is_worth_reading(const struct ibx_op *op)
{
	const struct ibx_device *device = op->ep->base.domain->device;

	return op->remote.count && !device->replays_badly &&
	       (!device->iwarp || op->local.size > IBX_COPY_SIZE);
}

void ibx_offer_accept(struct ibx_link *link, struct ibx_op *op, uint32_t id, const void *payload,
		      size_t size)
{
	read_offer(payload, size, &op->remote);
	op->link = link;
	op->finish = finish_fetch;
	op->header = (struct ibx_header){ IBX_PACKET_PULL, .id = id, .tag = op->local.size };
	op->step = is_worth_reading(op) ? step_read : step_pull;
	if (op->local.size)
		ibx_link_reply(link, op);
	else
		ibx_op_release(op, 0, 0);
}

static bool fill_receive(struct ibx_op *op, struct ibx_list *place, uint32_t id,
			 const void *payload, size_t size)
{
	if (op->step != step_pull || op->header.id != id || op->local.size > size)
		return false;
	ibx_segments_write(&op->local, payload, size);
	ibx_list_remove(place);
	ibx_op_release(op, 0, 0);
	return true;
}

/* The offer may be unexpected, be matched and waiting for its bytes, or have got them already. */
bool ibx_rendezvous_hear_fill(struct ibx_link *link, uint32_t id, const void *payload, size_t size)
{
	struct ibx_message *message = ibx_message_skip_to_offer(link, id);

	if (message && message->size != size) {
		ibx_link_disbelieve(link, "other bytes than it offered");
		return true;
	}
	if (message)
		return ibx_message_fill(message, payload);
	IBX_LIST_FOREACH(at, &link->pulls)
		if (fill_receive(ibx_container(at, struct ibx_op, waiting), at, id, payload, size))
			return true;
	IBX_LIST_FOREACH(at, &link->replies)
		if (fill_receive(ibx_container(at, struct ibx_op, queued), at, id, payload, size))
			return true;
	return true;
}

void ibx_rendezvous_hear_pulled(struct ibx_link *link, const void *payload, size_t size)
{
	struct ibx_op *op = ibx_op_first_waiting(&link->pulls);

	if (!op || size > op->local.size) {
		ibx_link_disbelieve(link, "bytes that we did not ask for");
		return;
	}
	ibx_segments_write(&op->local, payload, size);
	if (!op->local.size)
		ibx_op_end_wait(op, 0);
}
