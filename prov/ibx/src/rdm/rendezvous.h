// SPDX-License-Identifier: BSD-2-Clause
/*
 * Messages that wait for their match. The sender offers its buffers, the receiver reads them and
 * says that it is done. Where there are no keys, or reading is no good, the receiver pulls packets.
 */
#pragma once

#include "rdm/link.h"

/* Makes an offer of a message that has not started. On failure it is as it was. */
int ibx_offer_prepare(struct ibx_op *op);

/*
 * For an endpoint that closes: sends the bytes of the messages that were injected and are still on
 * offer. No offer is served after that, so the link has to end. Harmless if it is repeated.
 */
void ibx_offers_fill(struct ibx_link *link);

/* Returns false if the payload is no offer. Its message's size is its first field. */
bool ibx_offer_is_valid(const void *payload, size_t size);

/* Fetches an offer into the local segments of a receive's operation, and takes its reference. */
void ibx_offer_accept(struct ibx_link *link, struct ibx_op *op, uint32_t id, const void *payload,
		      size_t size);

void ibx_rendezvous_hear_pull(struct ibx_link *link, const struct ibx_header *header);
void ibx_rendezvous_hear_pulled(struct ibx_link *link, const void *payload, size_t size);
void ibx_rendezvous_hear_done(struct ibx_link *link, const struct ibx_header *header);

/* Returns false, having done nothing, if memory is short. */
bool ibx_rendezvous_hear_fill(struct ibx_link *link, uint32_t id, const void *payload, size_t size);
