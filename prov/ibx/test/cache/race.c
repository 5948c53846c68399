// SPDX-License-Identifier: BSD-2-Clause
/* Threads that free and reuse memory while others transfer, open and close. */
#define ABOUT_THE_DEVICE true

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "../rdm/device.h"
#include "kernel.h"
#include "transfer.h"

enum { RACE_MS = 700, RACERS = 3, CHURNERS = 8 };

static atomic_bool over;

static void *unmap(void *bytes)
{
	must(munmap(bytes, BUFFER_SIZE));
	return NULL;
}

/* The address is free again before the kernel tells anybody. */
TEST(cache_race, an_address_may_be_reused_before_its_munmap_returns)
{
	connect_for_cache();
	for (int lying = 0; lying < 2; lying++) {
		uint8_t *bytes = map_apart(BUFFER_SIZE);
		pthread_t thread;
		int made;

		expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
		kernel.event_is_held = false;
		kernel.holds_events = true;
		must(pthread_create(&thread, NULL, unmap, bytes));
		UNTIL(kernel.event_is_held)
			;
		map_again(bytes, BUFFER_SIZE);
		kernel.lying = lying;
		made = device_use.regions_made;
		check_eq(arrives(&near, WRITEMSG, bytes, BUFFER_SIZE), !lying || !device_pins());
		check_eq(device_use.regions_made - made, !lying);
		kernel.lying = false;
		kernel.holds_events = false;
		must(pthread_join(thread, NULL));
		expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
	}
}

TEST(cache_race, an_event_counts_from_the_moment_that_it_is_read)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);

	connect_for_cache();
	expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
	kernel.pause_ms = QUIET_MS;
	must(madvise(bytes, BUFFER_SIZE, MADV_DONTNEED));
	check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 1);
}

static void *discard_at_leisure(void *bytes)
{
	must(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 }));
	must(madvise(bytes, BUFFER_SIZE, MADV_DONTNEED));
	return NULL;
}

/* The event comes first. On one processor, the discard itself waits until we sleep. */
TEST(cache_race, pages_that_are_pinned_amid_their_discard_are_not_kept)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE);
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	must(sched_setaffinity(0, sizeof(one), &one));
	connect_for_cache();
	for (int round = 0; round < 10; round++) {
		pthread_t thread;
		int events;

		registrations_for(WRITEMSG, bytes, BUFFER_SIZE);
		events = kernel.events_read;
		must(pthread_create(&thread, NULL, discard_at_leisure, bytes));
		for (int64_t end = now_ms() + 200; kernel.events_read == events && now_ms() < end;)
			;
		post(&near, WRITE, BUFFER_SIZE, .local_region = &(struct region){ bytes });
		must(pthread_join(thread, NULL));
		expect_done(near.tx, 0);
		settle(&near);
		check(arrives(&near, WRITEMSG, bytes, BUFFER_SIZE));
	}
}

/* The kernel gives each thread the address that another has just unmapped. */
static void *race(void *side)
{
	static atomic_uint racers;
	uint64_t seed = ++racers;

	for (int round = 0; round < 8 || !over; round++) {
		enum call call = buffer_calls[draw(&seed, COUNT(buffer_calls))];
		uint8_t *bytes = mmap(NULL, BUFFER_SIZE, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		check(bytes != MAP_FAILED);
		situation("%s in round %d", call_name(call), round);
		check(arrives(side, call, bytes, BUFFER_SIZE));
		if (draw(&seed, 2))
			must(madvise(bytes, BUFFER_SIZE, MADV_DONTNEED));
		check(arrives(side, call, bytes, BUFFER_SIZE));
		unmap(bytes);
	}
	return NULL;
}

static void end_threads(pthread_t *threads, size_t count)
{
	over = true;
	while (count--)
		must(pthread_join(threads[count], NULL));
}

TEST(cache_race, threads_in_their_own_domains_trade_addresses_while_entries_are_evicted)
{
	static struct side sides[RACERS][2];
	pthread_t threads[RACERS];

	must(setenv("FI_IBX_CACHE_ENTRIES", "2", true));
	kernel.guards = NO_GUARDS;
	endpoint_type = FI_EP_RDM;
	FOR_EACH(pair, sides) {
		FOR_EACH(side, *pair)
			open_side(side, (struct options){ .threading = FI_THREAD_DOMAIN });
		join(&(*pair)[0], &(*pair)[1]);
	}
	for (int i = 0; i < RACERS; i++)
		must(pthread_create(&threads[i], NULL, race, sides[i]));
	sleep_ms(RACE_MS);
	end_threads(threads, RACERS);
	FOR_EACH(pair, sides)
		FOR_EACH(side, *pair)
			close_side(side);
}

static void *churn(void *page)
{
	for (size_t round = 0; !over; round++) {
		uint8_t *volatile bytes = malloc(BUFFER_SIZE << round % 4);

		must(madvise(page, 1, MADV_DONTNEED));
		free(bytes);
		sleep_ms(1);
	}
	return NULL;
}

/* The threads discard a page of the very mapping that is watched. */
TEST(cache_race, domains_open_and_close_while_threads_free_memory)
{
	uint8_t *bytes = map_apart(BUFFER_SIZE + PAGE_LIMIT);
	pthread_t threads[CHURNERS];
	int64_t end;

	connect_for_cache();
	end = now_ms() + RACE_MS;
	FOR_EACH(thread, threads)
		must(pthread_create(thread, NULL, churn, bytes + BUFFER_SIZE));
	for (int round = 0; round < 3 || now_ms() < end; round++) {
		FOR_CACHED_CALLS(call)
		registrations_for(*call, bytes, BUFFER_SIZE);
		connect_for_cache();
	}
	end_threads(threads, CHURNERS);
}
