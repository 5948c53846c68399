// SPDX-License-Identifier: BSD-2-Clause
/*
 * The keys with which a peer reads an offered message. Each shows only that message's bytes, and is
 * dead before the send is reported: it is a memory window of type 2, which only this link honours,
 * or else a registration of its own. They are kept in op->remote.
 */
#pragma once

#include "rdm/link.h"

/* For a send whose buffers all have regions: notes them, if windows can be bound to each. */
void ibx_keys_use_regions(struct ibx_op *op, const struct iovec *iov, void **desc, size_t count);

/* A step, after which the operation has a key for each local segment, or none. */
ibx_step ibx_keys_make;

/* Kills the windows' keys, for an offer that the peer has finished with. */
void ibx_keys_withdraw(struct ibx_link *link, struct ibx_op *op);

/* For an operation that has ended, before its memory is unpinned. */
void ibx_keys_release(struct ibx_op *op);

/* Frees the windows that wait for their next use. */
void ibx_keys_close(struct ibx_rdm *ep);
