/* SPDX-License-Identifier: BSD-2-Clause */
/* Names and links. One mutex guards every link; no other lock is taken under it. */
#include "link.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "node.h"
#include "report.h"
#include "segment.h"

struct sv_unsent {
	STAILQ_ENTRY(sv_unsent) entry;
	struct sv_message message;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, sv_link) links;

void sv_name_expand(const char *name, char full[SV_NAME_SIZE])
{
	snprintf(full, SV_NAME_SIZE, "softverbs%d/%u/%.70s", SV_LAYOUT_VERSION, geteuid(), name);
}

static int open_socket(const char *name, bool claim)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t length;

	if (fd < 0) {
		sv_complain("cannot make a Unix socket: %m");
		return -errno;
	}
	sv_name_expand(name, address.sun_path + 1);
	length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
	if (!(claim ? bind(fd, (struct sockaddr *)&address, length) :
		      connect(fd, (struct sockaddr *)&address, length)))
		return fd;
	error = errno;
	if (error == EACCES || error == EPERM)
		sv_complain("the system forbids abstract Unix sockets: %m");
	close(fd);
	return -error;
}

static bool same_user(int fd, pid_t *pid)
{
	struct ucred other;
	socklen_t length = sizeof(other);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &length) || other.uid != geteuid())
		return false;
	*pid = other.pid;
	return true;
}

int sv_name_claim(const char *name)
{
	return open_socket(name, true);
}

int sv_name_connect(const char *name, pid_t *pid)
{
	int fd = open_socket(name, false);

	if (fd < 0)
		return fd;
	if (!same_user(fd, pid)) {
		close(fd);
		return -ECONNREFUSED;
	}
	if (!*pid) {
		sv_complain(
			"the peer is in another PID namespace, where its memory cannot be reached");
		close(fd);
		return -EPERM;
	}
	return fd;
}

struct sv_link *sv_link_open(int fd)
{
	struct sv_link *link = calloc(1, sizeof(*link));

	pthread_mutex_lock(&mutex);
	if (link && !sv_node_watch(EPOLL_CTL_ADD, fd, EPOLLIN, link)) {
		link->fd = fd;
		/* The second reference is the service thread's, until it closes the link. */
		link->references = 2;
		STAILQ_INIT(&link->unsent);
		LIST_INSERT_HEAD(&links, link, entry);
	} else {
		free(link);
		link = NULL;
		close(fd);
	}
	pthread_mutex_unlock(&mutex);
	return link;
}

void sv_link_put(struct sv_link *link)
{
	pthread_mutex_lock(&mutex);
	if (!--link->references) {
		LIST_REMOVE(link, entry);
		free(link);
	}
	pthread_mutex_unlock(&mutex);
}

int sv_links_accept(int listener)
{
	for (;;) {
		int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
		struct sv_link *link;
		pid_t pid;

		if (fd < 0)
			return errno == EAGAIN ? 0 : errno;
		if (!same_user(fd, &pid)) {
			close(fd);
			continue;
		}
		link = sv_link_open(fd);
		if (link)
			sv_link_put(link);
	}
}

/* Returns false if the message must be offered again. */
static bool transmit(const struct sv_link *link, const struct sv_message *message)
{
	return send(link->fd, message, sizeof(*message), MSG_NOSIGNAL) >= 0 ||
	       (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM);
}

void sv_link_send(struct sv_link *link, const struct sv_message *message)
{
	pthread_mutex_lock(&mutex);
	if (link->fd >= 0 && !(STAILQ_EMPTY(&link->unsent) && transmit(link, message))) {
		struct sv_unsent *unsent = malloc(sizeof(*unsent));

		if (unsent) {
			unsent->message = *message;
			STAILQ_INSERT_TAIL(&link->unsent, unsent, entry);
			sv_node_watch(EPOLL_CTL_MOD, link->fd, EPOLLIN | EPOLLOUT, link);
		} else {
			sv_complain("out of memory: a message to another process is lost");
		}
	}
	pthread_mutex_unlock(&mutex);
}

static void drop_first(struct sv_link *link)
{
	struct sv_unsent *unsent = STAILQ_FIRST(&link->unsent);

	STAILQ_REMOVE_HEAD(&link->unsent, entry);
	free(unsent);
}

void sv_link_flush(struct sv_link *link)
{
	pthread_mutex_lock(&mutex);
	while (!STAILQ_EMPTY(&link->unsent) &&
	       transmit(link, &STAILQ_FIRST(&link->unsent)->message))
		drop_first(link);
	if (STAILQ_EMPTY(&link->unsent))
		sv_node_watch(EPOLL_CTL_MOD, link->fd, EPOLLIN, link);
	pthread_mutex_unlock(&mutex);
}

int sv_link_receive(struct sv_link *link, struct sv_message *message)
{
	ssize_t length;

	pthread_mutex_lock(&mutex);
	length = recv(link->fd, message, sizeof(*message), 0);
	/* A reset is reported once, ahead of the messages that were sent before it. */
	if (length < 0 && errno == ECONNRESET)
		length = recv(link->fd, message, sizeof(*message), 0);
	pthread_mutex_unlock(&mutex);
	if (length < 0 && errno == EAGAIN)
		return 0;
	return length == sizeof(*message) ? 1 : -1;
}

static void release_socket(struct sv_link *link)
{
	while (!STAILQ_EMPTY(&link->unsent))
		drop_first(link);
	if (link->fd >= 0)
		close(link->fd);
	link->fd = -1;
}

void sv_link_close(struct sv_link *link)
{
	pthread_mutex_lock(&mutex);
	/* Closing is not enough while a child that is about to exec shares the socket. */
	sv_node_watch(EPOLL_CTL_DEL, link->fd, 0, NULL);
	release_socket(link);
	pthread_mutex_unlock(&mutex);
	sv_link_put(link);
}

void sv_links_before_fork(void)
{
	pthread_mutex_lock(&mutex);
}

void sv_links_after_fork(bool child)
{
	if (child) {
		for (struct sv_link *link = LIST_FIRST(&links), *next; link; link = next) {
			next = LIST_NEXT(link, entry);
			release_socket(link);
			free(link);
		}
		LIST_INIT(&links);
	}
	pthread_mutex_unlock(&mutex);
}
