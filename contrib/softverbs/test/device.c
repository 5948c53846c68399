/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the device's reports, and runs parts of a test under settings of their own. */
#include "device.h"

#include <sys/mman.h>
#include <unistd.h>

static int real_stderr;

void collect_reports(void)
{
	int file = memfd_create("reports", MFD_CLOEXEC);

	real_stderr = dup(STDERR_FILENO);
	must(file >= 0 && real_stderr >= 0 && dup2(file, STDERR_FILENO) >= 0 && !close(file));
}

bool was_reported(const char *text)
{
	char reports[4096] = "";

	must(pread(STDERR_FILENO, reports, sizeof(reports) - 1, 0) >= 0);
	must(dup2(real_stderr, STDERR_FILENO) >= 0 && !close(real_stderr));
	return strstr(reports, text);
}

void be_quiet(void)
{
	configure("QUIET", "yes");
}

uint64_t in_child(uint64_t (*body)(void))
{
	uint64_t result;
	int ends[2];
	pid_t child;

	must(!pipe(ends));
	child = fork();
	must(child >= 0);
	if (!child) {
		result = body();
		_exit(write(ends[1], &result, sizeof(result)) != sizeof(result));
	}
	reap(child);
	must(read(ends[0], &result, sizeof(result)) == sizeof(result));
	must(!close(ends[0]) && !close(ends[1]));
	return result;
}
