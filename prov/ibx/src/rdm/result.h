/* SPDX-License-Identifier: BSD-2-Clause */
/* Packets that *ask* the peer's CPU to do something in its memory. Each gets a RESULT, in order. */
#pragma once

#include "rdm/op.h"

/* Sends one, whose result has this many bytes for the local segments. Returns 0 or -FI_EAGAIN. */
int ibx_ask(struct ibx_link *link, struct ibx_op *op, const struct ibx_packet *packet,
	    size_t result_size);
void ibx_result_hear(struct ibx_link *link, const struct ibx_header *header, const char *payload,
		     size_t size);

/* For the target. Whether the peer may ask once more. */
static inline bool ibx_result_has_room(const struct ibx_link *link)
{
	return link->session->results_owed < IBX_ASK_LIMIT;
}

/* The first gives an operation with that many bytes, or NULL. The second sends op->size of them. */
struct ibx_op *ibx_result_create(struct ibx_link *link, size_t size);
void ibx_result_send(struct ibx_link *link, struct ibx_op *op, bool done);
