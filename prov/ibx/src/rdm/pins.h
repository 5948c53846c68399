// SPDX-License-Identifier: BSD-2-Clause
/* How the device reaches an operation's local memory, where no usable region covers it. */
#pragma once

#include "rdm/link.h"

/* Up to this size a buffer is copied, unless it is used often. Above it, it is registered. */
enum { IBX_COPY_SIZE = 65536 };

/*
 * These have all local segments registered until the operation ends: by the cache, by the cache or
 * on-demand paging, and by registrations of their own. Each returns false if that cannot be, or if
 * it is cheaper to copy.
 */
bool ibx_op_pin_cached(struct ibx_op *op);
bool ibx_op_pin_cheaply(struct ibx_op *op, unsigned int access);
bool ibx_op_pin_once(struct ibx_op *op, unsigned int access);
void ibx_op_unpin(struct ibx_op *op);

/*
 * Otherwise memory is registered in *pieces*, each while those before it are being transferred.
 * The first is small so that the device can start soon.
 */
void ibx_pieces_begin(struct ibx_op *op);

/*
 * Makes sure that the next local bytes lie in a piece. Returns 0, -FI_EAGAIN if the link has to
 * wait for earlier pieces, or -FI_ENOMEM if not even `smallest` bytes can be registered.
 */
int ibx_pieces_advance(struct ibx_link *link, struct ibx_op *op, unsigned int access,
		       size_t smallest);

/* Accounts for a request. If that is its piece's last, returns the pin for ibx_piece_end(). */
struct ibx_pin *ibx_piece_use(struct ibx_op *op, size_t size);

/* Returns the piece's operation. */
struct ibx_op *ibx_piece_end(struct ibx_pin *pin);
