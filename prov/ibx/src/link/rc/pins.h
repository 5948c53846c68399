/* SPDX-License-Identifier: BSD-2-Clause */
/* How the device reaches an io's local memory, where no usable region covers it. */
#pragma once

#include "link/rc/rc.h"

/* Up to this size a buffer is copied, unless it is used often. Above it, it is registered. */
enum { IBX_COPY_SIZE = 65536 };

/*
 * These have all local segments registered until the io ends: by the cache, by the cache or
 * on-demand paging, and by registrations of their own. Each returns false if that cannot be, or if
 * it is cheaper to copy. The io must have its transport.
 */
bool ibx_pins_cached(struct ibx_io *io);
bool ibx_pins_cheap(struct ibx_io *io, unsigned int access);
bool ibx_pins_once(struct ibx_io *io, unsigned int access);
void ibx_pins_release(struct ibx_io *io);

/*
 * Otherwise memory is registered in *pieces*, each while those before it are being transferred.
 * The first is small so that the device can start soon.
 */
enum { IBX_FIRST_PIECE = 256 << 10 };

/*
 * Makes sure that the next local bytes lie in a piece. Returns 0, -FI_EAGAIN if the link has to
 * wait for earlier pieces, or -FI_ENOMEM if not even `smallest` bytes can be registered.
 */
int ibx_piece_advance(struct ibx_rc_link *link, struct ibx_io *io, unsigned int access,
		      size_t smallest);

/* Accounts for a request. If that is its piece's last, returns the pin for ibx_piece_end(). */
struct ibx_pin *ibx_piece_use(struct ibx_rc_link *link, struct ibx_io *io, size_t size);
void ibx_piece_end(struct ibx_rc_link *link, struct ibx_pin *pin);
