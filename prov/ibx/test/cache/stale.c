// SPDX-License-Identifier: BSD-2-Clause
/*
 * Pages that are replaced between two transfers. A device that pins them shows a stale registration
 * by its bytes; on any device, it shows in that nothing is registered.
 */
#include <fcntl.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../rdm/device.h"
#include "kernel.h"
#include "transfer.h"

#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define WRITABLE (PROT_READ | PROT_WRITE)

/* NOLINTBEGIN(bugprone-reserved-identifier): glibc's own heap, whatever a sanitizer puts first. */
void *__libc_malloc(size_t size);
void __libc_free(void *bytes);
int __libc_mallopt(int parameter, int value);
/* NOLINTEND(bugprone-reserved-identifier) */

static uint8_t *make_mapping(void)
{
	return map_apart(BUFFER_SIZE);
}

static uint8_t *make_two_mappings(void)
{
	uint8_t *bytes = make_mapping();

	must(madvise(bytes, PAGE_LIMIT, MADV_DONTDUMP));
	return bytes;
}

static uint8_t *make_on_heap(void)
{
	check(__libc_mallopt(M_MMAP_THRESHOLD, 2 * BUFFER_SIZE));
	return __libc_malloc(BUFFER_SIZE);
}

static uint8_t *make_at_break(void)
{
	return sbrk(BUFFER_SIZE);
}

static void unmap(uint8_t *bytes)
{
	must(munmap(bytes, BUFFER_SIZE));
	map_again(bytes, BUFFER_SIZE);
}

static void unmap_by_system_call(uint8_t *bytes)
{
	must(syscall(SYS_munmap, bytes, BUFFER_SIZE));
	check_eq(syscall(SYS_mmap, bytes, BUFFER_SIZE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0),
		 bytes);
}

static void map_over_end(uint8_t *bytes)
{
	uint8_t *last = bytes + BUFFER_SIZE - getpagesize();

	check_eq(mmap(last, 1, WRITABLE, PRIVATE | MAP_FIXED, -1, 0), last);
}

static void move(uint8_t *from, uint8_t *to, int flags)
{
	check_eq(mremap(from, BUFFER_SIZE, BUFFER_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to),
		 to);
}

static void move_away(uint8_t *bytes)
{
	move(bytes, make_mapping(), 0);
	map_again(bytes, BUFFER_SIZE);
}

static void move_pages_away(uint8_t *bytes)
{
	move(bytes, make_mapping(), MREMAP_DONTUNMAP);
}

/* From a mapping that is watched too, so that only an event can tell. */
static void move_over(uint8_t *bytes)
{
	uint8_t *other = make_mapping();

	registrations_for(WRITEMSG, other, BUFFER_SIZE);
	move(other, bytes, 0);
}

static void shrink_and_grow(uint8_t *bytes)
{
	check_eq(mremap(bytes, BUFFER_SIZE, PAGE_LIMIT, 0), bytes);
	check_eq(mremap(bytes, PAGE_LIMIT, BUFFER_SIZE, 0), bytes);
}

static void discard_page(uint8_t *bytes)
{
	must(madvise(bytes + PAGE_LIMIT, 1, MADV_DONTNEED));
}

static void trim_heap(uint8_t *bytes)
{
	__libc_free(bytes);
	malloc_trim(0);
}

/* A heap that has grown past the buffer cannot give it back. */
static void lower_break(uint8_t *bytes)
{
	if (sbrk(0) == bytes + BUFFER_SIZE)
		sbrk(-BUFFER_SIZE);
}

/* The kernel sends no event for this. */
static void attach_segment(uint8_t *bytes)
{
	int id = shmget(IPC_PRIVATE, PAGE_LIMIT, 0600);

	check_eq(shmat(id, bytes + PAGE_LIMIT, SHM_REMAP), bytes + PAGE_LIMIT);
	must(shmctl(id, IPC_RMID, NULL));
}

/* And afterwards the new pages come to be watched, for the sake of another buffer. */
static void attach_and_detach(uint8_t *bytes)
{
	attach_segment(bytes);
	must(shmdt(bytes + PAGE_LIMIT));
	map_again(bytes + PAGE_LIMIT, PAGE_LIMIT);
	map_again(bytes + BUFFER_SIZE, PAGE_LIMIT);
	registrations_for(WRITEMSG, bytes + PAGE_LIMIT, BUFFER_SIZE);
	must(munmap(bytes + BUFFER_SIZE, PAGE_LIMIT));
}

