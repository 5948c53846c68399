// SPDX-License-Identifier: BSD-2-Clause
#include "link/shm/lifeline.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "link/shm/arena.h"
#include "verbs/status.h"

static_assert(!offsetof(pthread_mutex_t, __data.__lock), "the kernel's word comes first");

static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

static pthread_mutex_t *lifeline;
static int descriptor = -1;
static size_t users;

static int create(void)
{
	int fd = ibx_memfd_create("ibx-lifeline", sizeof(pthread_mutex_t)), ret;
	pthread_mutexattr_t attr;

	if (fd < 0)
		return fd;
	lifeline = mmap(NULL, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (lifeline == MAP_FAILED) {
		ret = ibx_errno("mmap");
		close(fd);
		return ret;
	}
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(lifeline, &attr);
	pthread_mutexattr_destroy(&attr);
	/* Not pthread_mutex_lock(), which checkers would put in an order with all later locks. */
	(void)pthread_mutex_trylock(lifeline);
	return fd;
}

int ibx_lifeline_open(void)
{
	int ret;

	pthread_mutex_lock(&opening);
	if (descriptor < 0)
		descriptor = create();
	ret = descriptor;
	if (ret >= 0) {
		users++;
		ibx_lifeline_hold();
	}
	pthread_mutex_unlock(&opening);
	return ret;
}

/* Only its holder can take it out of that thread's list, so it stays if that is another. */
void ibx_lifeline_close(void)
{
	pthread_mutex_lock(&opening);
	ibx_lifeline_hold();
	if (!--users && lifeline->__data.__owner == gettid()) {
		pthread_mutex_unlock(lifeline);
		pthread_mutex_destroy(lifeline);
		munmap(lifeline, sizeof(pthread_mutex_t));
		close(descriptor);
		descriptor = -1;
	}
	pthread_mutex_unlock(&opening);
}

void ibx_lifeline_hold(void)
{
	if (!ibx_lifeline_is_held((void *)lifeline) &&
	    pthread_mutex_trylock(lifeline) == EOWNERDEAD)
		pthread_mutex_consistent(lifeline);
}
