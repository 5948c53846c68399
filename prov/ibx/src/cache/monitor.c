// SPDX-License-Identifier: BSD-2-Clause
#include "cache/monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compiler.h"
#include "log.h"
#include "thread.h"

enum { RING_SIZE = 1024, BATCH = 16 };

#define EVERYTHING ((struct ibx_range){ 0, UINTPTR_MAX })

/* It has a mapping of its own, on whose first page the kernel is tried. */
struct ibx_monitor {
	atomic_int events;
	int stop, news;
	pthread_t thread;
	/* Odd while events may have been read that are not yet in the ring. */
	atomic_uint passes;
	atomic_uint head, tail;
	atomic_bool overflowed;
	struct ibx_range ring[RING_SIZE];
};

static void record(struct ibx_monitor *monitor, uintptr_t start, uintptr_t end)
{
	unsigned int head = monitor->head;

	if (head - monitor->tail == RING_SIZE) {
		monitor->overflowed = true;
		return;
	}
	monitor->ring[head % RING_SIZE] = (struct ibx_range){ start, end };
	monitor->head = head + 1;
}

/* No page is ever protected, so there are no faults among them. */
static void read_events(struct ibx_monitor *monitor)
{
	struct uffd_msg batch[BATCH];
	ssize_t size;

	monitor->passes++;
	size = read(monitor->events, batch, sizeof(batch));
	for (const struct uffd_msg *at = batch; size > 0; at++, size -= sizeof(*at)) {
		if (at->event == UFFD_EVENT_REMAP) {
			record(monitor, at->arg.remap.from, at->arg.remap.from + at->arg.remap.len);
			record(monitor, at->arg.remap.to, at->arg.remap.to + at->arg.remap.len);
		} else {
			record(monitor, at->arg.remove.start, at->arg.remove.end);
		}
	}
	monitor->passes++;
}

static void *listen_to_kernel(void *arg)
{
	struct ibx_monitor *monitor = arg;
	struct pollfd fds[] = { { monitor->events, POLLIN, 0 }, { monitor->stop, POLLIN, 0 } };

	while (poll(fds, ibx_count(fds), -1) < 0 || !fds[1].revents) {
		read_events(monitor);
		ibx_monitor_wake(monitor);
	}
	/* A thread that ends discards its stack, and this one cannot wait for itself. */
	close(atomic_exchange(&monitor->events, -1));
	return NULL;
}

void ibx_monitor_report(struct ibx_monitor *monitor, void (*changed)(struct ibx_range range))
{
	unsigned int pass = monitor->passes;

	/* Reading an event frees its thread, which may get here first. A pass never blocks. */
	while (pass % 2 && monitor->passes == pass)
		sched_yield();
	if (monitor->overflowed && atomic_exchange(&monitor->overflowed, false))
		changed(EVERYTHING);
	for (unsigned int head = monitor->head; monitor->tail != head; monitor->tail++)
		changed(monitor->ring[monitor->tail % RING_SIZE]);
}

void ibx_monitor_wait(struct ibx_monitor *monitor, int timeout)
{
	eventfd_t count;

	if (poll(&(struct pollfd){ monitor->news, POLLIN, 0 }, 1, timeout) > 0)
		eventfd_read(monitor->news, &count);
}

void ibx_monitor_wake(struct ibx_monitor *monitor)
{
	eventfd_write(monitor->news, 1);
}

static struct uffdio_range kernel_range(struct ibx_range range)
{
	return (struct uffdio_range){ range.start, range.end - range.start };
}

/* Write-protect mode, with nothing protected, gives the events and leaves faults to the kernel. */
bool ibx_monitor_watch(struct ibx_monitor *monitor, struct ibx_range mapping)
{
	struct uffdio_register request = { kernel_range(mapping), UFFDIO_REGISTER_MODE_WP, 0 };

	return !ioctl(monitor->events, UFFDIO_REGISTER, &request);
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

	if (!ioctl(monitor->events, UFFDIO_CONTINUE, &request))
		return IBX_UNWATCHED;
	return errno == EINVAL ? IBX_WATCHED : errno == EAGAIN ? IBX_CHANGING : IBX_UNWATCHED;
}