#define REPLACEMENT(make, replace, ...) \
	{ \
#replace, make, replace, __VA_ARGS__ \
	}

static const struct replacement {
	const char *name;
	uint8_t *(*make)(void);
	void (*replace)(uint8_t *bytes);
	/* It only frees, and the next buffer is likely to have the same address. */
	bool frees;
} replacements[] = {
	REPLACEMENT(make_mapping, unmap),
	REPLACEMENT(make_mapping, unmap_by_system_call),
	REPLACEMENT(make_two_mappings, map_over_end),
	REPLACEMENT(make_mapping, move_away),
	REPLACEMENT(make_mapping, move_pages_away),
	REPLACEMENT(make_mapping, move_over),
	REPLACEMENT(make_mapping, shrink_and_grow),
	REPLACEMENT(make_mapping, discard_page),
	REPLACEMENT(make_on_heap, trim_heap, true),
	REPLACEMENT(make_at_break, lower_break, true),
	REPLACEMENT(make_two_mappings, attach_segment),
	REPLACEMENT(make_two_mappings, attach_and_detach),
};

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
	check(registrations_for(call, replace_cached(replacement, call), BUFFER_SIZE));
}

TEST(cache_stale, new_bytes_arrive_whatever_replaced_the_pages)
{
	connect_for_cache();
	FOR_EACH(replacement, replacements)
		FOR_EACH(call, buffer_calls) {
			/* Each way of reading the mappings gets a call in either direction. */
			kernel.old = *call > SEND && *call < RECV;
			expect_fresh(replacement, *call);
		}
}

TEST(cache_stale, with_the_monitor_off_each_of_those_is_stale)
{
	connect_for_cache();
	kernel.silent = true;
	expect_cached(READ, make_mapping(), BUFFER_SIZE);
	kernel.lying = true;
	FOR_EACH(replacement, replacements) {
		enum call call = buffer_calls[(replacement - replacements) % COUNT(buffer_calls)];
		uint8_t *bytes = replace_cached(replacement, call);
		int made = device_use.regions_made;

		check_eq(arrives(&near, call, bytes, BUFFER_SIZE), !device_pins());
		check_eq(device_use.regions_made, made);
	}
	kernel.lying = false;
}

TEST(cache_stale, without_userfaultfd_each_transfer_registers_anew)
{
	uint8_t *bytes = make_mapping();
	int regions;

	kernel.refusing = true;
	connect_for_cache();
	regions = device_use.regions;
	FOR_EACH(call, buffer_calls)
		for (int round = 0; round < 2; round++) {
			check(registrations_for(*call, bytes, BUFFER_SIZE));
			check_eq(device_use.regions, regions);
			unmap(bytes);
		}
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
				check_eq(registrations_for(READ, bytes, BUFFER_SIZE), 1);
				check_eq(device_use.regions, regions);
			}
		}
	must(close(fd));
}

static uint8_t *noisy, *quiet;

/* The cache's lock is held, so the events pile up. */
static void discard_many_and_then_one(void)
{
	for (int i = 0; i < 1100; i++)
		discard_page(noisy);
	discard_page(quiet);
}

TEST(cache_stale, no_event_is_lost_in_a_flood)
{
	connect_for_cache();
	expect_cached(READ, noisy = make_mapping(), BUFFER_SIZE);
	expect_cached(READ, quiet = make_mapping(), BUFFER_SIZE);
	kernel.before_probe = discard_many_and_then_one;
	registrations_for(READ, make_mapping(), BUFFER_SIZE);
	check(!kernel.before_probe);
	check_eq(registrations_for(READ, quiet, BUFFER_SIZE), 1);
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
		expect_cached(READ, bytes, SIZE);
		expect_cached(READ, bytes + PAGE_LIMIT, SIZE);
		quiet = last ? bytes + SIZE : bytes;
		kernel.before_probe = discard_quiet;
		check_eq(registrations_for(READ, bytes + PAGE_LIMIT, BUFFER_SIZE), 0);
		check(!kernel.before_probe);
	}
}
