// SPDX-License-Identifier: BSD-2-Clause
#include "link/shm/arena.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "log.h"
#include "verbs/status.h"

int ibx_memfd_create(const char *name, size_t size)
{
	struct rlimit limit;
	int fd, ret;

	/* To exceed that is a signal. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < size)
		return ibx_fail(FI_ENOSPC, EP_CTRL, "shared memory needs a ulimit -f of %zu KiB",
				size / 1024);
	fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (fd < 0)
		return ibx_errno("memfd_create");
	if (!ftruncate(fd, size) && !fallocate(fd, 0, 0, 1) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return fd;
	ret = ibx_errno("sizing a memfd");
	close(fd);
	return ret;
}

/* A child has no use for it, and a core dump would fill in all of its holes. */
static void keep_to_ourselves(char *arena)
{
	madvise(arena, IBX_ARENA_SIZE, MADV_DONTFORK);
	madvise(arena, IBX_ARENA_SIZE, MADV_DONTDUMP);
}

int ibx_arena_open(struct ibx_arena *arena)
{
	int fd = ibx_memfd_create("ibx-arena", IBX_ARENA_SIZE), ret;
	char *bytes;

	if (fd < 0)
		return fd;
	bytes = mmap(NULL, IBX_ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED) {
		ret = ibx_errno("mmap");
		close(fd);
		return ret;
	}
	keep_to_ourselves(bytes);
	*arena = (struct ibx_arena){ bytes, fd, IBX_ARENA_START };
	return 0;
}

void ibx_arena_close(struct ibx_arena *arena)
{
	if (!arena->bytes)
		return;
	munmap(arena->bytes, IBX_ARENA_SIZE);
	close(arena->fd);
	arena->bytes = NULL;
}

bool ibx_blocks_grow(struct ibx_blocks *blocks, struct ibx_arena *arena)
{
	uint32_t *unused =
		reallocarray(blocks->unused, ibx_round_up_pow2(blocks->count + 1), sizeof(*unused));

	if (!unused)
		return false;
	blocks->unused = unused;
	/* A page that the kernel could not supply at its first use would be a signal. */
	if (blocks->size > IBX_ARENA_SIZE - arena->end ||
	    fallocate(arena->fd, 0, arena->end, blocks->size))
		return false;
	blocks->count++;
	ibx_blocks_give(blocks, arena->end);
	arena->end += blocks->size;
	return true;
}

/* So no access to it can end in a signal. Huge pages could run out. */
static bool is_firm(int fd, off_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs system;
	struct stat file;

	return seals >= 0 && seals & F_SEAL_SHRINK && !fstat(fd, &file) && file.st_size >= size &&
	       !fstatfs(fd, &system) && system.f_type == TMPFS_MAGIC;
}

const char *ibx_arena_view_open(struct ibx_arena_view *view, const struct ibx_greeting *greeting,
				int arena, int lifeline)
{
	uint32_t offset = greeting->ring_offset;
	char *bytes;

	if (offset < IBX_ARENA_START || offset > IBX_ARENA_SIZE - sizeof(struct ibx_ring) ||
	    offset % IBX_LINE_PAIR || greeting->bell_bit >= IBX_BELL_BITS)
		return "its ring or its bit of the bell is out of range";
	if (!is_firm(arena, IBX_ARENA_SIZE) || !is_firm(lifeline, sizeof(*view->lifeline)))
		return "its memory is missing, too small or not sealed";
	bytes = mmap(NULL, IBX_ARENA_SIZE, PROT_READ, MAP_SHARED, arena, 0);
	if (bytes == MAP_FAILED)
		return "its memory cannot be mapped";
	if (mprotect(bytes, sizeof(struct ibx_bell), PROT_READ | PROT_WRITE) ||
	    mmap(bytes + IBX_LIFELINE_OFFSET, sizeof(*view->lifeline), PROT_READ,
		 MAP_SHARED | MAP_FIXED, lifeline, 0) == MAP_FAILED) {
		munmap(bytes, IBX_ARENA_SIZE);
		return "its bell or its lifeline cannot be mapped";
	}
	keep_to_ourselves(bytes);
	*view = (struct ibx_arena_view){ bytes, (void *)(bytes + offset),
					 (void *)(bytes + IBX_LIFELINE_OFFSET),
					 UINT64_C(1) << greeting->bell_bit };
	return NULL;
}

void ibx_arena_view_close(struct ibx_arena_view *view)
{
	if (view->arena)
		munmap(view->arena, IBX_ARENA_SIZE);
	*view = (struct ibx_arena_view){ 0 };
}
