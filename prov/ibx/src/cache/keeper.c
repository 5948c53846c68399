// SPDX-License-Identifier: BSD-2-Clause
#include "cache/keeper.h"

#include <stdlib.h>

#include "clock.h"
#include "thread.h"

/* One may still be ending when the next has started. */
struct shift {
	struct ibx_watcher watcher;
	pthread_t thread;
};

static struct keeper {
	struct ibx_rwlock lock;
	struct shift *shift;
	bool unavailable;
	size_t holders;
	unsigned int forks;
	/* The parent's, which is not a child's to free, and may be half changed. */
	struct shift *inherited;
} keeper = { .lock.mutex = PTHREAD_MUTEX_INITIALIZER };

static struct ibx_keeper_client *clients;

/* A fork does not wait for our locks, whose holders may be waiting for the allocator's. */
static void start_afresh_in_child(void)
{
	if (keeper.shift)
		ibx_monitor_abandon(keeper.shift->watcher.monitor);
	keeper = (struct keeper){ .lock.mutex = PTHREAD_MUTEX_INITIALIZER,
				  .forks = keeper.forks + 1,
				  .inherited = keeper.shift ? keeper.shift : keeper.inherited };
	for (const struct ibx_keeper_client *client = clients; client; client = client->next)
		client->start_afresh();
}

void ibx_keeper_add_client(struct ibx_keeper_client *client)
{
	if (!clients)
		pthread_atfork(NULL, NULL, start_afresh_in_child);
	client->next = clients;
	clients = client;
	client->start_afresh();
}

void ibx_keeper_lock(void)
{
	ibx_write_lock(&keeper.lock);
}

void ibx_keeper_unlock(void)
{
	ibx_write_unlock(&keeper.lock);
}

atomic_uint *ibx_keeper_read_lock(void)
{
	return ibx_read_lock(&keeper.lock);
}

/* As unsigned numbers, timeouts have -1 for the longest. */
static unsigned int tidy_if_due(struct ibx_watcher *watcher)
{
	int64_t now = ibx_now();

	if (watcher->tidy_at && now >= watcher->tidy_at)
		ibx_watcher_tidy(watcher);
	return watcher->tidy_at ? watcher->tidy_at - now : -1;
}

static void *keep_house(void *arg)
{
	struct shift *shift = arg;

	ibx_keeper_lock();
	while (keeper.shift == shift) {
		unsigned int timeout = tidy_if_due(&shift->watcher);

		ibx_keeper_unlock();
		for (const struct ibx_keeper_client *at = clients; at; at = at->next)
			timeout = ibx_min(timeout, (unsigned int)at->keep_house());
		ibx_monitor_wait(shift->watcher.monitor, (int)timeout);
		ibx_keeper_lock();
	}
	ibx_keeper_unlock();
	return NULL;
}

static struct shift *start_shift(void)
{
	struct shift *shift = calloc(1, sizeof(*shift));

	if (!shift)
		return NULL;
	shift->watcher.monitor = ibx_monitor_start();
	if (shift->watcher.monitor &&
	    !ibx_thread_start(&shift->thread, "ibx-cache", keep_house, shift))
		return shift;
	if (shift->watcher.monitor)
		ibx_monitor_stop(shift->watcher.monitor);
	free(shift);
	return NULL;
}

struct ibx_watcher *ibx_keeper_watcher(void)
{
	return keeper.shift ? &keeper.shift->watcher : NULL;
}

struct ibx_watcher *ibx_keeper_start(void)
{
	if (!keeper.shift && !keeper.unavailable) {
		keeper.shift = start_shift();
		keeper.unavailable = !keeper.shift;
	}
	return ibx_keeper_watcher();
}

void ibx_keeper_hold(int count)
{
	keeper.holders += count;
}

void ibx_keeper_stop_if_idle(void)
{
	struct shift *idle = NULL;

	ibx_keeper_lock();
	keeper.unavailable = false;
	if (keeper.shift)
		ibx_watcher_tidy(&keeper.shift->watcher);
	if (keeper.shift && !keeper.holders && !keeper.shift->watcher.buffers.root) {
		idle = keeper.shift;
		keeper.shift = NULL;
	}
	ibx_keeper_unlock();
	if (!idle)
		return;
	ibx_monitor_wake(idle->watcher.monitor);
	pthread_join(idle->thread, NULL);
	ibx_watcher_close(&idle->watcher);
	free(idle);
}

unsigned int ibx_keeper_forks(void)
{
	return keeper.forks;
}
