// SPDX-License-Identifier: BSD-2-Clause
#include "cache/discards.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "clock.h"
#include "compiler.h"

enum {
	/* From its wake-up to the lock under which it discards, a thread runs for microseconds. */
	FAR_ENOUGH_NS = 5000000,
	MS_BETWEEN_LOOKS = 2,
};

static uintptr_t growth(struct ibx_range range, struct ibx_range by)
{
	struct ibx_range span = ibx_range_span(range, by);

	return (span.end - span.start) - (range.end - range.start);
}

/* With no room left, the nearest range grows to take this one in. */
void ibx_discards_add(struct ibx_discards *discards, struct ibx_range range)
{
	struct ibx_discard *nearest = discards->at;

	for (size_t i = 1; i < discards->count; i++)
		if (growth(discards->at[i].range, range) < growth(nearest->range, range))
			nearest = &discards->at[i];
	if (discards->count == ibx_count(discards->at) ||
	    (discards->count && !growth(nearest->range, range)))
		range = ibx_range_span(nearest->range, range);
	else
		nearest = &discards->at[discards->count++];
	*nearest = (struct ibx_discard){ range, ++discards->serial };
}

/* The file has the number of the call in which a thread sleeps, or says that it is running. */
static bool sleeps_elsewhere(int tasks, pid_t thread)
{
	char text[32], *end;
	ssize_t size;
	long call;
	int fd;

	snprintf(text, sizeof(text), "%d/syscall", thread);
	fd = openat(tasks, text, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT;
	size = read(fd, text, sizeof(text) - 1);
	close(fd);
	text[size < 0 ? 0 : size] = '\0';
	call = strtol(text, &end, 10);
	return end != text && call != SYS_madvise && call != SYS_process_madvise;
}

/* The clock that pthread_getcpuclockid() would give. A thread that has ended has run for ever. */
static int64_t cpu_time_of(pid_t thread)
{
	struct timespec time;

	if (clock_gettime((clockid_t)(~(unsigned int)thread << 3 | 6), &time))
		return INT64_MAX;
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Returns false if the threads cannot be listed. */
static bool name_suspects(struct ibx_discards *discards, DIR *tasks)
{
	for (const struct dirent *entry; (entry = readdir(tasks));) {
		pid_t thread = strtol(entry->d_name, NULL, 10);
		struct ibx_suspect *more;

		if (!thread || thread == gettid())
			continue;
		more = reallocarray(discards->suspects, discards->suspect_count + 1, sizeof(*more));
		if (!more) {
			discards->suspect_count = 0;
			return false;
		}
		discards->suspects = more;
		more[discards->suspect_count++] =
			(struct ibx_suspect){ thread, cpu_time_of(thread) };
	}
	discards->looked_after = discards->serial;
	return true;
}

/* Returns whether none is left, and then forgets the discards that they were suspected of. */
static bool clear_suspects(struct ibx_discards *discards, DIR *tasks)
{
	for (size_t i = discards->suspect_count; i--;) {
		struct ibx_suspect *suspect = &discards->suspects[i];

		if (suspect->thread == gettid() ||
		    cpu_time_of(suspect->thread) - FAR_ENOUGH_NS >= suspect->cpu_time ||
		    sleeps_elsewhere(dirfd(tasks), suspect->thread))
			*suspect = discards->suspects[--discards->suspect_count];
	}
	if (discards->suspect_count)
		return false;
	for (size_t i = discards->count; i--;)
		if (discards->at[i].serial <= discards->looked_after)
			discards->at[i] = discards->at[--discards->count];
	return true;
}

static void look_at_threads(struct ibx_discards *discards)
{
	DIR *tasks = opendir("/proc/self/task");

	if (!tasks)
		return;
	if (clear_suspects(discards, tasks) && discards->count && name_suspects(discards, tasks))
		clear_suspects(discards, tasks);
	closedir(tasks);
}

static uintptr_t first_overlap(const struct ibx_discards *discards, struct ibx_range range)
{
	for (size_t i = 0; i < discards->count; i++)
		if (ibx_ranges_overlap(discards->at[i].range, range))
			range.end = ibx_max(range.start, discards->at[i].range.start);
	return range.end;
}

static bool is_suspected(const struct ibx_discards *discards)
{
	for (size_t i = 0; i < discards->suspect_count; i++)
		if (discards->suspects[i].thread == gettid())
			return true;
	return false;
}

uintptr_t ibx_discards_first_doubt(struct ibx_discards *discards, struct ibx_range range)
{
	if (first_overlap(discards, range) == range.end)
		return range.end;
	if (!discards->suspect_count || is_suspected(discards) ||
	    ibx_now() >= discards->next_look) {
		look_at_threads(discards);
		discards->next_look = ibx_now() + MS_BETWEEN_LOOKS;
	}
	return first_overlap(discards, range);
}

void ibx_discards_clear(struct ibx_discards *discards)
{
	free(discards->suspects);
	*discards = (struct ibx_discards){ 0 };
}
