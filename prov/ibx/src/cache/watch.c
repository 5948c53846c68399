// SPDX-License-Identifier: BSD-2-Clause
#include "cache/watch.h"

#include <stdlib.h>

#include "clock.h"

enum {
	/* One that is out of date costs only speed. */
	REFUSAL_LIFETIME_MS = 1000,
	/* To give up an area, the kernel walks its page tables. A large one waits for its next
	   buffer. */
	LARGE_AREA = 16 << 20,
	LARGE_AREA_WAIT_MS = 100,
};

/* Areas */

struct release {
	struct ibx_watcher *watcher;
	struct ibx_range area;
};

/* A mapping may have grown since it was watched, or have merged with that of another area. */
static bool unwatch_mapping(const struct ibx_mapping *mapping, void *arg)
{
	const struct release *release = arg;
	struct ibx_mapping ours = *mapping;

	if (ibx_intervals_next(&release->watcher->areas, mapping->range, NULL))
		ours.range = ibx_range_overlap(mapping->range, release->area);
	ibx_monitor_unwatch(release->watcher->monitor, &ours);
	return true;
}

static void unwatch(struct ibx_watcher *watcher, struct ibx_range range)
{
	ibx_maps_visit(range, unwatch_mapping, &(struct release){ watcher, range });
}

static void release_areas(struct ibx_watcher *watcher, struct ibx_range within, bool large_too)
{
	IBX_INTERVALS_FOREACH(area, &watcher->areas, within) {
		if (ibx_intervals_next(&watcher->buffers, area->range, NULL))
			continue;
		if (large_too || area->range.end - area->range.start < LARGE_AREA) {
			ibx_intervals_remove(&watcher->areas, area);
			unwatch(watcher, area->range);
			free(area);
		} else if (!watcher->tidy_at) {
			watcher->tidy_at = ibx_now() + LARGE_AREA_WAIT_MS;
			ibx_monitor_wake(watcher->monitor);
		}
	}
}

/* No two areas overlap. */
static bool add_area(struct ibx_watcher *watcher, struct ibx_range range)
{
	struct ibx_interval *area = malloc(sizeof(*area));

	if (!area)
		return false;
	area->range = range;
	IBX_INTERVALS_FOREACH(other, &watcher->areas, range) {
		area->range = ibx_range_span(area->range, other->range);
		ibx_intervals_remove(&watcher->areas, other);
		free(other);
	}
	ibx_intervals_add(&watcher->areas, area);
	return true;
}

void ibx_watcher_tidy(struct ibx_watcher *watcher)
{
	watcher->tidy_at = 0;
	release_areas(watcher, IBX_ALL_ADDRESSES, true);
}

void ibx_watcher_close(struct ibx_watcher *watcher)
{
	ibx_watcher_catch_up(watcher);
	ibx_watcher_tidy(watcher);
	ibx_monitor_stop(watcher->monitor);
	ibx_seams_clear(&watcher->seams);
	ibx_discards_clear(&watcher->discards);
}

/* Losses */

static void forget(struct ibx_watcher *watcher, struct ibx_watched *watched)
{
	ibx_intervals_remove(&watcher->buffers, &watched->bytes);
	free(watched->pieces);
	watched->pieces = NULL;
}

void ibx_watcher_remove(struct ibx_watcher *watcher, struct ibx_watched *watched)
{
	if (!watched->pieces)
		return;
	forget(watcher, watched);
	release_areas(watcher, watched->bytes.range, false);
}

/* Returns a range that takes in the given one, and all the buffers that were lost. */
static struct ibx_range lose_buffers(struct ibx_watcher *watcher, struct ibx_range pages)
{
	struct ibx_range span = pages;

	IBX_INTERVALS_FOREACH(bytes, &watcher->buffers, pages) {
		struct ibx_watched *watched = ibx_container(bytes, struct ibx_watched, bytes);

		span = ibx_range_span(span, bytes->range);
		forget(watcher, watched);
		watched->lose(watched);
	}
	return span;
}

static void hear_change(struct ibx_range pages, enum ibx_change change, void *arg)
{
	struct ibx_watcher *watcher = arg;
	struct ibx_range span = lose_buffers(watcher, pages);

	if (change == IBX_DISCARDED)
		ibx_discards_add(&watcher->discards, pages);
	/* The kernel goes on watching a mapping at its new place. */
	if (change == IBX_MOVED_HERE)
		add_area(watcher, pages);
	release_areas(watcher, span, false);
}

void ibx_watcher_catch_up(struct ibx_watcher *watcher)
{
	ibx_monitor_report(watcher->monitor, hear_change, watcher);
}

enum ibx_watch_state ibx_watch_probe(struct ibx_watcher *watcher, const struct ibx_watched *watched)
{
	enum ibx_watch_state state = IBX_WATCHED;

