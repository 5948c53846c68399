// SPDX-License-Identifier: BSD-2-Clause
/* Receives, and the messages that meet them: as they arrive, or later, from the unexpected ones. */
#pragma once

#include "rdm/link.h"
#include "verbs/timestamp.h"

/* In a receive's flags, beside libfabric's: it needs more than a copy and a plain entry. */
#define IBX_RECEIVE_VECTOR (1U << 0)
#define IBX_RECEIVE_LISTED (1U << 6)
#define IBX_RECEIVE_SOURCE (1U << 7)
#define IBX_RECEIVE_UNUSUAL \
	(IBX_RECEIVE_VECTOR | IBX_RECEIVE_LISTED | IBX_RECEIVE_SOURCE | FI_MULTI_RECV)

struct ibx_receive {
	union {
		struct ibx_pattern pattern;
		struct ibx_receive *next_unused;
	};
	void *context;
	char *buf;
	size_t len;
	/* A descriptor, or for a vector its ibx_vector. */
	void *desc;
	/* FI_MSG or FI_TAGGED, FI_RECV, FI_COMPLETION and the above. */
	uint32_t flags;

	/*
	 * For FI_MULTI_RECV, where buf and len are what is left: one for being posted, and one for
	 * each message under way.
	 */
	unsigned int references;
	bool used;
	int error;

	/* For posted.c. The first is in the endpoint's table, or else in its list of loose ones. */
	struct ibx_hash_node by_context;
	struct ibx_list by_sender;
};

struct ibx_vector {
	struct ibx_segments segments;
	/* Its keys are good for as long as ibx_stale_regions has this value. */
	bool registered;
	unsigned int stale_regions;
};

/* A message that no receive has matched. */
struct ibx_message {
	struct ibx_envelope envelope;
	struct ibx_link *link;
	uint64_t data;
	size_t size;
	/* Of its last packet, in a domain that has timestamps. */
	uint64_t time;
	/* How many bytes it has: of the message's own, or of its offer. */
	uint32_t stored;
	uint32_t id;
	/* The type is that of its first packet, or IBX_PACKET_FILL for an offer that has had one.
	 */
	uint8_t type, flags;
	/* It is out of matching, and among the endpoint's claims. */
	bool claimed;
	/* For an offer they begin with what unexpected.c keeps of it. */
	_Alignas(void *) char bytes[];
};

static inline bool ibx_message_is_incomplete(const struct ibx_message *message)
{
	return message->type == IBX_PACKET_OFFER || message->stored < message->size;
}

static inline uint64_t ibx_rdm_arrival_time(const struct ibx_rdm *ep)
{
	return unlikely(ep->base.domain->poller_options.timed) ? ibx_completion_time : 0;
}

/* What a message's first packet says of it. */
struct ibx_arrival {
	struct ibx_link *link;
	struct ibx_header header;
	size_t size;
	const void *bytes;
	size_t stored;
};

static inline struct ibx_matcher *ibx_rdm_matcher(struct ibx_rdm *ep, bool tagged)
{
	return tagged ? &ep->tagged : &ep->untagged;
}

/* For the fast path, which takes only a loose receive out of its matcher. */
IBX_INLINE void ibx_receive_recycle(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	receive->next_unused = ep->unused_receives;
	ep->unused_receives = receive;
}

/* posted.c. These three take what holds the receives. The first returns NULL if memory is short. */
struct ibx_receive *ibx_receive_create(struct ibx_rdm *ep);
void ibx_receive_post(struct ibx_rdm *ep, struct ibx_receive *receive);
void ibx_receive_release(struct ibx_rdm *ep, struct ibx_receive *receive);

/* The rest act on the receives of the endpoint's receiver, and report to its own queue. */

/* Takes a posted receive out of matching. */
void ibx_receive_withdraw(struct ibx_rdm *ep, struct ibx_receive *receive);
bool ibx_receive_cancel(struct ibx_rdm *ep, void *context);

/* Fails the receives that name the peer, or with no peer all. */
void ibx_receive_fail_posted(struct ibx_rdm *ep, struct ibx_peer *peer, int error);

/* Frees every receive that the endpoint itself holds, and reports nothing. */
void ibx_receives_free(struct ibx_rdm *ep);

/* delivery.c */

/* Ends a receive that is not posted and will take no more messages, with an error or without. */
void ibx_receive_end(struct ibx_rdm *ep, struct ibx_receive *receive, int error);

/* Whether a multi-receive buffer should make way for the next, rather than cut a message short. */
bool ibx_receive_is_too_full(const struct ibx_receive *receive, size_t size);

/* Whether it is a multi-receive buffer that stays posted after a message of this size. */
bool ibx_receive_outlasts(const struct ibx_rdm *ep, const struct ibx_receive *receive, size_t size);

/* Returns false if memory is short. Otherwise the next ibx_deliver() has all that it needs. */
bool ibx_deliver_prepare(struct ibx_rdm *ep);

/* Starts a message on its way into a receive. Unless that outlasts it, it must not be posted. */
void ibx_deliver(struct ibx_receive *receive, const struct ibx_arrival *arrival);
void ibx_delivery_end(struct ibx_rdm *ep, const struct ibx_delivery *delivery,
		      struct ibx_peer *peer, int error, int status);

/* Writes the entry of something that a peer did, with its source. */
void ibx_rdm_report_from(struct ibx_rdm *ep, struct ibx_peer *peer,
			 const struct fi_cq_tagged_entry *entry);
struct fi_cq_tagged_entry ibx_arrival_entry(const struct ibx_arrival *arrival, void *context);

/* Returns false, having taken nothing of it, if memory is short. So does ibx_message_keep(). */
bool ibx_receive_hear_message(const struct ibx_arrival *arrival);
void ibx_receive_hear_pushed(struct ibx_link *link, const void *payload, size_t size);

/* unexpected.c */
bool ibx_message_keep(const struct ibx_arrival *arrival);
struct ibx_arrival ibx_message_arrival(const struct ibx_message *message);

/* The link's unexpected offer with this id, or NULL. Drops the earlier ones that are not claimed.
 */
struct ibx_message *ibx_message_skip_to_offer(struct ibx_link *link, uint32_t id);

/* Makes an offer a whole message. Returns false, having done nothing, if memory is short. */
bool ibx_message_fill(struct ibx_message *message, const void *bytes);

/* The message must be out of its matcher. It is gone on return. */
void ibx_message_deliver(struct ibx_message *message, struct ibx_receive *receive);
void ibx_message_free(struct ibx_message *message);

/* The same, for a whole message and one buffer that holds it. The receive is left as it is. */
void ibx_message_copy_out(struct ibx_message *message, const struct ibx_receive *receive);

/* These free the messages that came to the endpoint: those that are claimed, and all. */
void ibx_claims_free(struct ibx_rdm *ep);
void ibx_messages_free(struct ibx_rdm *ep);

/* Fails the message that was arriving, and drops those that can no longer be completed. */
void ibx_receive_forget_link(struct ibx_link *link);
