// SPDX-License-Identifier: BSD-2-Clause
/* Messages that came before their receives. Each takes its own size and a header. */
#include <stdlib.h>

#include "rdm/hold.h"
#include "rdm/receive.h"

/* What malloc adds to a block. For a small message that is an eighth of its cost. */
enum { ALLOCATOR_OVERHEAD = 2 * sizeof(size_t) };

struct kept_offer {
	/* Among its link's, until it is filled. */
	struct ibx_list list;
	/* What a FILL has brought, or the payload of the OFFER, which follows. */
	char *bytes;
	size_t footprint;
};

static bool was_offered(uint8_t type)
{
	return type == IBX_PACKET_OFFER || type == IBX_PACKET_FILL;
}

static struct kept_offer *offer_of(const struct ibx_message *message)
{
	return (struct kept_offer *)message->bytes;
}

static char *bytes_of(const struct ibx_message *message)
{
	return was_offered(message->type) ? offer_of(message)->bytes : (char *)message->bytes;
}

static struct ibx_matcher *matcher_of(const struct ibx_message *message)
{
	return ibx_rdm_matcher(ibx_rdm_receiver(message->link->ep),
			       message->flags & IBX_PACKET_TAGGED);
}

static void keep_offer(struct ibx_message *message, size_t footprint)
{
	struct kept_offer *offer = offer_of(message);

	*offer = (struct kept_offer){ .bytes = (char *)(offer + 1), .footprint = footprint };
	ibx_list_append(&message->link->kept_offers, &offer->list);
}

bool ibx_message_keep(const struct ibx_arrival *arrival)
{
	const struct ibx_header *header = &arrival->header;
	bool offered = header->type == IBX_PACKET_OFFER;
	size_t size = sizeof(struct ibx_message) +
		      (offered ? sizeof(struct kept_offer) + arrival->stored : arrival->size);
	struct ibx_message *message = malloc(size);
	struct ibx_link *link = arrival->link;
	struct ibx_rdm *ep = link->ep;

	if (!message)
		return false;
	message->envelope.tag = header->tag;
	message->envelope.peer = link->sender;
	message->link = link;
	message->data = header->data;
	message->size = arrival->size;
	message->time = ibx_rdm_arrival_time(ep);
	message->stored = arrival->stored;
	message->id = header->id;
	message->type = header->type;
	message->flags = header->flags;
	message->claimed = false;
	if (offered)
		keep_offer(message, size);
	memcpy(offered ? offer_of(message)->bytes : message->bytes, arrival->bytes,
	       arrival->stored);
	ibx_matcher_add_message(
		ibx_rdm_matcher(ibx_rdm_receiver(ep), header->flags & IBX_PACKET_TAGGED),
		&message->envelope);
	ep->base.statistics.unexpected_messages++;
	link->users++;
	link->incomplete += ibx_message_is_incomplete(message);
	if (header->type == IBX_PACKET_PUSH && ibx_message_is_incomplete(message))
		link->arriving_early = message;
	ep->base.statistics.unexpected_bytes += size + ALLOCATOR_OVERHEAD;
	ibx_hold_weigh_message(link, size + ALLOCATOR_OVERHEAD);
	return true;
}

struct ibx_arrival ibx_message_arrival(const struct ibx_message *message)
{
	return (struct ibx_arrival){
		.link = message->link,
		.header = { message->type, message->flags, 0, message->id, message->envelope.tag,
			    message->data },
		.size = message->size,
		.bytes = bytes_of(message),
		.stored = message->stored,
	};
}

bool ibx_message_fill(struct ibx_message *message, const void *bytes)
{
	struct kept_offer *offer = offer_of(message);
	char *copy = malloc(message->size + 1);

	if (!copy)
		return false;
	offer->bytes = memcpy(copy, bytes, message->size);
	offer->footprint += message->size;
	ibx_list_leave(&offer->list);
	message->type = IBX_PACKET_FILL;
	message->stored = message->size;
	message->link->incomplete--;
	message->link->ep->base.statistics.unexpected_bytes += message->size;
	return true;
}

/* Returns the memory that its message took. */
static size_t free_offer(struct ibx_message *message)
{
	struct kept_offer *offer = offer_of(message);

	ibx_list_remove(&offer->list);
	if (message->type == IBX_PACKET_FILL)
		free(offer->bytes);
	return offer->footprint;
}

