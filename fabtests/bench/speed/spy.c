// SPDX-License-Identifier: BSD-2-Clause
#include "bench/speed/spy.h"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "common/report.h"

enum { CONTEXT_LIMIT = 256 };

static struct watched {
	struct ibv_context *context;
	struct ibv_context_ops real;
} watched[CONTEXT_LIMIT];
static int context_count;
static void *caller;
static long posts;

static struct watched *find(const struct ibv_context *context)
{
	for (int i = 0; i < context_count; i++)
		if (watched[i].context == context)
			return &watched[i];
	return NULL;
}

static struct ibv_context *add(struct ibv_context *context)
{
	if (context_count == CONTEXT_LIMIT)
		ft_fail("more than %d device contexts are open", CONTEXT_LIMIT);
	if (context && !find(context))
		watched[context_count++].context = context;
	return context;
}

/* These two take the place of libibverbs' own, for every library in the process. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *(*real)(struct ibv_device *) = dlsym(RTLD_NEXT, "ibv_open_device");

	return add(real(device));
}

int ibv_close_device(struct ibv_context *context)
{
	int (*real)(struct ibv_context *) = dlsym(RTLD_NEXT, "ibv_close_device");
	struct watched *one = find(context);

	if (one)
		*one = watched[--context_count];
	return real(context);
}

/* The rdma_cm of softverbs opens its contexts without that call. */
static void add_those_of_rdma_cm(void)
{
	struct ibv_context **contexts = rdma_get_devices(NULL);

	if (!contexts)
		ft_fail("rdma_get_devices: %m");
	for (int i = 0; contexts[i]; i++)
		add(contexts[i]);
	rdma_free_devices(contexts);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	posts++;
	caller = __builtin_return_address(0);
	return find(qp->context)->real.post_send(qp, request, refused);
}

void ft_spy_start(void)
{
	add_those_of_rdma_cm();
	posts = 0;
	for (int i = 0; i < context_count; i++) {
		watched[i].real = watched[i].context->ops;
		watched[i].context->ops.post_send = post_send;
	}
}

struct ft_sighting ft_spy_stop(void)
{
	Dl_info place;

	for (int i = 0; i < context_count; i++)
		watched[i].context->ops.post_send = watched[i].real.post_send;
	return (struct ft_sighting){ posts, posts && dladdr(caller, &place) ?
						    basename(place.dli_fname) :
						    "-" };
}
