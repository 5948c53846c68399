/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Taking packets from a peer's ring. The peer can change any byte of it at any time, so each field
 * is read once, and only the copy is checked and used.
 */
#pragma once

#include "link/receive.h"
#include "link/shm/bell.h"
#include "link/shm/buffers.h"
#include "link/short.h"

enum {
	/* The most packets of one batch. Each KiB counts as one more, so buffers go back in time.
	 */
	IBX_SHM_BATCH = IBX_RING_SLOTS,
	IBX_SHM_BATCH_UNIT = 1024,
};

/* The owner's short cut of ibx_link_on_packet() for a MESSAGE. Returns false if it took nothing. */
typedef bool ibx_shm_short_cut(struct ibx_shm *shm, struct ibx_link *link,
			       const struct ibx_header *header, const char *payload, size_t size);

/* Passes up all that a link's ring holds now. It may run in a handler of another transport. */
void ibx_shm_catch_up(struct ibx_link *link);

/* The same, and then takes in whatever else the peer may have rung for. */
void ibx_shm_serve(struct ibx_shm_link *link);

/* Only for this file. The first returns false if the packet has to wait for memory. */
bool ibx_shm_hear(struct ibx_shm_link *link, const struct ibx_header *header, const char *payload,
		  size_t size);
void ibx_shm_return_buffers(struct ibx_shm_link *link);

/* All but packets for which the bell may have rung: credit, buffers, an end, or our own turn. */
void ibx_shm_hear_bell(struct ibx_shm_link *link);

/* NULL if it does not lie in the arena. */
IBX_INLINE const char *ibx_shm_buffer_at(const struct ibx_shm_link *link, uint32_t offset,
					 size_t size)
{
	if (unlikely(size > IBX_BUFFER_PAYLOAD || offset < IBX_ARENA_START ||
		     offset > IBX_ARENA_SIZE - size))
		return NULL;
	return link->peer.arena + offset;
}

/* Returns false if it took nothing. A buffer takes its share off *room. */
IBX_INLINE bool ibx_shm_take_packet(struct ibx_shm *shm, struct ibx_shm_link *link,
				    const volatile struct ibx_slot *slot,
				    ibx_shm_short_cut *short_cut, int *room)
{
	uint16_t start = *(const volatile uint16_t *)&slot->header;
	struct ibx_header header = { start & UINT8_MAX, start >> 8, .tag = slot->header.tag,
				     .data = slot->header.data };
	const char *payload = (const char *)slot->payload;
	bool may_be_fast = short_cut;
	size_t size = slot->size;

	ibx_shm_show_order();
	if (size > IBX_SLOT_PAYLOAD) {
		payload = ibx_shm_buffer_at(link, slot->buffer, size);
		may_be_fast &= payload && size <= IBX_RDM_EAGER_SIZE;
		link->has_read_buffers = true;
		*room -= size / IBX_SHM_BATCH_UNIT;
	}
	if (likely(may_be_fast) && ibx_is_fast_packet(&link->base, &header) &&
	    short_cut(shm, &link->base, &header, payload, size)) {
		ibx_link_count(&link->base, false);
		return true;
	}
	/* A copy, so that on the other path the header can stay in registers. */
	return ibx_shm_hear(link,
			    &(struct ibx_header){ header.type, header.flags, 0, slot->header.id,
						  header.tag, header.data },
			    payload, size);
}

/* For a link that has a packet. Returns whether more may be waiting. */
IBX_INLINE bool ibx_shm_take_batch(struct ibx_shm *shm, struct ibx_shm_link *link,
				   ibx_shm_short_cut *short_cut)
{
	struct ibx_credits *credits = &link->base.credits;
	const struct ibx_slot *slot = ibx_shm_next_slot(link);
	int room = IBX_SHM_BATCH;

	while (ibx_shm_take_packet(shm, link, slot, short_cut, &room)) {
		uint32_t received = ++link->received;

		slot = ibx_slot_at(link->peer.ring, received);
		if (--room <= 0 || slot->turn != received + 1)
			break;
	}
	ibx_shm_show_order();
	/* The peer reads this when it needs to. */
	atomic_store_explicit(&link->ring->ack, credits->our_ack, memory_order_release);
	credits->announced |= credits->our_ack & IBX_ACK_HOLD;
	if (link->has_read_buffers)
		ibx_shm_return_buffers(link);
	if (link->watch)
		ibx_watch_follow(link->watch, link);
	return room <= 0;
}

IBX_INLINE bool ibx_shm_has_news(const struct ibx_shm *shm)
{
	bool has_news = atomic_load_explicit(&shm->bell->rung, memory_order_relaxed);

	for (int i = 0; i < IBX_WATCHES; i++)
		has_news = has_news || ibx_watch_has_packet(&shm->watches[i]);
	return has_news;
}

/* The owner's instance of ibx_shm_take_batch(). */
typedef bool ibx_shm_batch_taker(struct ibx_shm *shm, struct ibx_shm_link *link);

/* Follows ibx_shm_has_news(). Returns whether more may be waiting. */
IBX_INLINE bool ibx_shm_consume(struct ibx_shm *shm, ibx_shm_batch_taker *take_batch)
{
	bool more = false;

	for (struct ibx_watch *watch = shm->watches; watch < shm->watches + IBX_WATCHES; watch++)
		if (ibx_watch_has_packet(watch))
			more |= take_batch(shm, watch->link);
	if (likely(!shm->bell->rung))
		return more;
	for (uint64_t rung = atomic_exchange(&shm->bell->rung, 0); rung; rung &= rung - 1)
		IBX_LIST_FOREACH(at, &shm->by_bit[__builtin_ctzll(rung)]) {
			struct ibx_shm_link *link = ibx_container(at, struct ibx_shm_link, by_bit);
			uint32_t before = link->received;

			if (ibx_shm_has_packet(link) && take_batch(shm, link)) {
				ibx_bell_remind(link);
				more = true;
			}
			if (link->received != before)
				ibx_watch_consider(link, link->received - before);
			ibx_shm_hear_bell(link);
		}
	return more;
}
