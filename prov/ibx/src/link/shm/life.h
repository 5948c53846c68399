/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a link holds, from its socket to its end.
 *
 * A link that ends closes its ring, takes the last packets from its peer's, and hangs up. The peer
 * may not have read ours yet, so our ring and buffers are kept until it has hung up too.
 */
#pragma once

#include "link/shm/shm.h"

/* Takes over the socket, which may be -1. Returns NULL, having closed it, if that fails. */
struct ibx_shm_link *ibx_shm_link_create(struct ibx_shm *shm, enum ibx_link_state state,
					 int socket);

/* Gives it a ring, and fills in its greeting's part of that. */
int ibx_shm_link_equip(struct ibx_shm_link *link);

/* Has the bell lead to it. Its peer's ring must be mapped. */
void ibx_shm_link_start_reading(struct ibx_shm_link *link);

void ibx_shm_link_note_hang_up(struct ibx_shm_link *link);

/*
 * For a link that has ended, or that the owner never took. It may still be in a batch of events, so
 * it stays until ibx_shm_links_free().
 */
void ibx_shm_link_release(struct ibx_shm_link *link);
void ibx_shm_links_free(struct ibx_shm *shm);
