/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's half of a rendezvous. It reads the offered buffers by RDMA. Where there are no
 * keys, or reading is no good, it *pulls*: it asks for the bytes in packets.
 */
#pragma once

#include "rdm/op.h"

/* Returns false if the payload is no offer. Its message's size is its first field. */
bool ibx_offer_is_valid(const void *payload, size_t size);

/* Gets an offer's bytes into the operation of a delivery, and takes its reference. */
void ibx_fetch(struct ibx_op *op, const struct ibx_arrival *offer);

void ibx_fetch_hear_pulled(struct ibx_link *link, const void *payload, size_t size);

/* Returns false, having done nothing, if memory is short. */
bool ibx_fetch_hear_fill(struct ibx_link *link, uint32_t id, const void *payload, size_t size);
