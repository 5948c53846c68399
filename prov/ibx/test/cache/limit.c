// SPDX-License-Identifier: BSD-2-Clause
/* What is kept, how much of it, and for how long. */
#define ABOUT_THE_DEVICE true

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../rdm/device.h"
#include "../spy.h"
#include "transfer.h"

TEST(cache_limit, a_buffer_and_its_parts_are_registered_once_for_every_call)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	int regions;

	connect_for_cache();
	regions = device_use.regions;
	check_eq(registrations_for(WRITEMSG, bytes + 1, BUFFER_SIZE - 2), 1);
	check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 1);
	check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 0);
	/* The whole has taken the place of the part. */
	UNTIL(device_use.regions == regions + 1)
		;
	FOR_CACHED_CALLS(call)
	{
		expect_cached(*call, bytes, BUFFER_SIZE);
		check_eq(registrations_for(*call, bytes + 7, BUFFER_SIZE - 99), 0);
	}
}

/* A sweep takes locks, and so does the renewal of an entry. */
TEST(cache_limit, a_hit_takes_no_mutex)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	bool took_one = true;

	turn_background_off();
	connect_for_cache();
	start_spying();
	UNTIL(!took_one) {
		own_locks = 0;
		took_one = registrations_for(WRITEMSG, bytes, BUFFER_SIZE) || own_locks;
	}
}

TEST(cache_limit, overlapping_buffers_are_found_again_in_any_order)
{
	enum { BUFFERS = 12, STEP = 1000, SIZE = BUFFER_SIZE - BUFFERS * STEP };
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	bool seen[BUFFERS] = { 0 };
	uint64_t seed = 1;

	connect_for_cache();
	for (int round = 0; round < 4 * BUFFERS; round++) {
		uint32_t i = draw(&seed, BUFFERS), cut = seen[i] ? draw(&seed, STEP) : 0;

		check_eq(registrations_for(WRITEMSG, bytes + i * STEP + cut, SIZE - 2 * cut),
			 !seen[i]);
		seen[i] = true;
	}
}

TEST(cache_limit, a_middling_buffer_is_copied_until_it_has_earned_a_registration)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	int regions;

	connect_for_cache();
	/* The buffers that copies pass through are registered too. */
	registrations_for(WRITEMSG, bytes, PAGE_LIMIT);
	regions = device_use.regions;
	for (int i = 1; i < 8; i++)
		registrations_for(WRITEMSG, bytes + i, PAGE_LIMIT);
	check_eq(device_use.regions, regions);
	for (int i = 0; i < 12; i++)
		check_eq(registrations_for(WRITEMSG, bytes + 100, PAGE_LIMIT), i == 4);
}

/* The cache is set to hold three buffers. */
static void expect_three_at_most(void)
{
	uint8_t *buffers[4];
	int regions;

	connect_for_cache();
	regions = device_use.regions;
	FOR_EACH(bytes, buffers) {
		*bytes = map_apart(BUFFER_SIZE);
		check_eq(registrations_for(WRITEMSG, *bytes, BUFFER_SIZE), 1);
		check_eq(registrations_for(WRITEMSG, buffers[0], BUFFER_SIZE), 0);
	}
	check_eq(device_use.regions, regions + 3);
	check_eq(registrations_for(WRITEMSG, buffers[2], BUFFER_SIZE), 0);
	check_eq(registrations_for(WRITEMSG, buffers[1], BUFFER_SIZE), 1);
}

TEST(cache_limit, the_least_recently_used_goes_at_the_limit_on_entries)
{
	must(setenv("FI_IBX_CACHE_ENTRIES", "3", true));
	expect_three_at_most();
}

TEST(cache_limit, the_least_recently_used_goes_at_the_limit_on_bytes)
{
	must(setenv("FI_IBX_CACHE_SIZE", "400k", true));
	expect_three_at_most();
}

TEST(cache_limit, a_size_of_zero_keeps_nothing_and_starts_no_thread)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	int threads;

	must(setenv("FI_IBX_CACHE_SIZE", "0", true));
	connect_for_cache();
	threads = count_threads();
	for (int round = 0; round < 2; round++)
		check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 1);
	check_eq(count_threads(), threads);
}

TEST(cache_limit, what_is_unmapped_is_unpinned_without_a_call)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	int regions;

	connect_for_cache();
	regions = device_use.regions;
	expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
	must(munmap(bytes, BUFFER_SIZE));
	UNTIL(device_use.regions == regions)
		;
}

TEST(cache_limit, what_is_not_used_is_unpinned_without_a_call)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	int regions;

	must(setenv("FI_IBX_CACHE_LIFETIME", "20ms", true));
	connect_for_cache();
	regions = device_use.regions;
	for (int round = 0; round < 2; round++) {
		check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 1);
		UNTIL(device_use.regions == regions)
			;
	}
}

TEST(cache_limit, closing_leaves_no_registration_descriptor_or_thread)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	int descriptors, threads;

	connect_for_cache();
	close_pair();
	descriptors = count_descriptors();
	threads = count_threads();
	connect_for_cache();
	FOR_CACHED_CALLS(call)
	expect_cached(*call, bytes, BUFFER_SIZE);
	close_pair();
	check_eq(device_use.regions, 0);
	UNTIL(count_descriptors() <= descriptors && count_threads() <= threads)
		;
}

