/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages as they arrive: matching each, and getting the rest of its bytes into its receive. */
#pragma once

#include "rdm/match/unexpected.h"
#include "rdm/op.h"

/* For a MESSAGE, a PUSH or an OFFER. Returns false, having taken nothing, if memory is short. */
bool ibx_arrival_hear_start(struct ibx_link *link, const struct ibx_header *header,
			    const char *payload, size_t size);
void ibx_arrival_hear_pushed(struct ibx_link *link, const void *payload, size_t size);

/*
 * Starts an unexpected message on its way into a receive, after ibx_op_stock() for its endpoint.
 * The message must be out of its matcher, and is gone on return.
 */
void ibx_message_deliver(struct ibx_message *message, struct ibx_receive *receive);
