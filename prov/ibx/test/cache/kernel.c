// SPDX-License-Identifier: BSD-2-Clause
#include "kernel.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/userfaultfd.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct kernel kernel;

static atomic_int userfaultfd = -1;

/* Once, since a look-up is slow and takes locks. */
#define NEXT(function) \
	({ \
		static _Atomic(__typeof__(&(function))) next; \
\
		if (!next) \
			next = dlsym(RTLD_NEXT, #function); \
		atomic_load(&next); \
	})

static void call_once(_Atomic(void (*)(void)) *hook)
{
	void (*call)(void) = atomic_exchange(hook, NULL);

	if (call)
		call();
}

static int refuse(int error)
{
	errno = error;
	return -1;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (request == UFFDIO_API) {
		if (kernel.refusing)
			return refuse(EPERM);
		if (kernel.silent)
			((struct uffdio_api *)argument)->features = 0;
		userfaultfd = fd;
	} else if (request == UFFDIO_CONTINUE) {
		call_once(&kernel.before_probe);
		if (kernel.lying)
			return refuse(EINVAL);
	} else if (_IOC_TYPE(request) == 'f' && _IOC_NR(request) == 17 && kernel.old) {
		return refuse(ENOTTY);
	}
	return NEXT(ioctl)(fd, request, argument);
}

int madvise(void *start, size_t size, int advice)
{
	if (advice != GUARD_INSTALL || kernel.guards == REAL_GUARDS)
		return NEXT(madvise)(start, size, advice);
	return kernel.guards == NO_GUARDS ? refuse(EINVAL) : 0;
}

static long (*next_syscall)(long number, ...);

__attribute__((constructor)) static void find_syscall(void)
{
	next_syscall = dlsym(RTLD_NEXT, "syscall");
}

/* The process that reads events may make few calls, and no sanitizer knows of it. */
#define IN_READER __attribute__((no_sanitize("address", "thread", "undefined")))

IN_READER static void pause_reader(long milliseconds)
{
	struct timespec time = { 0, milliseconds * 1000000 };

	next_syscall(SYS_ppoll, NULL, 0L, &time, NULL, 0L);
}

IN_READER static long await_events(const long *at)
{
	long ret = next_syscall(SYS_ppoll, at[0], at[1], at[2], at[3], at[4]);

	for (; kernel.holds_events; pause_reader(1))
		kernel.event_is_held = true;
	return ret;
}

IN_READER static long read_events(long fd, long buffer, long size)
{
	long ret = next_syscall(SYS_read, fd, buffer, size);

	kernel.events_read++;
	if (kernel.pause_ms)
		pause_reader(atomic_exchange(&kernel.pause_ms, 0));
	return ret;
}

IN_READER long syscall(long number, ...)
{
	va_list arguments;
	long at[6];

	va_start(arguments, number);
	for (int i = 0; i < 6; i++)
		at[i] = va_arg(arguments, long);
	va_end(arguments);
	if (!next_syscall)
		find_syscall();
	if (number == SYS_ppoll)
		return await_events(at);
	if (number == SYS_read && (int)at[0] == userfaultfd)
		return read_events(at[0], at[1], at[2]);
	return next_syscall(number, at[0], at[1], at[2], at[3], at[4], at[5]);
}
