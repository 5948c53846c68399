/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The sender's half of a *rendezvous*, in which a message waits for its match. The sender *offers*
 * its buffers, and the receiver gets their bytes and says that it is done. fetch.h has its half.
 */
#pragma once

#include "rdm/op.h"

/* Makes an offer of a message that has not started. On failure it is as it was. */
int ibx_offer_prepare(struct ibx_op *op);

/*
 * For an endpoint that closes: sends the bytes of the messages that were injected and are still on
 * offer. No offer is served after that, so the link has to end. Harmless if it is repeated.
 */
void ibx_offers_fill(struct ibx_session *session);

void ibx_offer_hear_pull(struct ibx_link *link, const struct ibx_header *header);
void ibx_offer_hear_done(struct ibx_link *link, const struct ibx_header *header);

/* The session's link has ended. */
void ibx_offers_fail(struct ibx_session *session, int error);
