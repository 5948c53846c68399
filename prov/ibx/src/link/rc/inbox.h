/* SPDX-License-Identifier: BSD-2-Clause */
/* Receive buffers: the packets in them that miss the fast path, and posting them again. */
#pragma once

#include "link/rc/rc.h"

/* Handles a receive's completion. Returns whether the buffer is free again. */
bool ibx_rc_hear(struct ibx_rc_link *link, struct ibx_buffer *buffer, struct ibv_cq_ex *completion);

/* Takes in the packets that were waiting for memory, as far as there now is some. */
void ibx_rc_unpark(struct ibx_rc_link *link);

/* The link's queue pair is gone, and its completions have been handled. */
void ibx_rc_return_buffers(struct ibx_rc_link *link);

/* Posts the shared queue's spent buffers again. */
void ibx_rc_replenish(struct ibx_rc *rc);

/* For ibx_rc_repost(). */
void ibx_rc_repost_own(struct ibx_rc_link *link, struct ibx_buffer *buffer);

/* The link may be NULL. */
IBX_INLINE void ibx_rc_repost(struct ibx_rc *rc, struct ibx_rc_link *link,
			      struct ibx_buffer *buffer)
{
	/*
	 * A write with immediate data takes a buffer and leaves it alone, so it must look like no
	 * message. Nor may it keep a stamp.
	 */
	memset(&buffer->header, 0, offsetof(struct ibx_header, tag));
	if (unlikely(!rc->srq)) {
		ibx_rc_repost_own(link, buffer);
		return;
	}
	buffer->request.next = rc->spent;
	rc->spent = &buffer->request;
}
