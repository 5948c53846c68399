// SPDX-License-Identifier: BSD-2-Clause
#include "cache/watch.h"

#include <stdlib.h>

#include "clock.h"
#include "compiler.h"

/* One that is out of date costs only speed: the kernel is asked before a mapping is trusted. */
enum { VERDICT_LIFETIME_MS = 1000 };

struct survey {
	struct ibx_watcher *watcher;
	/* The pages that no piece has covered yet. */
	struct ibx_range rest;
	struct ibx_pieces *pieces;
};

static bool take_piece(struct survey *survey, uintptr_t end)
{
	struct ibx_pieces *pieces = survey->pieces;
	struct ibx_range *at = reallocarray(pieces->at, pieces->count + 1, sizeof(*at));

	if (!at)
		return false;
	pieces->at = at;
	at[pieces->count++] = (struct ibx_range){ survey->rest.start, end };
	survey->rest.start = end;
	return true;
}

static bool remember(struct ibx_watcher *watcher, struct ibx_range mapping, bool watched)
{
	watcher->verdicts[watcher->verdicts_made++ % ibx_count(watcher->verdicts)] =
		(struct ibx_verdict){ mapping, watched, ibx_now() + VERDICT_LIFETIME_MS };
	return watched;
}

/* The newest verdict that refuses any of the pages or covers them all, or NULL. */
static const struct ibx_verdict *recall(const struct ibx_watcher *watcher, struct ibx_range pages)
{
	int64_t now = ibx_now();

	for (size_t age = 1; age <= ibx_count(watcher->verdicts); age++) {
		const struct ibx_verdict *verdict =
			&watcher->verdicts[(watcher->verdicts_made - age) %
					   ibx_count(watcher->verdicts)];

		if (verdict->expires <= now)
			break;
		if (verdict->watched ? ibx_range_contains(verdict->mapping, pages) :
				       ibx_ranges_overlap(verdict->mapping, pages))
			return verdict;
	}
	return NULL;
}

static bool watch_mapping(const struct ibx_mapping *mapping, void *arg)
{
	struct survey *survey = arg;
	struct ibx_watcher *watcher = survey->watcher;
	enum ibx_watch_state state;

	if (mapping->range.start > survey->rest.start)
		return false;
	if (!mapping->anonymous || !mapping->writable)
		return remember(watcher, mapping->range, false);
	state = ibx_monitor_probe(watcher->monitor, mapping->range);
	if (state == IBX_CHANGING)
		return false;
	/* Once it is watched again, nothing would show that it has replaced another. */
	if (state == IBX_UNWATCHED)
		watcher->changed(mapping->range);
	return remember(watcher, mapping->range,
			ibx_monitor_watch(watcher->monitor, mapping->range)) &&
	       take_piece(survey, ibx_min(mapping->range.end, survey->rest.end));
}

/* To watch again what we watch already changes nothing, and fails if the watcher is another. */
static bool is_ours(struct ibx_monitor *monitor, struct ibx_range pages)
{
	return ibx_monitor_probe(monitor, pages) == IBX_WATCHED &&
	       ibx_monitor_watch(monitor, pages);
}

bool ibx_watch(struct ibx_watcher *watcher, struct ibx_range pages, struct ibx_pieces *pieces)
{
	const struct ibx_verdict *verdict = recall(watcher, pages);
	struct survey survey = { watcher, pages, pieces };

	if (verdict && !verdict->watched)
		return false;
	if (verdict && is_ours(watcher->monitor, pages))
		return take_piece(&survey, pages.end);
	ibx_maps_visit(pages, watch_mapping, &survey);
	return survey.rest.start == pages.end;
}

enum ibx_watch_state ibx_watch_probe(struct ibx_watcher *watcher, const struct ibx_pieces *pieces)
{
	enum ibx_watch_state state = IBX_WATCHED;

	for (size_t i = 0; i < pieces->count && state == IBX_WATCHED; i++)
		state = ibx_monitor_probe(watcher->monitor, pieces->at[i]);
	return state;
}
