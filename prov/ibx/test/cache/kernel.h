/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands between the plug-in and the kernel, to take away or delay what the cache relies on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Advice for madvise() since Linux 6.13. */
enum { GUARD_INSTALL = 102, GUARD_REMOVE };

/* Whether the kernel seems to have that: as it really does, not at all, or without an event. */
enum guards { REAL_GUARDS, NO_GUARDS, SILENT_GUARDS };

struct kernel {
	_Atomic enum guards guards;
	/*
	 * These two apply to a userfaultfd that is opened later: it is refused, or has no events.
	 */
	atomic_bool refusing, silent;
	/* Every range is said to be watched, and nothing to be changing. */
	atomic_bool lying;
	/* There is no PROCMAP_QUERY, as before Linux 6.11. */
	atomic_bool old;
	/* It is called once, and cleared, by the thread that next gets to that point. */
	_Atomic(void (*)(void)) before_probe;
	/* While the first is set no event is read, and the second says that one is waiting. */
	atomic_bool holds_events, event_is_held;
	/* The next event is followed by a pause of this length. */
	atomic_int pause_ms;
	atomic_int events_read;
};

extern struct kernel kernel;