static struct ibx_range own_page(const struct ibx_monitor *monitor)
{
	return (struct ibx_range){ (uintptr_t)monitor, (uintptr_t)monitor + getpagesize() };
}

/* Returns NULL, or the step that failed. */
static const char *open_descriptors(struct ibx_monitor *monitor)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP,
	};

	monitor->stop = monitor->news = -1;
	/* In user mode only, it needs no privilege. */
	monitor->events = syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (monitor->events < 0 || ioctl(monitor->events, UFFDIO_API, &api))
		return "userfaultfd";
	if ((monitor->stop = eventfd(0, EFD_CLOEXEC)) < 0 ||
	    (monitor->news = eventfd(0, EFD_CLOEXEC)) < 0)
		return "eventfd";
	return NULL;
}

/* A kernel before 5.13 says EINVAL to every probe, and some processors lack write-protect mode. */
static const char *try_kernel(struct ibx_monitor *monitor)
{
	if (ibx_monitor_probe(monitor, own_page(monitor)) != IBX_UNWATCHED)
		return "UFFDIO_CONTINUE";
	if (!ibx_monitor_watch(monitor, own_page(monitor)))
		return "UFFDIO_REGISTER_MODE_WP";
	if (ibx_monitor_probe(monitor, own_page(monitor)) != IBX_WATCHED)
		return "UFFDIO_CONTINUE";
	return NULL;
}

static void unwatch(struct ibx_monitor *monitor, struct ibx_range range)
{
	struct uffdio_range request = kernel_range(range);

	ioctl(monitor->events, UFFDIO_UNREGISTER, &request);
}

void ibx_monitor_abandon(struct ibx_monitor *monitor)
{
	const int fds[] = { monitor->events, monitor->stop, monitor->news };

	for (size_t i = 0; i < ibx_count(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	munmap(monitor, sizeof(*monitor));
}

struct ibx_monitor *ibx_monitor_start(void)
{
	struct ibx_monitor *monitor = mmap(NULL, sizeof(*monitor), PROT_READ | PROT_WRITE,
					   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	const char *failed;

	if (monitor == MAP_FAILED) {
		ibx_errno("mmap");
		return NULL;
	}
	if ((failed = open_descriptors(monitor)) || (failed = try_kernel(monitor)))
		ibx_warn(MR, "registrations are not cached: %s: %s", failed, strerror(errno));
	unwatch(monitor, own_page(monitor));
	if (!failed &&
	    !ibx_thread_start(&monitor->thread, "ibx-monitor", listen_to_kernel, monitor))
		return monitor;
	ibx_monitor_abandon(monitor);
	return NULL;
}

/* Some kernels let one userfaultfd unregister another's mapping, but none lets it register one. */
static bool unwatch_if_ours(const struct ibx_mapping *mapping, void *monitor)
{
	if (mapping->anonymous && ibx_monitor_probe(monitor, mapping->range) != IBX_UNWATCHED &&
	    ibx_monitor_watch(monitor, mapping->range))
		unwatch(monitor, mapping->range);
	return true;
}

/*
 * Closing is not enough. A child that was made without fork() keeps a copy of the descriptor, and
 * then the kernel would go on waiting for somebody to read.
 */
void ibx_monitor_stop(struct ibx_monitor *monitor)
{
	ibx_maps_visit(EVERYTHING, unwatch_if_ours, monitor);
	while (ibx_monitor_probe(monitor, own_page(monitor)) == IBX_CHANGING)
		sched_yield();
	eventfd_write(monitor->stop, 1);
	pthread_join(monitor->thread, NULL);
	ibx_monitor_abandon(monitor);
}
