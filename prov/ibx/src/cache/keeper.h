/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process's one watcher, its lock, and a thread that acts on what it sees even if the
 * application never calls again. The lock is taken after any other, and nothing is registered or
 * deregistered under it: that takes too long.
 */
#pragma once

#include "cache/watch.h"
#include "rwlock.h"

/* A user of the watcher. Each is added as the plug-in loads. */
struct ibx_keeper_client {
	/* Called by the thread, without the lock. Returns the ms until it is next due, or -1. */
	int (*keep_house)(void);
	/* For the child of a fork, to which nothing that was watched or locked belongs. */
	void (*start_afresh)(void);
	struct ibx_keeper_client *next;
};

void ibx_keeper_add_client(struct ibx_keeper_client *client);

void ibx_keeper_lock(void);
void ibx_keeper_unlock(void);

/* The same lock, for a thread that changes nothing. It ends with ibx_read_unlock(). */
atomic_uint *ibx_keeper_read_lock(void);

/*
 * These need the lock. The first starts it if need be, and gives NULL if the system forbids that.
 */
struct ibx_watcher *ibx_keeper_start(void);
struct ibx_watcher *ibx_keeper_watcher(void);

/* Counts those that need it to go on while they watch nothing. Needs the lock too. */
void ibx_keeper_hold(int count);

/* Ends the thread and the monitor, if nothing needs them. */
void ibx_keeper_stop_if_idle(void);

/* Differs in the child of each fork. */
unsigned int ibx_keeper_forks(void);
