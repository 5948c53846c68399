// SPDX-License-Identifier: BSD-2-Clause
/*
 * Pages that are replaced between two transfers. A device that pins them shows a stale registration
 * by its bytes; on any device, it shows as a hit.
 */
#define ABOUT_THE_DEVICE true

#include <fcntl.h>
#include <unistd.h>

#include "../rdm/device.h"
#include "kernel.h"
#include "replace.h"

/* Returns a buffer that was cached, and has other pages now. */
static uint8_t *replace_cached(const struct replacement *replacement, enum call call)
{
	uint8_t *bytes = replacement->make(), *before;
	int tries = 0;

	situation("%s after %s", call_name(call), replacement->name);
	do {
		check(tries++ < 10);
		before = bytes;
		expect_cached(call, bytes, BUFFER_SIZE);
		replacement->replace(bytes);
		if (replacement->frees)
			bytes = replacement->make();
	} while (bytes != before);
	return bytes;
}

static void expect_fresh(const struct replacement *replacement, enum call call)
{
	uint8_t *bytes = replace_cached(replacement, call);
	uint64_t hits = statistics_of(near.ep).cache_hits;

	registrations_for(call, bytes, BUFFER_SIZE);
	check_eq(statistics_of(near.ep).cache_hits, hits);
}

TEST(cache_stale, new_bytes_arrive_whatever_replaced_the_pages)
{
	connect_for_cache();
	FOR_EACH(replacement, replacements)
		FOR_CACHED_CALLS(call)
		{
			/* Each way of reading the mappings gets a call in either direction. */
			kernel.old = *call > SEND && *call < RECV;
			expect_fresh(replacement, *call);
		}
}

TEST(cache_stale, with_the_monitor_off_each_of_those_is_stale)
{
	kernel.silent = true;
	connect_for_cache();
	expect_cached(WRITEMSG, make_mapping(), BUFFER_SIZE);
	kernel.lying = true;
	FOR_EACH(replacement, replacements) {
		enum call call =
			(replacement - replacements) % 2 && uses_cache(READ) ? READ : WRITEMSG;
		uint8_t *bytes = replace_cached(replacement, call);
		int made = device_use.regions_made;

		check_eq(arrives(&near, call, bytes, BUFFER_SIZE), !device_pins());
		check_eq(device_use.regions_made, made);
	}
	kernel.lying = false;
}

TEST(cache_stale, pages_that_were_never_written_may_be_written_later)
{
	static const int protections[] = { WRITABLE, PROT_READ };

	connect_for_cache();
	FOR_EACH(protection, protections) {
		uint8_t *bytes = make_mapping();

		must(mprotect(bytes, BUFFER_SIZE, *protection));
		expect_zero(bytes, BUFFER_SIZE);
		post(&near, WRITE, BUFFER_SIZE, .local_region = &(struct region){ bytes });
		expect_done(near.tx, 0);
		settle(&near);
		must(mprotect(bytes, BUFFER_SIZE, WRITABLE));
		check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), *protection == PROT_READ);
	}
}

/* Truncating a file takes away even a private mapping's pages, and raises no event. */
TEST(cache_stale, memory_with_a_file_behind_it_is_not_cached)
{
	static const int kinds[] = { MAP_SHARED, MAP_PRIVATE, MAP_SHARED | MAP_ANONYMOUS };
	int fd = memfd_create("cache_stale", 0), regions;

	connect_for_cache();
	regions = device_use.regions;
	for (int old = 0; old < 2; old++)
		FOR_EACH(kind, kinds) {
			uint8_t *bytes = make_mapping(), *half = bytes + PAGE_LIMIT;

			situation("flags %#x, old kernel %d", *kind, old);
			kernel.old = old;
			check_eq(mmap(half, PAGE_LIMIT, WRITABLE, *kind | MAP_FIXED, fd, 0), half);
			for (int round = 0; round < 2; round++) {
				must(ftruncate(fd, 0));
				must(ftruncate(fd, PAGE_LIMIT));
				check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 1);
				check_eq(device_use.regions, regions);
			}
		}
	must(close(fd));
}

static uint8_t *noisy, *quiet;

/* The cache's lock is held, so the events pile up. */
static void discard_many_and_then_one(void)
{
	for (int i = 0; i < 4200; i++)
		discard_page(noisy);
	discard_page(quiet);
}

TEST(cache_stale, no_event_is_lost_in_a_flood)
{
	uint64_t hits;

	connect_for_cache();
	expect_cached(WRITEMSG, noisy = make_mapping(), BUFFER_SIZE);
	expect_cached(WRITEMSG, quiet = make_mapping(), BUFFER_SIZE);
	kernel.before_probe = discard_many_and_then_one;
	add_region(&far, BUFFER_SIZE, ALL_ACCESS);
	check(!kernel.before_probe);
	/* Without memory windows, the keys of all regions have died. */
	far.memory = add_region(&far, BUFFER_SIZE, ALL_ACCESS);
	hits = statistics_of(near.ep).cache_hits;
	registrations_for(WRITEMSG, quiet, BUFFER_SIZE);
	check_eq(statistics_of(near.ep).cache_hits, hits);
}

static void discard_quiet(void)
{
	must(madvise(quiet, 1, MADV_DONTNEED));
}

/* Either may be the one that is found first, and is then seen to have lost a page. */
TEST(cache_stale, of_two_entries_that_contain_a_buffer_the_sound_one_serves_it)
{
	enum { SIZE = BUFFER_SIZE + PAGE_LIMIT };

	for (int last = 0; last < 2; last++) {
		uint8_t *bytes = map_apart(SIZE + PAGE_LIMIT);

		connect_for_cache();
		expect_cached(WRITEMSG, bytes, SIZE);
		expect_cached(WRITEMSG, bytes + PAGE_LIMIT, SIZE);
		quiet = last ? bytes + SIZE : bytes;
		kernel.before_probe = discard_quiet;
		check_eq(registrations_for(WRITEMSG, bytes + PAGE_LIMIT, BUFFER_SIZE), 0);
		check(!kernel.before_probe);
	}
}
