/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Watches the pages of buffers, and tells their owners when some have been replaced.
 *
 * The kernel watches whole mappings. An *area* is a range of them that we have had it watch, and is
 * given up once it holds no buffer. All but ibx_watch_probe() is for one thread at a time.
 */
#pragma once

#include "cache/discards.h"
#include "cache/intervals.h"
#include "cache/monitor.h"
#include "cache/seams.h"

struct ibx_watched {
	/* The owner sets these two. The second is called once, after the watching has stopped. */
	struct ibx_interval bytes;
	void (*lose)(struct ibx_watched *watched);

	/* Its pages, cut where one mapping ends and the next begins. NULL unless it is watched. */
	struct ibx_range *pieces;
	size_t piece_count;
	bool writable;
};

struct ibx_watch_terms {
	/* Only memory of which ibx_watch_probe() can tell: writable, private and anonymous. */
	bool probed;
	/* See cache/seams.h. */
	size_t seam_limit;
};

/* It starts zeroed but for its monitor. */
struct ibx_watcher {
	struct ibx_monitor *monitor;
	struct ibx_intervals buffers, areas;
	/* When some areas that hold no buffer are to be given up, or 0. */
	int64_t tidy_at;
	struct ibx_seams seams;
	struct ibx_discards discards;
	/* Mappings that cannot be probed. Looking one up can take longer than a registration. */
	struct ibx_refusal {
		struct ibx_range mapping;
		int64_t expires;
	} refusals[8];
	size_t refusals_made;
};

/* Returns false unless all its pages are watched now. It may tell others of their losses. */
bool ibx_watcher_add(struct ibx_watcher *watcher, struct ibx_watched *watched,
		     struct ibx_watch_terms terms);

/* Harmless if it is not watched. */
void ibx_watcher_remove(struct ibx_watcher *watcher, struct ibx_watched *watched);

/* shmat() replaces a mapping without an event, but what it leaves is not watched. */
enum ibx_watch_state ibx_watch_probe(struct ibx_watcher *watcher,
				     const struct ibx_watched *watched);

/* Whether pages that are pinned now might yet be discarded. See cache/discards.h. */
bool ibx_watcher_doubts(struct ibx_watcher *watcher, struct ibx_range bytes);

/* Tells the owners of all that the monitor has heard of. */
void ibx_watcher_catch_up(struct ibx_watcher *watcher);

/* Gives up every area that holds no buffer. */
void ibx_watcher_tidy(struct ibx_watcher *watcher);

/* For a watcher that has no buffer. Stops its monitor. */
void ibx_watcher_close(struct ibx_watcher *watcher);
