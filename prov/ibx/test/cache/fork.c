// SPDX-License-Identifier: BSD-2-Clause
/* Children of a process that has cached registrations. */
#define ABOUT_THE_DEVICE true

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "transfer.h"

static uint8_t *bytes;
static int go[2];

static void use_own_cache(int unused)
{
	char word;

	check_eq(read(go[0], &word, 1), 1);
	expect_filled(bytes, BUFFER_SIZE, 1);
	must(madvise(bytes, BUFFER_SIZE, MADV_DONTNEED));
	/* A kernel's device takes no work from a child through the context that librdmacm keeps. */
	if (device_pins())
		_exit(0);
	near = far = (struct side){ 0 };
	connect_for_cache();
	FOR_CACHED_CALLS(call)
	{
		expect_cached(*call, bytes, BUFFER_SIZE);
		must(madvise(bytes, BUFFER_SIZE, MADV_DONTNEED));
		check(registrations_for(*call, bytes, BUFFER_SIZE));
	}
	close_pair();
	/* What the parent had open is no leak of the child's. */
	_exit(0);
}

/* Stores after a fork copy any page that the two still share. */
TEST(cache_fork, parent_and_child_each_keep_their_bytes_and_have_a_cache)
{
	pid_t child;

	bytes = map_apart(BUFFER_SIZE);
	connect_for_cache();
	FOR_CACHED_CALLS(call)
	expect_cached(*call, bytes, BUFFER_SIZE);
	fill(bytes, BUFFER_SIZE, 1);
	must(pipe(go));
	child = start_child(use_own_cache, 0);
	FOR_CACHED_CALLS(call)
	check_eq(registrations_for(*call, bytes, BUFFER_SIZE), 0);
	check_eq(write(go[1], "", 1), 1);
	must(reap(child));
	check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 0);
	must(madvise(bytes, BUFFER_SIZE, MADV_DONTNEED));
	check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE), 1);
}

static void read_bytes(int unused)
{
	expect_filled(bytes, BUFFER_SIZE, 1);
	_exit(0);
}

/* libibverbs then keeps registered pages out of a child. */
TEST(cache_fork, a_child_has_every_buffer_that_is_not_in_use_under_ibv_fork_init)
{
	must(setenv("RDMAV_FORK_SAFE", "1", true));
	bytes = map_apart(BUFFER_SIZE);
	connect_for_cache();
	registrations_for(WRITEMSG, bytes, BUFFER_SIZE);
	fill(bytes, BUFFER_SIZE, 1);
	must(reap(start_child(read_bytes, 0)));
}

/* Such a child keeps the userfaultfd open, with nobody to read it. */
TEST(cache_fork, memory_can_be_freed_after_the_close_while_a_raw_child_lives)
{
	pid_t child;

	bytes = map_apart(BUFFER_SIZE);
	connect_for_cache();
	expect_cached(WRITEMSG, bytes, BUFFER_SIZE);
	child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child) {
		syscall(SYS_nanosleep, &(struct timespec){ PATIENCE_MS / 1000 }, NULL);
		syscall(SYS_exit, 0);
	}
	check(child > 0);
	close_pair();
	must(munmap(bytes, BUFFER_SIZE));
	must(kill(child, SIGKILL));
	check_eq(reap(child), SIGKILL);
}
