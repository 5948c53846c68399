// SPDX-License-Identifier: BSD-2-Clause
#include "link/shm/life.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "link/send.h"
#include "link/shm/receive.h"
#include "link/shm/send.h"
#include "link/state.h"
#include "log.h"

void ibx_shm_link_note_hang_up(struct ibx_shm_link *link)
{
	if (!link->has_hung_up)
		epoll_ctl(ibx_shm_of(link)->events, EPOLL_CTL_DEL, link->socket.fd, NULL);
	link->has_hung_up = true;
}

void ibx_shm_link_release(struct ibx_shm_link *link)
{
	struct ibx_shm *shm = ibx_shm_of(link);

	ibx_shm_link_note_hang_up(link);
	if (link->socket.fd >= 0) {
		ibx_private_fd_stop(&link->socket);
		close(link->socket.fd);
		link->socket.fd = -1;
	}
	ibx_arena_view_close(&link->peer);
	ibx_buffers_return_all(link);
	if (link->ring)
		ibx_blocks_give(&shm->rings, link->greeting.ring_offset);
	ibx_list_move(&shm->gone, &link->connected);
}

void ibx_shm_links_free(struct ibx_shm *shm)
{
	while (!ibx_list_is_empty(&shm->gone))
		free(ibx_container(ibx_list_pop(&shm->gone), struct ibx_shm_link, connected));
}

/* From here on the peer's sends fail, so the ring holds all that it has taken for delivered. */
static void take_last_packets(struct ibx_shm_link *link)
{
	struct ibx_link *base = &link->base;

	ibx_watch_stop(link);
	if (base->state != IBX_LINK_LEFT)
		link->ring->state = IBX_RING_CLOSED;
	ibx_shm_serve(link);
	if (link->is_parked)
		ibx_link_give_up_packets(base);
	if (link->peer.arena && link->peer.ring->state == IBX_RING_LEFT &&
	    ibx_link_takes_packets(base))
		ibx_link_hear_farewell(base, IBX_PACKET_LEAVE);
}

static IBX_COLD void end(struct ibx_shm_link *link)
{
	if (link->ring)
		take_last_packets(link);
	ibx_buffers_leave(link);
	ibx_list_leave(&link->by_bit);
	ibx_list_leave(&link->mute);
	ibx_arena_view_close(&link->peer);
	if (link->socket.fd >= 0)
		shutdown(link->socket.fd, SHUT_WR);
	link->has_ended = true;
	ibx_link_end(&link->base);
	ibx_task_cancel(&link->task);
	if (link->has_hung_up || !link->has_greeted)
		ibx_shm_link_release(link);
}

static void run_task(struct ibx_task *task)
{
	struct ibx_shm_link *link = ibx_container(task, struct ibx_shm_link, task);

	if (unlikely(link->base.error)) {
		end(link);
	} else if (ibx_link_works(&link->base)) {
		ibx_link_run(&link->base);
		if (unlikely(link->base.due) && !link->base.credits.left)
			ibx_shm_await_credit(link);
	}
}

struct ibx_shm_link *ibx_shm_link_create(struct ibx_shm *shm, enum ibx_link_state state, int socket)
{
	struct ibx_shm_link *link = calloc(1, sizeof(*link));
	struct epoll_event event = { EPOLLIN | EPOLLRDHUP, { .ptr = link } };

	if (!link || (socket >= 0 && epoll_ctl(shm->events, EPOLL_CTL_ADD, socket, &event))) {
		if (socket >= 0)
			close(socket);
		free(link);
		return NULL;
	}
	ibx_link_init(&link->base, &shm->transport, state);
	link->task.run = run_task;
	link->began = ibx_now();
	link->socket.fd = socket;
	link->has_hung_up = socket < 0;
	if (socket >= 0)
		ibx_private_fd_start(&link->socket, socket);
	ibx_list_init(&link->by_bit);
	ibx_list_init(&link->holder);
	ibx_list_init(&link->starved);
	ibx_list_init(&link->mute);
	ibx_list_append(&shm->connected, &link->connected);
	ibx_ticker_attend(shm->ticker);
	return link;
}

/* Until its first link, an endpoint's polls do not look at shared memory. */
static int open_arena(struct ibx_shm *shm)
{
	int ret = ibx_arena_open(&shm->arena);

	if (ret)
		return ret;
	shm->bell = (struct ibx_bell *)shm->arena.bytes;
	shm->bell->naps = shm->naps;
	shm->ticker->engine.progress = shm->progress;
	return 0;
}

int ibx_shm_link_equip(struct ibx_shm_link *link)
{
	struct ibx_greeting *greeting = &link->greeting;
	struct ibx_shm *shm = ibx_shm_of(link);
	int ret;

	if (!shm->arena.bytes && (ret = open_arena(shm)))
		return ret;
	if (shm->rings.count - shm->rings.unused_count == IBX_SHM_LINK_LIMIT)
		return ibx_fail(FI_ENOSPC, EP_CTRL, "an endpoint shares memory with up to %d peers",
				IBX_SHM_LINK_LIMIT);
	if (!ibx_blocks_stock(&shm->rings, &shm->arena))
		return -FI_ENOMEM;
	greeting->ring_offset = ibx_blocks_take(&shm->rings);
	link->ring = memset(shm->arena.bytes + greeting->ring_offset, 0, sizeof(*link->ring));
	link->ring->state = IBX_RING_OPEN;
	greeting->bell_bit = shm->next_bit++ % IBX_BELL_BITS;
	return 0;
}

void ibx_shm_link_start_reading(struct ibx_shm_link *link)
{
	ibx_list_append(&ibx_shm_of(link)->by_bit[link->greeting.bell_bit], &link->by_bit);
	link->base.longest_pull = link->pid ? IBX_PUSH_SIZE : SIZE_MAX;
	ibx_link_agree(&link->base, IBX_RING_SLOTS);
}
