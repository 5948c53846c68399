// SPDX-License-Identifier: BSD-2-Clause
#include "cache/monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "cache/reader.h"
#include "compiler.h"
#include "log.h"
#include "verbs/status.h"

/* Linux 6.13's MADV_GUARD_INSTALL. The kernel that runs may be newer than the headers. */
enum { GUARD_INSTALL = 102 };

/* It has a mapping of its own, with one more page on which the kernel is tried. */
struct ibx_monitor {
	struct ibx_reader reader;
	bool sees_all;
};

static struct ibx_range trial_page(const struct ibx_monitor *monitor)
{
	uintptr_t start = ibx_range_pages((struct ibx_range){ 0, (uintptr_t)(monitor + 1) }).end;

	return (struct ibx_range){ start, start + getpagesize() };
}

static size_t mapping_size(void)
{
	return sizeof(struct ibx_monitor) + getpagesize();
}

void ibx_monitor_report(struct ibx_monitor *monitor,
			void (*changed)(struct ibx_range range, enum ibx_change change, void *arg),
			void *arg)
{
	struct ibx_reader *reader = &monitor->reader;
	unsigned int pass = reader->passes;

	/* Reading an event frees its thread, which may get here first. A pass never blocks. */
	while (pass % 2 && reader->passes == pass)
		sched_yield();
	if (reader->overflowed && atomic_exchange(&reader->overflowed, false)) {
		changed(IBX_ALL_ADDRESSES, IBX_DISCARDED, arg);
		changed(IBX_ALL_ADDRESSES, IBX_MOVED_HERE, arg);
	}
	for (unsigned int head = reader->head; reader->tail != head; reader->tail++) {
		const struct ibx_page_event *event = &reader->ring[reader->tail % IBX_READER_RING];

		changed(event->range, event->change, arg);
	}
}

bool ibx_monitor_is_quiet(const struct ibx_monitor *monitor)
{
	const struct ibx_reader *reader = &monitor->reader;

	return !(reader->passes % 2) && !reader->overflowed && reader->tail == reader->head;
}

void ibx_monitor_wait(struct ibx_monitor *monitor, int timeout)
{
	eventfd_t count;

	if (poll(&(struct pollfd){ monitor->reader.news, POLLIN, 0 }, 1, timeout) > 0)
		eventfd_read(monitor->reader.news, &count);
}

void ibx_monitor_wake(struct ibx_monitor *monitor)
{
	eventfd_write(monitor->reader.news, 1);
}

static struct uffdio_range kernel_range(struct ibx_range range)
{
	return (struct uffdio_range){ range.start, range.end - range.start };
}

/* Write-protect mode, with nothing protected, gives the events and leaves faults to the kernel. */
bool ibx_monitor_watch(struct ibx_monitor *monitor, struct ibx_range mapping)
{
	struct uffdio_register request = { kernel_range(mapping), UFFDIO_REGISTER_MODE_WP, 0 };

	return !ioctl(monitor->reader.events, UFFDIO_REGISTER, &request);
}

/* Some kernels let one userfaultfd unregister another's mapping, but none lets it register one. */
void ibx_monitor_unwatch(struct ibx_monitor *monitor, const struct ibx_mapping *mapping)
{
	struct uffdio_range request = kernel_range(mapping->range);

	if ((!mapping->anonymous || ibx_monitor_probe(monitor, mapping->range) != IBX_UNWATCHED) &&
	    ibx_monitor_watch(monitor, mapping->range))
		ioctl(monitor->reader.events, UFFDIO_UNREGISTER, &request);
}

/*
 * UFFDIO_CONTINUE is for shared memory, and here always fails. The kernel says EAGAIN from before a
 * mapping changes until its event has been read, then ENOENT unless one watched mapping has the
 * whole range, and only then EINVAL for anonymous memory. UFFDIO_WRITEPROTECT would tell as much,
 * but it walks the page tables and splits huge pages.
 */
enum ibx_watch_state ibx_monitor_probe(struct ibx_monitor *monitor, struct ibx_range pages)
{
	struct uffdio_continue request = { .range = kernel_range(pages) };

