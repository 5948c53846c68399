// SPDX-License-Identifier: BSD-2-Clause
#include "process.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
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

void load_providers(void)
{
	struct fi_param *settings;
	int count;

	must(fi_getparams(&settings, &count));
	fi_freeparams(settings);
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

void kill_child(pid_t child)
{
	int status;

	must(kill(child, SIGKILL));
	status = reap(child);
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