void ibx_message_free(struct ibx_message *message)
{
	struct ibx_link *link = message->link;
	struct ibx_rdm *ep = link->ep;

	if (link->arriving_early == message)
		link->arriving_early = NULL;
	link->incomplete -= ibx_message_is_incomplete(message);
	ep->base.statistics.unexpected_bytes -=
		ALLOCATOR_OVERHEAD + (unlikely(was_offered(message->type)) ?
					      free_offer(message) :
					      sizeof(*message) + message->size);
	if (unlikely(!ibx_list_is_empty(&ep->held)))
		ibx_hold_note_taken(link);
	free(message);
	ibx_link_put(link);
}

/* Around its delivery, so that its entry has the time at which it came. */
static void set_time(const struct ibx_message *message, uint64_t time)
{
	if (unlikely(message->time))
		ibx_completion_time = time;
}

void ibx_message_deliver(struct ibx_message *message, struct ibx_receive *receive)
{
	struct ibx_arrival arrival = ibx_message_arrival(message);

	set_time(message, message->time);
	ibx_deliver(receive, &arrival);
	set_time(message, 0);
	ibx_message_free(message);
}

void ibx_message_copy_out(struct ibx_message *message, const struct ibx_receive *receive)
{
	struct ibx_arrival arrival = ibx_message_arrival(message);
	struct ibx_delivery delivery = { ibx_arrival_entry(&arrival, receive->context),
					 .flags = receive->flags |
						  message->link->ep->base.rx.forced };

	memcpy(receive->buf, arrival.bytes, message->size);
	set_time(message, message->time);
	ibx_delivery_end(message->link->ep, &delivery, message->envelope.peer, 0, 0);
	set_time(message, 0);
	ibx_message_free(message);
}

static void free_unclaimed(struct ibx_rdm *ep, struct ibx_matcher *matcher)
{
	IBX_LIST_FOREACH(at, &matcher->in_order) {
		struct ibx_message *message =
			ibx_container(at, struct ibx_message, envelope.in_order);

		if (message->link->ep == ep) {
			ibx_matcher_remove_message(matcher, &message->envelope);
			ibx_message_free(message);
		}
	}
}

static void free_claimed(struct ibx_hash_node *node, void *ep)
{
	struct ibx_message *message = (struct ibx_message *)node;

	if (message->link->ep != ep)
		return;
	/* Its sender would wait for ever, or go on with a message that is no more. */
	if (ibx_message_is_incomplete(message))
		ibx_link_abandon(message->link, FI_ECONNRESET);
	ibx_hash_remove(&ibx_rdm_receiver(ep)->claims, node);
	ibx_message_free(message);
}

void ibx_claims_free(struct ibx_rdm *ep)
{
	ibx_hash_visit(&ibx_rdm_receiver(ep)->claims, free_claimed, ep);
}

void ibx_messages_free(struct ibx_rdm *ep)
{
	free_unclaimed(ep, &ibx_rdm_receiver(ep)->tagged);
	free_unclaimed(ep, &ibx_rdm_receiver(ep)->untagged);
	ibx_claims_free(ep);
}

/* Its sender will not finish it, so no receive may be spent on it. A claim finds that out itself.
 */
static void drop_incomplete(struct ibx_message *message)
{
	if (message->claimed)
		return;
	ibx_matcher_remove_message(matcher_of(message), &message->envelope);
	ibx_message_free(message);
}

static struct ibx_message *message_at(struct ibx_list *kept_offer)
{
	return ibx_container(kept_offer, struct ibx_message, bytes);
}

struct ibx_message *ibx_message_skip_to_offer(struct ibx_link *link, uint32_t id)
{
	IBX_LIST_FOREACH(at, &link->kept_offers) {
		struct ibx_message *message = message_at(at);

		if ((int32_t)(message->id - id) >= 0)
			return message->id == id ? message : NULL;
		drop_incomplete(message);
	}
	return NULL;
}

void ibx_receive_forget_link(struct ibx_link *link)
{
	if (link->arriving)
		ibx_op_release(link->arriving, link->error, 0);
	link->arriving = NULL;
	if (link->arriving_early)
		drop_incomplete(link->arriving_early);
	IBX_LIST_FOREACH(at, &link->kept_offers)
		drop_incomplete(message_at(at));
}
