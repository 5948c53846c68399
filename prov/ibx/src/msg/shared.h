// SPDX-License-Identifier: BSD-2-Clause
/*
 * A shared receive context for MSG endpoints: the application's buffers in the device's shared
 * receive queue. They finish in any order, so a wr_id names its own slot.
 */
#pragma once

#include "msg/endpoint.h"

/* In the wr_id of such a receive, beside the address of its slot. */
enum { IBX_SHARED_MARKS = IBX_WR_RECEIVE | IBX_WR_SHARED };

struct ibx_shared_slot {
	struct ibx_recv_slot receive;
	struct ibx_msg_shared *owner;
	struct ibx_shared_slot *next_unused;
};

struct ibx_msg_shared {
	struct ibx_endpoint base;
	struct ibv_srq *srq;
	struct ibx_shared_slot *slots, *unused;
	size_t posted;
	struct ibx_list loans;
	/* The sharers that have a queue pair, by its number. */
	struct ibx_hash by_qp;
	bool drains_unheard;
};

/* NULL for an endpoint with a receive queue of its own. */
static inline struct ibx_msg_shared *ibx_msg_shared_of(const struct ibx_msg_endpoint *ep)
{
	return ibx_shares_receives(&ep->base) ? (struct ibx_msg_shared *)ep->base.receiver : NULL;
}

static inline void ibx_shared_slot_free(struct ibx_shared_slot *slot)
{
	slot->next_unused = slot->owner->unused;
	slot->owner->unused = slot;
}