	if (!ioctl(monitor->reader.events, UFFDIO_CONTINUE, &request))
		return IBX_UNWATCHED;
	return errno == EINVAL ? IBX_WATCHED : errno == EAGAIN ? IBX_CHANGING : IBX_UNWATCHED;
}

void ibx_monitor_await_changes(struct ibx_monitor *monitor)
{
	while (ibx_monitor_probe(monitor, trial_page(monitor)) == IBX_CHANGING)
		sched_yield();
}

/* Returns NULL, or the step that failed. */
static const char *open_descriptors(struct ibx_reader *reader)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP,
	};
	const char *preloaded = getenv("LD_PRELOAD");

	reader->events = reader->stop[0] = reader->stop[1] = reader->news = -1;
	/* It ends a program that starts such a process as the reader. */
	if (preloaded && strstr(preloaded, "vgpreload_core")) {
		errno = ENOSYS;
		return "Valgrind";
	}
	/* In user mode only, it needs no privilege. */
	reader->events = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (reader->events < 0 || ioctl(reader->events, UFFDIO_API, &api))
		return "userfaultfd";
	if ((reader->news = eventfd(0, EFD_CLOEXEC)) < 0)
		return "eventfd";
	return pipe2(reader->stop, O_CLOEXEC) ? "pipe2" : NULL;
}

/* A kernel before 5.13 says EINVAL to every probe, and some processors lack write-protect mode. */
static const char *try_kernel(struct ibx_monitor *monitor)
{
	if (ibx_monitor_probe(monitor, trial_page(monitor)) != IBX_UNWATCHED)
		return "UFFDIO_CONTINUE";
	if (!ibx_monitor_watch(monitor, trial_page(monitor)))
		return "UFFDIO_REGISTER_MODE_WP";
	if (ibx_monitor_probe(monitor, trial_page(monitor)) != IBX_WATCHED)
		return "UFFDIO_CONTINUE";
	return NULL;
}

/* A guard takes the page that was there. So far, no kernel that has guards tells of it. */
static bool sees_guards(struct ibx_monitor *monitor)
{
	if (madvise((void *)trial_page(monitor).start, getpagesize(), GUARD_INSTALL))
		return errno == EINVAL;
	return monitor->reader.passes;
}

bool ibx_monitor_sees_all(const struct ibx_monitor *monitor)
{
	return monitor->sees_all;
}

void ibx_monitor_abandon(struct ibx_monitor *monitor)
{
	const struct ibx_reader *reader = &monitor->reader;
	const int fds[] = { reader->events, reader->news, reader->stop[0], reader->stop[1] };

	for (size_t i = 0; i < ibx_count(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	munmap(monitor, mapping_size());
}

struct ibx_monitor *ibx_monitor_start(void)
{
	struct ibx_monitor *monitor = mmap(NULL, mapping_size(), PROT_READ | PROT_WRITE,
					   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const char *failed;

	if (monitor == MAP_FAILED) {
		ibx_errno("mmap");
		return NULL;
	}
	if (!(failed = open_descriptors(&monitor->reader)) && !(failed = try_kernel(monitor)) &&
	    (errno = ibx_reader_start(&monitor->reader)))
		failed = "clone";
	if (failed)
		ibx_warn(MR, "memory cannot be watched, so registrations are not cached: %s: %s",
			 failed, strerror(errno));
	else
		monitor->sees_all = sees_guards(monitor);
	ibx_monitor_unwatch(monitor,
			    &(struct ibx_mapping){ trial_page(monitor), true, true, true });
	if (!failed)
		return monitor;
	ibx_monitor_abandon(monitor);
	return NULL;
}

static bool unwatch_any(const struct ibx_mapping *mapping, void *monitor)
{
	if (mapping->anonymous)
		ibx_monitor_unwatch(monitor, mapping);
	return true;
}

/*
 * Closing is not enough. A child that was made without fork() keeps a copy of the descriptor, and
 * then the kernel would go on waiting for somebody to read.
 */
void ibx_monitor_stop(struct ibx_monitor *monitor)
{
	ibx_maps_visit(IBX_ALL_ADDRESSES, unwatch_any, monitor);
	ibx_monitor_await_changes(monitor);
	ibx_reader_stop(&monitor->reader);
	ibx_monitor_abandon(monitor);
}
