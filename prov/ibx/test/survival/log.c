// SPDX-License-Identifier: BSD-2-Clause
#include "log.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../harness/check.h"

static int file = -1;
static off_t taken;

void capture_log(const char *level)
{
	if (file >= 0)
		return;
	must(setenv("FI_LOG_LEVEL", level, true));
	must(setenv("FI_LOG_PROV", "ibx", true));
	file = memfd_create("log", MFD_CLOEXEC);
	check(file >= 0 && dup2(file, STDERR_FILENO) >= 0);
}

const char *take_log(void)
{
	static char text[65536];
	ssize_t size;

	must(fflush(stderr));
	size = pread(file, text, sizeof(text) - 1, taken);
	check(size >= 0);
	text[size] = '\0';
	taken += size;
	return text;
}
