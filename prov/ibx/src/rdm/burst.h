// SPDX-License-Identifier: BSD-2-Clause
/*
 * A burst: a message that is too long to go inline, sent whole within its call. It needs no
 * operation, and has one completion however many packets it takes.
 */
#pragma once

#include "rdm/transmit.h"

/*
 * On a NIC, copying this much at 10 GB/s takes about as long as an offer's extra round trip of 2 us
 * and its two hits in the registration cache.
 */
enum { IBX_PUSH_SIZE = 32768 };

/* The arguments of a send call that has one buffer and no flags. */
struct ibx_plain_send {
	uint32_t kind;
	bool inject, has_data;
	const void *buf;
	size_t len;
	const void *desc;
	fi_addr_t to;
	uint64_t tag, data;
	void *context;
};

IBX_INLINE struct ibx_header ibx_plain_header(struct ibx_link *link, struct ibx_plain_send send)
{
	return (struct ibx_header){
		.type = IBX_PACKET_MESSAGE,
		.flags = (send.kind == FI_TAGGED ? IBX_PACKET_TAGGED : 0) |
			 (send.has_data ? IBX_PACKET_HAS_DATA : 0),
		.ack = ibx_link_announce(link),
		.tag = send.tag,
		.data = send.data,
	};
}

/* ibx_burst_send() for such a call, if it is one packet that is too long to go inline. */
bool ibx_burst_send_plain(struct ibx_rdm *ep, const struct ibx_plain_send *send);

/* Returns false, having sent nothing, if the call needs its general form, as any bad call does. */
bool ibx_burst_send(struct ibx_rdm *ep, const struct fi_msg_tagged *msg, uint64_t flags,
		    uint32_t kind);

/* Frees the buffers of work of the kind IBX_WORK_BURST, and gives the application's work. */
struct ibx_work ibx_burst_end(struct ibx_rdm *ep, const struct ibx_work *work);

/* Frees the buffers of unsignaled packets, once the link's send queue is empty. */
void ibx_burst_settle(struct ibx_link *link);