	for (size_t i = 0; i < watched->piece_count && state == IBX_WATCHED; i++)
		state = ibx_monitor_probe(watcher->monitor, watched->pieces[i]);
	return state;
}

bool ibx_watcher_doubts(struct ibx_watcher *watcher, struct ibx_range bytes)
{
	return ibx_discards_first_doubt(&watcher->discards, bytes) != bytes.end;
}

/* Starting */

struct survey {
	struct ibx_watcher *watcher;
	struct ibx_watched *watched;
	struct ibx_watch_terms terms;
	/*
	 * The pages that no piece has covered yet, and the range in which areas may have emptied.
	 */
	struct ibx_range rest, touched;
};

static bool take_piece(struct survey *survey, uintptr_t end)
{
	struct ibx_watched *watched = survey->watched;
	struct ibx_range *pieces =
		reallocarray(watched->pieces, watched->piece_count + 1, sizeof(*pieces));

	if (!pieces)
		return false;
	watched->pieces = pieces;
	pieces[watched->piece_count++] = (struct ibx_range){ survey->rest.start, end };
	survey->rest.start = end;
	return true;
}

static bool refuse(struct ibx_watcher *watcher, struct ibx_range mapping)
{
	watcher->refusals[watcher->refusals_made++ % ibx_count(watcher->refusals)] =
		(struct ibx_refusal){ mapping, ibx_now() + REFUSAL_LIFETIME_MS };
	return false;
}

static bool was_refused(const struct ibx_watcher *watcher, struct ibx_range pages)
{
	for (size_t i = 0; i < ibx_count(watcher->refusals); i++)
		if (ibx_ranges_overlap(watcher->refusals[i].mapping, pages) &&
		    ibx_now() < watcher->refusals[i].expires)
			return true;
	return false;
}

/* Whether an anonymous mapping may be watched. */
static bool admit(struct survey *survey, struct ibx_range mapping)
{
	struct ibx_watcher *watcher = survey->watcher;
	enum ibx_watch_state state;

	while ((state = ibx_monitor_probe(watcher->monitor, mapping)) == IBX_CHANGING) {
		if (survey->terms.probed)
			return false;
		ibx_monitor_await_changes(watcher->monitor);
	}
	if (state == IBX_WATCHED)
		return true;
	/* Once it is watched again, nothing would show that it has replaced another. */
	survey->touched = ibx_range_span(survey->touched, lose_buffers(watcher, mapping));
	return ibx_seams_admit(&watcher->seams, mapping, survey->terms.seam_limit);
}

static bool watch_mapping(const struct ibx_mapping *mapping, void *arg)
{
	struct survey *survey = arg;
	struct ibx_watcher *watcher = survey->watcher;

	if (mapping->range.start > survey->rest.start)
		return false;
	if (survey->terms.probed && (!mapping->anonymous || !mapping->writable))
		return refuse(watcher, mapping->range);
	if ((mapping->anonymous && !admit(survey, mapping->range)) ||
	    !add_area(watcher, mapping->range))
		return false;
	if (!ibx_monitor_watch(watcher->monitor, mapping->range))
		return refuse(watcher, mapping->range);
	survey->watched->writable &= mapping->writable;
	return take_piece(survey, ibx_min(mapping->range.end, survey->rest.end));
}

/* To watch again what we watch already changes nothing, and fails if the watcher is another. */
static bool is_ours(struct ibx_watcher *watcher, struct ibx_range pages)
{
	const struct ibx_interval *area = ibx_intervals_next(&watcher->areas, pages, NULL);

	return area && ibx_range_contains(area->range, pages) &&
	       ibx_monitor_probe(watcher->monitor, pages) == IBX_WATCHED &&
	       ibx_monitor_watch(watcher->monitor, pages);
}

/* Events from before are heard first, or one would be taken for the loss of the new pages. */
bool ibx_watcher_add(struct ibx_watcher *watcher, struct ibx_watched *watched,
		     struct ibx_watch_terms terms)
{
	struct ibx_range pages = ibx_range_pages(watched->bytes.range);
	struct survey survey = { watcher, watched, terms, pages, pages };

	if (!terms.probed)
		ibx_monitor_await_changes(watcher->monitor);
	ibx_watcher_catch_up(watcher);
	if (terms.probed && was_refused(watcher, pages))
		return false;
	watched->piece_count = 0;
	watched->writable = true;
	if (terms.probed && is_ours(watcher, pages))
		take_piece(&survey, pages.end);
	else
		ibx_maps_visit(pages, watch_mapping, &survey);
	ibx_intervals_add(&watcher->buffers, &watched->bytes);
	if (survey.rest.start != pages.end)
		forget(watcher, watched);
	release_areas(watcher, survey.touched, false);
	return watched->pieces;
}
