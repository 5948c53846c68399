// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

/* A fork waits for the lock, so nothing is called under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibx_list all = { &all, &all };

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void give_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* The numbers stay taken, in case the child closes the objects that had them. */
static void replace_in_child(void)
{
	int nothing = open("/", O_PATH | O_CLOEXEC);

	IBX_LIST_FOREACH(at, &all) {
		int fd = ((struct ibx_private_fd *)at)->fd;

		if (dup3(nothing, fd, O_CLOEXEC) < 0)
			close(fd);
		ibx_list_leave(at);
	}
	close(nothing);
	give_lock();
}

static void watch_forks(void)
{
	pthread_atfork(take_lock, give_lock, replace_in_child);
}

void ibx_private_fd_start(struct ibx_private_fd *private, int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	private->fd = fd;
	take_lock();
	ibx_list_append(&all, &private->list);
	give_lock();
}

void ibx_private_fd_stop(struct ibx_private_fd *private)
{
	take_lock();
	ibx_list_remove(&private->list);
	give_lock();
}
