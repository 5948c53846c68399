/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The keys with which a peer reads an offered message. Each shows only that message's bytes, and is
 * dead before the send is reported. It is a memory window (MW) of type 2, which only this link
 * honours, or else a registration of its own.
 */
#pragma once

#include "link/rc/rc.h"

/* For ibx_link_ops. */
int ibx_rc_lend(struct ibx_link *link, struct ibx_io *io);
int ibx_rc_revoke(struct ibx_link *link, struct ibx_io *io);
void ibx_rc_unpin(struct ibx_io *io);

/* Frees the memory windows that wait for their next use. */
void ibx_keys_close(struct ibx_rc *rc);
