// SPDX-License-Identifier: BSD-2-Clause
#include "replace.h"

#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

uint8_t *make_mapping(void)
{
	return map_apart(BUFFER_SIZE);
}

static uint8_t *make_two_mappings(void)
{
	uint8_t *bytes = make_mapping();

	must(madvise(bytes, PAGE_LIMIT, MADV_DONTDUMP));
	return bytes;
}

static uint8_t *make_on_heap(void)
{
	check(__libc_mallopt(M_MMAP_THRESHOLD, 2 * BUFFER_SIZE));
	return __libc_malloc(BUFFER_SIZE);
}

static uint8_t *make_at_break(void)
{
	return sbrk(BUFFER_SIZE);
}

void map_afresh(uint8_t *bytes)
{
	must(munmap(bytes, BUFFER_SIZE));
	map_again(bytes, BUFFER_SIZE);
}

static void unmap_by_system_call(uint8_t *bytes)
{
	must(syscall(SYS_munmap, bytes, BUFFER_SIZE));
	check_eq(syscall(SYS_mmap, bytes, BUFFER_SIZE, WRITABLE, PRIVATE | MAP_FIXED, -1, 0),
		 bytes);
}

static void map_over_end(uint8_t *bytes)
{
	uint8_t *last = bytes + BUFFER_SIZE - getpagesize();

	check_eq(mmap(last, 1, WRITABLE, PRIVATE | MAP_FIXED, -1, 0), last);
}

static void move(uint8_t *from, uint8_t *to, int flags)
{
	check_eq(mremap(from, BUFFER_SIZE, BUFFER_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to),
		 to);
}

static void move_away(uint8_t *bytes)
{
	move(bytes, make_mapping(), 0);
	map_again(bytes, BUFFER_SIZE);
}

static void move_pages_away(uint8_t *bytes)
{
	move(bytes, make_mapping(), MREMAP_DONTUNMAP);
}

static void have_watched(uint8_t *bytes)
{
	if (endpoint_type == FI_EP_RDM)
		registrations_for(WRITEMSG, bytes, BUFFER_SIZE);
}

/* From a mapping that is watched too, so that only an event can tell. */
static void move_over(uint8_t *bytes)
{
	uint8_t *other = make_mapping();

	have_watched(other);
	move(other, bytes, 0);
}

static void shrink_and_grow(uint8_t *bytes)
{
	check_eq(mremap(bytes, BUFFER_SIZE, PAGE_LIMIT, 0), bytes);
	check_eq(mremap(bytes, PAGE_LIMIT, BUFFER_SIZE, 0), bytes);
}

void discard_page(uint8_t *bytes)
{
	must(madvise(bytes + PAGE_LIMIT, 1, MADV_DONTNEED));
}

static void trim_heap(uint8_t *bytes)
{
	__libc_free(bytes);
	malloc_trim(0);
}

/* A heap that has grown past the buffer cannot give it back. */
static void lower_break(uint8_t *bytes)
{
	if (sbrk(0) == bytes + BUFFER_SIZE)
		sbrk(-BUFFER_SIZE);
}

static void attach_segment(uint8_t *bytes)
{
	int id = shmget(IPC_PRIVATE, PAGE_LIMIT, 0600);

	check_eq(shmat(id, bytes + PAGE_LIMIT, SHM_REMAP), bytes + PAGE_LIMIT);
	must(shmctl(id, IPC_RMID, NULL));
}

/* And afterwards the new pages come to be watched, for the sake of another buffer. */
static void attach_and_detach(uint8_t *bytes)
{
	attach_segment(bytes);
	must(shmdt(bytes + PAGE_LIMIT));
	map_again(bytes + PAGE_LIMIT, PAGE_LIMIT);
	map_again(bytes + BUFFER_SIZE, PAGE_LIMIT);
	have_watched(bytes + PAGE_LIMIT);
	must(munmap(bytes + BUFFER_SIZE, PAGE_LIMIT));
}

#define REPLACEMENT(make, replace, ...) \
	{ \
#replace, make, replace, __VA_ARGS__ \
	}

const struct replacement replacements[] = {
	REPLACEMENT(make_mapping, map_afresh),
	REPLACEMENT(make_mapping, unmap_by_system_call),
	REPLACEMENT(make_two_mappings, map_over_end),
	REPLACEMENT(make_mapping, move_away),
	REPLACEMENT(make_mapping, move_pages_away),
	REPLACEMENT(make_mapping, move_over),
	REPLACEMENT(make_mapping, shrink_and_grow),
	REPLACEMENT(make_mapping, discard_page),
	REPLACEMENT(make_on_heap, trim_heap, true),
	REPLACEMENT(make_at_break, lower_break, true),
	REPLACEMENT(make_two_mappings, attach_segment, false, true),
	REPLACEMENT(make_two_mappings, attach_and_detach, false, true),
};
