/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes, finds and divides segments. A segment is sparse: only pages that were touched cost memory.
 * Blocks come in powers of two, and a freed block gives its pages back.
 */
#include "segment.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include "report.h"

enum { SMALLEST_BLOCK = 256 };

struct sv_segment *sv_segment;

static int segment_fd = -1;
static uint64_t unused;
static uint32_t free_blocks[32];

static struct sv_segment *map(int fd)
{
	void *segment = mmap(NULL, SV_SEGMENT_SIZE, PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_NORESERVE, fd, 0);

	if (segment == MAP_FAILED) {
		sv_complain("cannot map 2 GiB of sparse shared memory (%m): see ulimit -v");
		return NULL;
	}
	/* A core dump would fill in every page. */
	madvise(segment, SV_SEGMENT_SIZE, MADV_DONTDUMP);
	madvise(segment, SV_SEGMENT_SIZE, MADV_DONTFORK);
	return segment;
}

int sv_segment_create(void)
{
	struct rlimit limit;
	char name[32];

	/* Growing a file past this limit raises a fatal signal. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < SV_SEGMENT_SIZE) {
		sv_complain(
			"the file size limit forbids 2 GiB of sparse shared memory: see ulimit -f");
		return EFBIG;
	}
	snprintf(name, sizeof(name), "softverbs-%d", getpid());
	segment_fd = memfd_create(name, MFD_CLOEXEC);
	if (segment_fd < 0 || ftruncate(segment_fd, SV_SEGMENT_SIZE)) {
		sv_complain("cannot make shared memory with memfd_create: %m");
		return errno;
	}
	sv_segment = map(segment_fd);
	if (!sv_segment)
		return ENOMEM;
	sv_segment->address = (uintptr_t)sv_segment;
	unused = sizeof(*sv_segment);
	memset(free_blocks, 0, sizeof(free_blocks));
	return 0;
}

void sv_segment_destroy(void)
{
	if (sv_segment)
		sv_segment_detach(sv_segment);
	if (segment_fd >= 0)
		close(segment_fd);
	sv_segment = NULL;
	segment_fd = -1;
}

/* Through /proc and not by passing the descriptor, so that the owner need not be running. */
static int open_segment(pid_t pid)
{
	char path[32], wanted[48], target[48];
	int fd = -1, error = ESRCH;
	int length = snprintf(wanted, sizeof(wanted), "/memfd:softverbs-%d ", pid);
	struct dirent *entry;
	DIR *directory;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	directory = opendir(path);
	if (!directory)
		return -1;
	while ((entry = readdir(directory))) {
		ssize_t found = readlinkat(dirfd(directory), entry->d_name, target, sizeof(target));

		if (found < 0 && errno == EACCES) {
			error = EACCES;
			break;
		}
		if (found >= length && !memcmp(target, wanted, length)) {
			fd = openat(dirfd(directory), entry->d_name, O_RDWR | O_CLOEXEC);
			error = errno;
			break;
		}
	}
	closedir(directory);
	errno = error;
	return fd;
}

static int try_memory(pid_t pid, const struct sv_segment *segment)
{
	char byte;
	struct iovec local = { &byte, 1 }, remote = { (void *)segment->address, 1 };

	if (process_vm_readv(pid, &local, 1, &remote, 1, 0) == 1)
		return 0;
	if (errno == ESRCH || errno == EFAULT)
		return ESRCH;
	sv_complain(
		"process_vm_readv on process %d is forbidden (%m): the device needs kernel.yama.ptrace_scope at 0 or 1, and a seccomp policy that allows process_vm_readv and process_vm_writev",
		pid);
	return EPERM;
}

int sv_segment_attach(pid_t pid, struct sv_segment **segment)
{
	int fd = open_segment(pid), error;
	struct sv_segment *mapped;

	if (fd < 0) {
		if (errno == ENOENT || errno == ESRCH)
			return ESRCH;
		sv_complain(
			"cannot open the shared memory in /proc/%d/fd (%m): unless that process is exiting, it must be dumpable and in this user namespace",
			pid);
		return EPERM;
	}
	mapped = map(fd);
	close(fd);
	if (!mapped)
		return ENOMEM;
	error = try_memory(pid, mapped);
	if (error)
		sv_segment_detach(mapped);
	else
		*segment = mapped;
	return error;
}

void sv_segment_detach(struct sv_segment *segment)
{
	munmap(segment, SV_SEGMENT_SIZE);
}

static size_t block_size(size_t size)
{
	return sv_power_of_two(sv_max(size, SMALLEST_BLOCK));
}

void *sv_segment_allocate(size_t size)
{
	size_t bytes = block_size(size), alignment = sv_min(bytes, getpagesize());
	uint32_t *list = &free_blocks[__builtin_ctzll(bytes)];
	uint64_t offset = (unused + alignment - 1) & ~(alignment - 1);

	if (*list) {
		uint32_t *block = sv_at(sv_segment, *list);

		*list = *block;
		*block = 0;
		return block;
	}
	if (offset + bytes > SV_SEGMENT_SIZE)
		return sv_refuse(NULL, "the queues of one process must fit in 2 GiB");
	unused = offset + bytes;
	return sv_at(sv_segment, offset);
}

void sv_segment_free(void *block, size_t size)
{
	size_t bytes = block_size(size);
	uint32_t *list = &free_blocks[__builtin_ctzll(bytes)];

	if (bytes <= (size_t)getpagesize() || madvise(block, bytes, MADV_REMOVE))
		memset(block, 0, bytes);
	*(uint32_t *)block = *list;
	*list = sv_offset(sv_segment, block);
}
