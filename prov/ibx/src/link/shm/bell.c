// SPDX-License-Identifier: BSD-2-Clause
#include "link/shm/bell.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

enum {
	/* An application that sleeps between fewer packets than this gains nothing by a watch. */
	PACKETS_FOR_A_WATCH = 16,
	REVIEW_MS = 4,
};

static void free_watch(struct ibx_watch *watch)
{
	static const _Atomic uint32_t never_filled;

	*watch = (struct ibx_watch){ &never_filled, .turn = 1 };
}

void ibx_bell_init(struct ibx_shm *shm)
{
	shm->bell = &shm->silent_bell;
	for (int i = 0; i < IBX_WATCHES; i++)
		free_watch(&shm->watches[i]);
	for (int i = 0; i < IBX_BELL_BITS; i++)
		ibx_list_init(&shm->by_bit[i]);
}

static bool is_asleep(uint32_t naps)
{
	return naps % 2;
}

/* Each link sends its own byte: another that has rung may have been stopped before it could. */
void ibx_bell_ring(struct ibx_shm_link *link)
{
	struct ibx_bell *bell = (struct ibx_bell *)link->peer.arena;
	uint32_t naps;

	bell->rung |= link->peer.bell_bit;
	naps = bell->naps;
	if (unlikely(is_asleep(naps)) && naps != link->woken_from &&
	    send(link->socket.fd, "", 1, MSG_NOSIGNAL) > 0)
		link->woken_from = naps;
}

/* Makes the transport's descriptor readable until the bell is next armed. */
static void relay(struct ibx_shm *shm)
{
	if (!shm->has_relayed)
		shm->has_relayed = !eventfd_write(shm->relay, 1);
}

void ibx_bell_remind(struct ibx_shm_link *link)
{
	struct ibx_shm *shm = ibx_shm_of(link);

	shm->bell->rung |= UINT64_C(1) << link->greeting.bell_bit;
	if (is_asleep(shm->naps))
		relay(shm);
}

void ibx_bell_arm(struct ibx_shm *shm)
{
	eventfd_t unused;

	for (int i = 0; i < IBX_WATCHES; i++)
		if (shm->watches[i].link)
			ibx_watch_stop(shm->watches[i].link);
	shm->rung_packets = 0;
	shm->bell->naps = shm->naps |= 1;
	ibx_shm_fence();
	if (shm->has_relayed)
		eventfd_read(shm->relay, &unused);
	shm->has_relayed = false;
}

/* The byte may have been meant for another thread, which now has to wake and arm the bell again. */
void ibx_bell_note_woken(struct ibx_shm *shm)
{
	if (!is_asleep(shm->naps))
		return;
	shm->bell->naps = ++shm->naps;
	if (shm->ticker->has_had_sleeper)
		relay(shm);
}

void ibx_watch_consider(struct ibx_shm_link *link, uint32_t packets)
{
	struct ibx_shm *shm = ibx_shm_of(link);
	struct ibx_watch *watch = shm->watches;

	shm->rung_packets = ibx_min(shm->rung_packets + packets, PACKETS_FOR_A_WATCH);
	while (watch < shm->watches + IBX_WATCHES && watch->link)
		watch++;
	if (watch == shm->watches + IBX_WATCHES || shm->rung_packets < PACKETS_FOR_A_WATCH ||
	    is_asleep(shm->naps) || link->watch || link->is_parked || !ibx_shm_still_reads(link))
		return;
	link->watch = watch;
	watch->link = link;
	watch->reviewed = 0;
	ibx_watch_follow(watch, link);
	atomic_store_explicit(&link->ring->state, IBX_RING_WATCHED, memory_order_relaxed);
}

void ibx_watch_stop(struct ibx_shm_link *link)
{
	if (!link->watch)
		return;
	free_watch(link->watch);
	link->watch = NULL;
	link->ring->state = IBX_RING_OPEN;
	if (ibx_shm_has_packet(link))
		ibx_bell_remind(link);
}

void ibx_watches_review(struct ibx_shm *shm, int64_t now)
{
	if (now < shm->next_review)
		return;
	shm->next_review = now + REVIEW_MS;
	for (struct ibx_watch *watch = shm->watches; watch < shm->watches + IBX_WATCHES; watch++) {
		if (watch->link && watch->reviewed == watch->turn)
			ibx_watch_stop(watch->link);
		watch->reviewed = watch->turn;
	}
}
