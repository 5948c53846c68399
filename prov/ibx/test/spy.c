// SPDX-License-Identifier: BSD-2-Clause
#include "spy.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/check.h"

struct spied spied;

static _Atomic(struct link_map *) plugin;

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
	return handle;
}

static void count(atomic_int *counter, const void *caller)
{
	struct link_map *map;
	Dl_info info;

	if (plugin && dladdr1(caller, &info, (void **)&map, RTLD_DL_LINKMAP) && map == plugin)
		++*counter;
}

#define FORWARD(counter, function, ...) \
	static _Atomic(__typeof__(&(function))) next; \
\
	if (!next) \
		next = dlsym(RTLD_NEXT, #function); \
	count(&spied.counter, __builtin_return_address(0)); \
	return next(__VA_ARGS__)

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
	FORWARD(locks, pthread_mutex_lock, mutex);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	FORWARD(queue_pairs, ibv_create_qp, pd, attr);
}
