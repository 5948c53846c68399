// SPDX-License-Identifier: BSD-2-Clause
#include "shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <pthread.h>
#include <rdma/fabric.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "imports.h"

static atomic_int countdown;
static bool denying;

static bool strikes(const char *function)
{
	if (atomic_fetch_sub_explicit(&countdown, 1, memory_order_relaxed) == 1)
		fprintf(stderr, "planted fault in %s\n", function);
	else if (!denying)
		return false;
	errno = ENOMEM;
	return true;
}

/* Each is a type, a function, its result on failure, its parameters and its arguments. */
#define FOR_REQUESTS(X) \
	X(void *, malloc, NULL, (size_t a), (a)) \
	X(void *, calloc, NULL, (size_t a, size_t b), (a, b)) \
	X(void *, realloc, NULL, (void *a, size_t b), (a, b)) \
	X(void *, reallocarray, NULL, (void *a, size_t b, size_t c), (a, b, c)) \
	X(void *, aligned_alloc, NULL, (size_t a, size_t b), (a, b)) \
	X(int, posix_memalign, ENOMEM, (void **a, size_t b, size_t c), (a, b, c)) \
	X(char *, strdup, NULL, (const char *a), (a)) \
	X(void *, mmap, MAP_FAILED, (void *a, size_t b, int c, int d, int e, off_t f), \
	  (a, b, c, d, e, f)) \
	X(struct fi_info *, fi_dupinfo, NULL, (const struct fi_info *a), (a)) \
	X(void *, tsearch, NULL, (const void *a, void **b, comparison_fn_t c), (a, b, c)) \
	X(int, getentropy, -1, (void *a, size_t b), (a, b)) \
	X(int, eventfd, -1, (unsigned int a, int b), (a, b)) \
	X(int, timerfd_create, -1, (int a, int b), (a, b)) \
	X(int, epoll_create1, -1, (int a), (a)) \
	X(int, socket, -1, (int a, int b, int c), (a, b, c)) \
	X(int, accept4, -1, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d)) \
	X(int, memfd_create, -1, (const char *a, unsigned int b), (a, b)) \
	X(int, fallocate, -1, (int a, int b, off_t c, off_t d), (a, b, c, d)) \
	X(int, mprotect, -1, (void *a, size_t b, int c), (a, b, c)) \
	X(FILE *, fopen, NULL, (const char *a, const char *b), (a, b)) \
	X(int, getifaddrs, -1, (struct ifaddrs * *a), (a)) \
	X(int, getaddrinfo, EAI_MEMORY, \
	  (const char *a, const char *b, const struct addrinfo *c, struct addrinfo **d), \
	  (a, b, c, d)) \
	X(int, pthread_create, EAGAIN, \
	  (pthread_t * a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))

#define DEFINE(type, function, failure, parameters, arguments) \
	STAND_IN(type, function, parameters) \
	{ \
		return strikes(#function) ? (failure) : next_##function arguments; \
	}
#define INSTALL(type, function, ...) DIVERT(function);

FOR_REQUESTS(DEFINE)

	/* Only adding to a set takes memory. */
	STAND_IN(int, epoll_ctl, (int set, int action, int fd, struct epoll_event *event))
	{
		if (action == EPOLL_CTL_ADD && strikes("epoll_ctl"))
			return -1;
		return next_epoll_ctl(set, action, fd, event);
	}

/* For userfaultfd. The others come from the process that reads events, which no sanitizer knows. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static long own_syscall(long, ...);

STAND_IN(long, syscall, (long number, ...))
{
	va_list arguments;
	long at[6];

	va_start(arguments, number);
	for (int i = 0; i < 6; i++)
		at[i] = va_arg(arguments, long);
	va_end(arguments);
	if (number == SYS_userfaultfd && strikes("syscall"))
		return -1;
	return next_syscall(number, at[0], at[1], at[2], at[3], at[4], at[5]);
}

static void install(void)
{
	if (next_malloc)
		return;
	FOR_REQUESTS(INSTALL)
		DIVERT(epoll_ctl);
	DIVERT(syscall);
}

void plant_shortage(int occasion)
{
	install();
	countdown = occasion;
}

void deny_memory(bool denied)
{
	install();
	denying = denied;
}
