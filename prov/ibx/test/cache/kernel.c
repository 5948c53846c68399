// SPDX-License-Identifier: BSD-2-Clause
#include "kernel.h"

#include <dlfcn.h>
#include <errno.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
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

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	int ret = NEXT(poll)(fds, count, timeout);

	if (count && fds->fd == userfaultfd && fds->revents)
		call_once(&kernel.before_events);
	return ret;
}

ssize_t read(int fd, void *buffer, size_t size)
{
	ssize_t ret = NEXT(read)(fd, buffer, size);

	if (fd == userfaultfd)
		call_once(&kernel.after_events);
	return ret;
}
