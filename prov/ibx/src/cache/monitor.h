// SPDX-License-Identifier: BSD-2-Clause
/*
 * Learns from userfaultfd where pages are unmapped, moved or discarded.
 *
 * Whoever does that to a watched mapping sleeps in the kernel, perhaps holding the allocator's
 * locks, until the monitor's thread has read the event. So that thread takes no lock and allocates
 * nothing: it copies events into a ring.
 *
 * Mappings are watched whole, and until the monitor stops. Watching a part would split one, and
 * mremap() refuses a range that has been split.
 */
#pragma once

#include "cache/maps.h"

struct ibx_monitor;

enum ibx_watch_state {
	/* It lies in one anonymous mapping, which some userfaultfd watches. */
	IBX_WATCHED,
	IBX_UNWATCHED,
	/* Some watched mapping is being changed, and the event has not been read. */
	IBX_CHANGING,
};

/* Returns NULL, having logged why, if the system does not allow it. */
struct ibx_monitor *ibx_monitor_start(void);
void ibx_monitor_stop(struct ibx_monitor *monitor);

/* For the child of a fork, whose copy would speak of the parent's memory. */
void ibx_monitor_abandon(struct ibx_monitor *monitor);

/* Takes an anonymous mapping. Returns false if, for example, another userfaultfd has it. */
bool ibx_monitor_watch(struct ibx_monitor *monitor, struct ibx_range mapping);

/*
 * One system call, whatever the number of pages. After IBX_WATCHED, the next ibx_monitor_report()
 * includes every change that had begun, even one whose thread has not yet returned from it.
 */
enum ibx_watch_state ibx_monitor_probe(struct ibx_monitor *monitor, struct ibx_range pages);

/* Calls changed for each range that has not been reported. For one thread at a time. */
void ibx_monitor_report(struct ibx_monitor *monitor, void (*changed)(struct ibx_range range));

/* Sleeps until there is something to report, ibx_monitor_wake(), or a timeout as poll()'s. */
void ibx_monitor_wait(struct ibx_monitor *monitor, int timeout);
void ibx_monitor_wake(struct ibx_monitor *monitor);
