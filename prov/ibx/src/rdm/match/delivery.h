/* SPDX-License-Identifier: BSD-2-Clause */
/* A *delivery* is a message on its way into the receive that it has matched. */
#pragma once

#include "link/wire.h"
#include "rdm/match/posted.h"

/* The messages that come to one endpoint from one context of a peer. */
struct ibx_inflow {
	struct ibx_endpoint *ep;
	/* The peer in the endpoint's own table, and in that of its receiver. */
	struct ibx_peer *peer;
	struct ibx_sender *sender;
	/* Of its unexpected messages: how many have been taken, and how many are incomplete. */
	uint64_t taken;
	size_t incomplete;
	/* The incomplete ones: the one that is being pushed, if any, and the offers. */
	struct ibx_message *pushed;
	struct ibx_list offers;
};

/* What a message's first packet says of it. */
struct ibx_arrival {
	struct ibx_inflow *inflow;
	struct ibx_header header;
	size_t size;
	/* As many of its bytes as have come, or its offer. */
	const void *bytes;
	size_t stored;
	/* Why the rest will never come, or 0. */
	int error;
};

struct ibx_delivery {
	struct fi_cq_tagged_entry entry;
	size_t overflow;
	/* The receive's FI_COMPLETION, and its FI_RECV unless the message is discarded. */
	uint32_t flags;
	/* The FI_MULTI_RECV buffer that it is part of. */
	struct ibx_receive *whole;
};

/* Whether a multi-receive buffer should make way for the next, rather than cut a message short. */
static inline bool ibx_receive_is_too_full(const struct ibx_receive *receive, size_t size)
{
	return receive->flags & FI_MULTI_RECV && receive->used && size > receive->len;
}

/* Whether it is a multi-receive buffer that stays posted after a message of this size. */
static inline bool ibx_receive_outlasts(const struct ibx_receiver *receiver,
					const struct ibx_receive *receive, size_t size)
{
	return receive->flags & FI_MULTI_RECV && size < receive->len &&
	       receive->len - size >= receiver->min_multi_recv;
}

/*
 * Gives the message its part of the receive, as segments. Returns whether they have keys. Unless
 * the receive outlasts the message, it must not be posted, and is gone on return.
 */
bool ibx_delivery_begin(struct ibx_delivery *delivery, struct ibx_receive *receive,
			const struct ibx_arrival *arrival, struct ibx_segments *segments);
void ibx_delivery_end(struct ibx_inflow *inflow, const struct ibx_delivery *delivery, int error,
		      int status);

/* Writes the entry of something that the peer did, with its source. */
void ibx_inflow_report(struct ibx_inflow *inflow, const struct fi_cq_tagged_entry *entry);

static inline struct fi_cq_tagged_entry ibx_arrival_entry(const struct ibx_arrival *arrival,
							  void *context)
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
