/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a link's news reaches its peer, so that a poll need not look at every ring.
 *
 * - A sender rings the receiver's bell, unless the receiver is *watching* that ring.
 * - A receiver that is about to sleep stops watching, and says so in its bell. Whoever then rings
 *   also sends it a byte.
 *
 * Each side writes its own word before it reads the other's, all sequentially consistent, so at
 * least one of them sees both. contrib/checks/ring.pml is a model of that.
 */
#pragma once

#include "link/shm/shm.h"

void ibx_bell_init(struct ibx_shm *shm);

/* Rings the peer's. */
void ibx_bell_ring(struct ibx_shm_link *link);

/* Rings our own, so that the next poll serves the link. */
void ibx_bell_remind(struct ibx_shm_link *link);

/* For ibx_ticker_ops; and for when a peer's byte has come, or nobody can be asleep. */
void ibx_bell_arm(struct ibx_shm *shm);
void ibx_bell_note_woken(struct ibx_shm *shm);

/* The bell has announced this many of the link's packets. That may earn it a watch. */
void ibx_watch_consider(struct ibx_shm_link *link, uint32_t packets);

/* Harmless if it has none. */
void ibx_watch_stop(struct ibx_shm_link *link);

/* Frees the watches of links that have fallen silent. */
void ibx_watches_review(struct ibx_shm *shm, int64_t now);

/* Follows each change to link->received. */
IBX_INLINE void ibx_watch_follow(struct ibx_watch *watch, const struct ibx_shm_link *link)
{
	watch->next = &ibx_shm_next_slot(link)->turn;
	watch->turn = link->received + 1;
}

IBX_INLINE bool ibx_watch_has_packet(const struct ibx_watch *watch)
{
	return atomic_load_explicit(watch->next, memory_order_acquire) == watch->turn;
}
