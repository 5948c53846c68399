// SPDX-License-Identifier: BSD-2-Clause
#include "process.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../harness/pair.h"

void *share_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	check(memory != MAP_FAILED);
	return memory;
}

void prepare_children(void)
{
	if (device_is_softverbs())
		load_providers();
}

void log_warnings(void)
{
	must(setenv("FI_LOG_LEVEL", "warn", true));
	must(setenv("FI_LOG_PROV", "ibx", true));
}

const char *log_of_child(void (*body)(int arg), int arg)
{
	static char log[65536];
	int file = memfd_create("log", MFD_CLOEXEC), real = dup(STDERR_FILENO), status;
	ssize_t size;

	check(file >= 0 && real >= 0 && dup2(file, STDERR_FILENO) >= 0);
	status = reap(start_child(body, arg));
	check(dup2(real, STDERR_FILENO) >= 0);
	size = pread(file, log, sizeof(log) - 1, 0);
	check(size >= 0 && !close(file) && !close(real));
	log[size] = '\0';
	if (status)
		fputs(log, stderr);
	must(status);
	return log;
}

/* Returns the process that watches the child's memory, or 0 if there is none. */
static pid_t find_watcher(pid_t child)
{
	char text[64] = "";
	pid_t watcher = 0;
	glob_t lists;

	snprintf(text, sizeof(text), "/proc/%d/task/*/children", child);
	if (glob(text, 0, NULL, &lists))
		return 0;
	for (size_t i = 0; i < lists.gl_pathc && !watcher; i++) {
		FILE *list = fopen(lists.gl_pathv[i], "re");

		if (list && fgets(text, sizeof(text), list))
			watcher = (pid_t)strtol(text, NULL, 10);
		if (list)
			fclose(list);
	}
	globfree(&lists);
	return watcher;
}

/* The watcher shares the child's memory, and so keeps its queue pairs for a moment longer. */
void kill_child(pid_t child)
{
	pid_t watcher = find_watcher(child);
	int status;

	must(prctl(PR_SET_CHILD_SUBREAPER, 1));
	must(kill(child, SIGKILL));
	status = reap(child);
	if (watcher)
		waitpid(watcher, NULL, __WALL);
	check_that(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
		   "the child had ended already, with status %#x", status);
}

void prefer_small_endpoints(void)
{
	must(setenv("SOFTVERBS_PROFILE", "no-srq", false));
}

void allow_many_descriptors(void)
{
	struct rlimit limit;

	must(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = limit.rlim_max;
	must(setrlimit(RLIMIT_NOFILE, &limit));
}

int64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000) + now.tv_nsec / 1000;
}
