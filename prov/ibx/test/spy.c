// SPDX-License-Identifier: BSD-2-Clause
#include "spy.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/pair.h"

struct spied spied;
__thread atomic_int own_locks;

static _Atomic(struct link_map *) plugin;
static __thread bool is_spy;

const char *plugin_path(void)
{
	static char path[PATH_MAX];
	const char *directories = getenv("FI_PROVIDER_PATH");

	check(directories);
	snprintf(path, sizeof(path), "%.*s/libibx-fi.so", (int)strcspn(directories, ":"),
		 directories);
	return path;
}

void *start_spying(void)
{
	void *handle = dlopen(plugin_path(), RTLD_NOW);
	struct link_map *map;

	check_that(handle && !dlinfo(handle, RTLD_DI_LINKMAP, &map), "%s", dlerror());
	plugin = map;
	is_spy = true;
	return handle;
}

static void count(atomic_int *counter, const void *caller)
{
	struct link_map *map;
	Dl_info info;

	if (plugin && dladdr1(caller, &info, (void **)&map, RTLD_DL_LINKMAP) && map == plugin)
		++*counter;
}

#define FORWARD(function, ...) \
	static _Atomic(__typeof__(&(function))) next; \
\
	if (!next) \
		next = dlsym(RTLD_NEXT, #function); \
	return next(__VA_ARGS__)

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	count(&own_locks, __builtin_return_address(0));
	FORWARD(pthread_mutex_lock, mutex);
}

int pthread_mutex_trylock(pthread_mutex_t *mutex)
{
	count(&own_locks, __builtin_return_address(0));
	if (!is_spy)
		count(&spied.attempts, __builtin_return_address(0));
	FORWARD(pthread_mutex_trylock, mutex);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	count(&spied.queue_pairs, __builtin_return_address(0));
	FORWARD(ibv_create_qp, pd, attr);
}

static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad);
static char posts[256];

static void record(char letter)
{
	check(strlen(posts) + 1 < sizeof(posts));
	posts[strlen(posts)] = letter;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *list, struct ibv_send_wr **bad)
{
	for (const struct ibv_send_wr *request = list; request; request = request->next) {
		const char *letters = request->opcode == IBV_WR_RDMA_WRITE ? "wW" :
				      request->opcode == IBV_WR_RDMA_READ  ? "rR" :
									     "sS";

		record(letters[!!(request->send_flags & IBV_SEND_SIGNALED)]);
	}
	record(' ');
	return real_post_send(qp, list, bad);
}

/* Each device of the host is opened twice, whether or not the test uses it. */
static struct ibv_context *contexts[1024];
static size_t context_count;

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *(*next)(struct ibv_device *) = dlsym(RTLD_NEXT, "ibv_open_device");
	struct ibv_context *context = next(device);

	if (context && context_count < COUNT(contexts))
		contexts[context_count++] = context;
	return context;
}

/* It opens its own after librdmacm has. */
struct ibv_context *plugins_context(void)
{
	struct ibv_device *device = test_device()->device;
	size_t index = context_count;

	check_that(index < COUNT(contexts), "the host has more devices than the spy has room for");
	do
		check(index);
	while (contexts[--index]->device != device);
	return contexts[index];
}

/* ibv_post_send() is an inline call through a table in the context. */
const char *record_posts(void (*body)(void))
{
	struct ibv_context *context = plugins_context();

	check_that(getenv("FI_IBX_BACKGROUND"), "the background thread could post meanwhile");
	memset(posts, 0, sizeof(posts));
	real_post_send = context->ops.post_send;
	context->ops.post_send = post_send;
	body();
	context->ops.post_send = real_post_send;
	return posts;
}
