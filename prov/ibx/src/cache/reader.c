// SPDX-License-Identifier: BSD-2-Clause
/*
 * The process shares our memory and nothing else, sends no SIGCHLD, and is hidden from wait() and
 * from a debugger. It borrows the stack and the errno of its parent thread. It calls the kernel
 * through syscall() alone: a breakpoint in read() or poll() would kill it.
 */
#include "cache/reader.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "compiler.h"
#include "thread.h"

#define NO_SANITIZER __attribute__((no_sanitize("address", "thread")))
#define ALLOW(call) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

enum { BATCH = 16, STACK_SIZE = 32768, DRAIN_NS = 1000000 };

/* NOLINTNEXTLINE(bugprone-reserved-identifier): clone(), which sanitizers would take for fork(). */
int __clone(int (*run)(void *), void *stack, int flags, void *arg, ...);

atomic_uint ibx_page_changes;

NO_SANITIZER static void record(struct ibx_reader *reader, uintptr_t start, uintptr_t end,
				enum ibx_change change)
{
	unsigned int head = reader->head;

	if (head - reader->tail == IBX_READER_RING) {
		reader->overflowed = true;
		return;
	}
	reader->ring[head % IBX_READER_RING] = (struct ibx_page_event){ { start, end }, change };
	reader->head = head + 1;
}

/* No page is ever protected, so there are no faults among them. */
NO_SANITIZER static void read_events(struct ibx_reader *reader)
{
	struct uffd_msg batch[BATCH];
	ssize_t size;

	reader->passes++;
	ibx_page_changes++;
	size = syscall(SYS_read, reader->events, batch, sizeof(batch));
	for (const struct uffd_msg *at = batch; size > 0; at++, size -= sizeof(*at)) {
		if (at->event == UFFD_EVENT_REMAP) {
			record(reader, at->arg.remap.from, at->arg.remap.from + at->arg.remap.len,
			       IBX_UNMAPPED);
			record(reader, at->arg.remap.to, at->arg.remap.to + at->arg.remap.len,
			       IBX_MOVED_HERE);
		} else {
			record(reader, at->arg.remove.start, at->arg.remove.end,
			       at->event == UFFD_EVENT_REMOVE ? IBX_DISCARDED : IBX_UNMAPPED);
		}
	}
	reader->passes++;
	syscall(SYS_write, reader->news, &(uint64_t){ 1 }, sizeof(uint64_t));
}

/* To lose events costs every registration its pages, so whoever floods the ring is slowed down. */
NO_SANITIZER static void let_ring_drain(const struct ibx_reader *reader)
{
	if (reader->head - reader->tail > IBX_READER_RING / 2)
		syscall(SYS_ppoll, NULL, 0L, &(struct timespec){ .tv_nsec = DRAIN_NS }, NULL, 0L);
}

/* Its copies would keep the application's connections, pipes and files open. */
NO_SANITIZER static void close_other_descriptors(const struct ibx_reader *reader)
{
	const int kept[] = { reader->events, reader->news, reader->stop[0] };
	unsigned int first = 0, next;

	do {
		next = UINT32_MAX;
		for (size_t i = 0; i < ibx_count(kept); i++)
			if ((unsigned int)kept[i] >= first && (unsigned int)kept[i] < next)
				next = kept[i];
		if (first < next)
			syscall(SYS_close_range, first, next - 1, 0);
		first = next + 1;
	} while (first);
}

/* If the application gives up its privileges, it must not find them again in this process. */
NO_SANITIZER static void forbid_other_calls(void)
{
	static struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ALLOW(SYS_ppoll),
		ALLOW(SYS_read),
		ALLOW(SYS_write),
		ALLOW(SYS_exit),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
	};

	syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L);
	syscall(SYS_prctl, PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER,
		&(struct sock_fprog){ ibx_count(rules), rules });
}

/* When we exit or exec, the pipe closes. The signal is for when a child of ours holds it open. */
NO_SANITIZER static int listen_to_kernel(void *arg)
{
	struct ibx_reader *reader = arg;
	struct pollfd fds[] = { { reader->events, POLLIN, 0 }, { reader->stop[0], POLLIN, 0 } };

	syscall(SYS_prctl, PR_SET_PDEATHSIG, (long)SIGKILL);
	close_other_descriptors(reader);
	forbid_other_calls();
	while (syscall(SYS_ppoll, fds, ibx_count(fds), NULL, NULL, 0L) < 0 || !fds[1].revents) {
		let_ring_drain(reader);
		read_events(reader);
	}
	return 0;
}

/* Somebody may kill the process, and the next munmap() would then wait for ever. */
NO_SANITIZER static void *keep_reading(void *arg)
{
	_Alignas(16) char stack[STACK_SIZE];
	struct ibx_reader *reader = arg;

	for (bool first = true;; first = false) {
		pid_t process = __clone(listen_to_kernel, stack + sizeof(stack),
					CLONE_VM | CLONE_UNTRACED, reader);
		int status = 0;

		if (first) {
			reader->error = process < 0 ? errno : 0;
			sem_post(&reader->started);
		}
		if (process < 0 && first)
			return NULL;
		if (process < 0) {
			sched_yield();
			continue;
		}
		while (syscall(SYS_wait4, process, &status, __WCLONE, NULL) < 0 && errno == EINTR)
			;
		if (WIFEXITED(status))
			break;
		if (reader->passes % 2) {
			reader->overflowed = true;
			reader->passes++;
		}
	}
	/* A thread that ends discards its stack, and nobody is left to read that event. */
	close(reader->events);
	reader->events = -1;
	return NULL;
}

int ibx_reader_start(struct ibx_reader *reader)
{
	int ret;

	sem_init(&reader->started, 0, 0);
	ret = -ibx_thread_start(&reader->thread, "ibx-monitor", keep_reading, reader);
	if (ret)
		return ret;
	while (sem_wait(&reader->started))
		;
	if (reader->error)
		pthread_join(reader->thread, NULL);
	return reader->error;
}

void ibx_reader_stop(struct ibx_reader *reader)
{
	while (write(reader->stop[1], "", 1) < 0 && errno == EINTR)
		;
	pthread_join(reader->thread, NULL);
}
