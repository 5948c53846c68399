/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Registered memory for a few bytes that the device cannot take inline. It is made when it is first
 * needed. An entry goes with a place in the send queue, and so is free again when that is.
 */
#pragma once

#include "cache/pin.h"
#include "verbs/rma_map.h"

struct ibx_msg_endpoint;

struct ibx_outbox {
	char *entries;
	struct ibx_pin *pin;
};

/* The next operation's own bytes, and its note. See msg/length.h. */
enum ibx_outbox_use { IBX_OUTBOX_DATA, IBX_OUTBOX_NOTE };

/* Copies the segments, which must fit an inject or a note, and replaces them with the copy. */
int ibx_outbox_put(struct ibx_msg_endpoint *ep, enum ibx_outbox_use use,
		   struct ibx_segments *segments);
void ibx_outbox_close(struct ibx_outbox *outbox);
