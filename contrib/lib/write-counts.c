// SPDX-License-Identifier: BSD-2-Clause
/*
 * Preloaded by contrib/coverage: tests and their children end in _exit(), which writes no counts.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

void _exit(int status)
{
	void *plugin = dlopen("libibx-fi.so", RTLD_NOW | RTLD_NOLOAD);

	if (plugin)
		((void (*)(void))dlsym(plugin, "__gcov_dump"))();
	for (;;)
		syscall(SYS_exit_group, status);
}

void _Exit(int status)
{
	_exit(status);
}
