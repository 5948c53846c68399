/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands between the plug-in and the kernel, to take away or delay what the cache relies on. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

struct kernel {
	/*
	 * These two apply to a userfaultfd that is opened later: it is refused, or has no events.
	 */
	atomic_bool refusing, silent;
	/* Every range is said to be watched, and nothing to be changing. */
	atomic_bool lying;
	/* There is no PROCMAP_QUERY, as before Linux 6.11. */
	atomic_bool old;
	/* Each is called once, and cleared, by the thread that next gets to that point. */
	_Atomic(void (*)(void)) before_probe, before_events, after_events;
};

extern struct kernel kernel;
