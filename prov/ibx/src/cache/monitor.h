/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Learns from userfaultfd where pages are unmapped, moved or discarded.
 *
 * Whoever does that to a watched mapping sleeps in the kernel, perhaps holding the allocator's
 * locks, until the event has been read. So the reader takes no lock and allocates nothing: it
 * copies events into a ring. Nor is it a thread, which a debugger would stop before waiting for
 * that sleeper. It is a process that shares our memory.
 */
#pragma once

#include <stdatomic.h>

#include "cache/maps.h"

struct ibx_monitor;

enum ibx_watch_state {
	/* It lies in one anonymous mapping, which some userfaultfd watches. */
	IBX_WATCHED,
	IBX_UNWATCHED,
	/* Some watched mapping is being changed, and the event has not been read. */
	IBX_CHANGING,
};

enum ibx_change {
	/* The pages are gone. */
	IBX_UNMAPPED,
	/* They are gone, or will be when the thread that discards them runs again. */
	IBX_DISCARDED,
	/* A watched mapping has been moved here. */
	IBX_MOVED_HERE,
};

/* Rises before an event is read, and so before its thread goes on. cache/region.c resets it. */
extern atomic_uint ibx_page_changes __attribute__((visibility("hidden")));

/* Returns NULL, having logged why, if the system does not allow it. */
struct ibx_monitor *ibx_monitor_start(void);
void ibx_monitor_stop(struct ibx_monitor *monitor);

/* For the child of a fork, whose copy would speak of the parent's memory. */
void ibx_monitor_abandon(struct ibx_monitor *monitor);

/* Whether no call can take away a page of anonymous memory without an event. */
bool ibx_monitor_sees_all(const struct ibx_monitor *monitor);

/*
 * These take a whole mapping: a part would split it, and mremap() refuses a range that has been
 * split. Watching fails for most files, and if another userfaultfd has the mapping.
 */
bool ibx_monitor_watch(struct ibx_monitor *monitor, struct ibx_range mapping);
void ibx_monitor_unwatch(struct ibx_monitor *monitor, const struct ibx_mapping *mapping);

/*
 * One system call, whatever the number of pages. After IBX_WATCHED, the next ibx_monitor_report()
 * includes every change that had begun, even one whose thread has not yet returned from it.
 */
enum ibx_watch_state ibx_monitor_probe(struct ibx_monitor *monitor, struct ibx_range pages);

/* Waits until the next ibx_monitor_report() will include every change that has begun. */
void ibx_monitor_await_changes(struct ibx_monitor *monitor);

/* Calls changed for each range that has not been reported. For one thread at a time. */
void ibx_monitor_report(struct ibx_monitor *monitor,
			void (*changed)(struct ibx_range range, enum ibx_change change, void *arg),
			void *arg);

/* Whether ibx_monitor_report() would have nothing to report. */
bool ibx_monitor_is_quiet(const struct ibx_monitor *monitor);

/* Sleeps until there is something to report, ibx_monitor_wake(), or a timeout as poll()'s. */
void ibx_monitor_wait(struct ibx_monitor *monitor, int timeout);
void ibx_monitor_wake(struct ibx_monitor *monitor);
