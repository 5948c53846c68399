// SPDX-License-Identifier: BSD-2-Clause
/* What the rest of the process, and a debugger, can notice of the watching of memory. */
#define ABOUT_THE_DEVICE true

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "replace.h"

enum { STOPS = 30 };

static int count_lines(const char *path, const char *with)
{
	FILE *file = fopen(path, "re");
	char line[512];
	int count = 0;

	check(file);
	while (fgets(line, sizeof(line), file))
		count += !!strstr(line, with);
	must(fclose(file));
	return count;
}

static int count_watched_mappings(void)
{
	return count_lines("/proc/self/smaps", " uw ");
}

TEST(cache_process, mappings_still_merge_and_none_stays_watched)
{
	enum { BUFFERS = 300 };
	const size_t size = (size_t)BUFFERS * BUFFER_SIZE;
	int mappings, watched;
	uint8_t *top;

	must(setenv("FI_IBX_CACHE_LIFETIME", "200ms", true));
	connect_for_cache();
	top = map_apart(size) + size;
	must(munmap(top - size, size));
	mappings = count_lines("/proc/self/maps", "-");
	watched = count_watched_mappings();
	/* As malloc() gets them: each just below the last. */
	for (size_t i = 1; i <= BUFFERS; i++) {
		map_again(top - i * BUFFER_SIZE, BUFFER_SIZE);
		registrations_for(WRITEMSG, top - i * BUFFER_SIZE, BUFFER_SIZE);
	}
	UNTIL(count_watched_mappings() <= watched)
		sleep_ms(20);
	check_that(count_lines("/proc/self/maps", "-") < mappings + BUFFERS / 2, "%d more mappings",
		   count_lines("/proc/self/maps", "-") - mappings);
	close_pair();
	check_eq(count_watched_mappings(), 0);
}

static void send_and_free(int ready)
{
	uint8_t *bytes = make_mapping();

	connect_for_cache();
	expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
	check_eq(write(ready, "", 1), 1);
	for (int64_t end = now_ms() + 2 * (int64_t)PATIENCE_MS; now_ms() < end; map_afresh(bytes))
		registrations_for(WRITEMSG, bytes, BUFFER_SIZE);
}

/* As gdb does, it waits for every thread. The one that frees memory comes last. */
static void stop_and_resume(pid_t process)
{
	struct dirent **tasks;
	char path[64];
	int count, status;

	snprintf(path, sizeof(path), "/proc/%d/task", process);
	count = scandir(path, &tasks, NULL, versionsort);
	for (int i = count; i-- > 2;) {
		pid_t thread = (pid_t)strtol(tasks[i]->d_name, NULL, 10);

		must(ptrace(PTRACE_SEIZE, thread, NULL, NULL));
		must(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL));
		UNTIL(waitpid(thread, &status, WNOHANG | __WALL) == thread)
			;
		sleep_ms(2);
	}
	for (int i = 0; i < count; free(tasks[i++]))
		if (i >= 2)
			must(ptrace(PTRACE_DETACH, (pid_t)strtol(tasks[i]->d_name, NULL, 10), NULL,
				    NULL));
	free((void *)tasks);
}

TEST(cache_process, a_debugger_can_stop_it_while_it_frees_memory)
{
	int ready[2];
	pid_t child;
	char word;

	must(pipe(ready));
	child = start_child(send_and_free, ready[1]);
	check_eq(read(ready[0], &word, 1), 1);
	for (int i = 0; i < STOPS; i++)
		stop_and_resume(child);
	must(kill(child, SIGKILL));
	check_eq(reap(child), SIGKILL);
}
