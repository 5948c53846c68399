// SPDX-License-Identifier: BSD-2-Clause
/* Decides whether a buffer's pages can be watched, and later whether they still are. */
#pragma once

#include <stddef.h>

#include "cache/monitor.h"

/* The pages of a buffer, cut where one mapping ends and the next begins. */
struct ibx_pieces {
	size_t count;
	struct ibx_range *at;
};

/* It starts zeroed but for its first two fields, and is for one thread at a time. */
struct ibx_watcher {
	struct ibx_monitor *monitor;
	/* Called for a range in which pages may have been replaced without an event. */
	void (*changed)(struct ibx_range range);
	/* Looking a mapping up can take longer than a registration. */
	struct ibx_verdict {
		struct ibx_range mapping;
		bool watched;
		int64_t expires;
	} verdicts[16];
	size_t verdicts_made;
};

/* Returns true if all the pages are watched now. Either way, the caller frees pieces->at. */
bool ibx_watch(struct ibx_watcher *watcher, struct ibx_range pages, struct ibx_pieces *pieces);

/* shmat() replaces a mapping without an event, but what it leaves is not watched. */
enum ibx_watch_state ibx_watch_probe(struct ibx_watcher *watcher, const struct ibx_pieces *pieces);