enum { LOCKABLE = 8 << 20 };

static void connect_with_little_locked_memory(void)
{
	must(setenv("SOFTVERBS_MEMLOCK", "yes", true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	limit_locked_memory(LOCKABLE);
	connect_for_cache();
}

static bool pin_more(struct side *side, uint8_t *bytes, size_t size)
{
	struct fid_mr *mr;
	int ret = fi_mr_reg(side->domain, bytes, size, FI_SEND, 0, 0, 0, &mr, NULL);

	if (!ret)
		own(side, &mr->fid);
	else
		check_eq(ret, -FI_ENOMEM);
	return !ret;
}

/* Leaves the locked memory for one buffer, and not a page more. */
static void leave_room_for_one(uint8_t *ballast)
{
	struct fid *room;

	check(pin_more(&far, ballast, BUFFER_SIZE));
	room = far.owned[far.owned_count - 1];
	for (size_t size = BUFFER_SIZE; size; size /= 2)
		while (pin_more(&far, ballast, size))
			;
	close_early(&far, room);
}

TEST(cache_limit, an_idle_entry_makes_room_when_locked_memory_runs_out)
{
	uint8_t *first = map_apart(BUFFER_SIZE), *second = map_apart(BUFFER_SIZE);
	int regions;

	connect_with_little_locked_memory();
	leave_room_for_one(first);
	regions = device_use.regions;
	expect_cached(WRITEMSG, first, BUFFER_SIZE);
	expect_cached(WRITEMSG, second, BUFFER_SIZE);
	check_eq(device_use.regions, regions + 1);
	check_eq(registrations_for(WRITEMSG, first, BUFFER_SIZE), 1);
	/* For the application, and in another domain. */
	check(pin_more(&far, second, BUFFER_SIZE));
	check(!pin_more(&far, second, BUFFER_SIZE));
	check(arrives(&near, WRITEMSG, first, BUFFER_SIZE));
}

TEST(cache_limit, an_idle_entry_makes_room_for_the_buffers_that_copies_pass_through)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE), *copied = map_apart(BUFFER_SIZE);

	connect_with_little_locked_memory();
	leave_room_for_one(copied);
	expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
	/* This write wants more buffers than an endpoint starts with, and gets them. */
	check(registrations_for(WRITEMSG, copied, PAGE_LIMIT));
}

TEST(cache_limit, it_takes_half_of_the_locked_memory_at_most)
{
	enum { MOST = LOCKABLE / 2 / BUFFER_SIZE };
	union name name;
	int regions;

	connect_with_little_locked_memory();
	/* The buffers of two endpoints would leave less than half. */
	close_side(&far);
	name = name_of(&near.ep->fid);
	check_eq(fi_av_insert(near.av, &name, 1, &near.peer, 0, NULL), 1);
	near.other = &near;
	settle(&near);
	regions = device_use.regions;
	for (int i = 0; i < MOST + 2; i++)
		registrations_for(WRITEMSG, map_apart(BUFFER_SIZE), BUFFER_SIZE);
	check_eq(device_use.regions, regions + MOST);
}

TEST(cache_limit, a_mapping_stays_whole_for_mremap)
{
	uint8_t *bytes = map_apart(3 * BUFFER_SIZE), *moved;

	connect_for_cache();
	expect_cached(WRITEMSG, bytes + BUFFER_SIZE, BUFFER_SIZE);
	moved = mremap(bytes, 3 * BUFFER_SIZE, 4 * BUFFER_SIZE, MREMAP_MAYMOVE);
	check(moved != MAP_FAILED);
	expect_cached(WRITEMSG, moved + BUFFER_SIZE, BUFFER_SIZE);
}

/* As libfabric's own monitor does. */
static int watch(int fd, uint8_t *bytes)
{
	return ioctl(fd, UFFDIO_REGISTER,
		     &(struct uffdio_register){ { (uintptr_t)bytes, BUFFER_SIZE },
						UFFDIO_REGISTER_MODE_MISSING });
}

TEST(cache_limit, another_userfaultfd_keeps_its_mappings_and_gets_ours_when_we_close)
{
	uint8_t *theirs = map_apart(BUFFER_SIZE), *ours = map_apart(BUFFER_SIZE);
	int fd = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
	int third = syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);

	must(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ UFFD_API }));
	must(ioctl(third, UFFDIO_API, &(struct uffdio_api){ UFFD_API }));
	memset(theirs, 1, BUFFER_SIZE);
	must(watch(fd, theirs));
	connect_for_cache();
	expect_cached(WRITEMSG, ours, BUFFER_SIZE);
	for (int round = 0; round < 2; round++)
		check_eq(registrations_for(WRITEMSG, theirs, BUFFER_SIZE), 1);
	close_pair();
	must(watch(fd, ours));
	check(watch(third, theirs) && errno == EBUSY);
	must(close(fd));
	must(close(third));
}
