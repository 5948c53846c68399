// SPDX-License-Identifier: BSD-2-Clause
#include "bench/speed/spy.h"

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "common/report.h"

static struct ibv_context **devices;
static struct ibv_context_ops *real;
static int device_count;
static void *caller;
static long posts;

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	int index = 0;

	while (devices[index] != qp->context)
		index++;
	posts++;
	caller = __builtin_return_address(0);
	return real[index].post_send(qp, request, refused);
}

void ft_spy_start(void)
{
	if (!devices) {
		devices = rdma_get_devices(&device_count);
		if (!devices)
			ft_fail("rdma_get_devices: %m");
		real = ft_allocate(device_count * sizeof(*real));
	}
	posts = 0;
	for (int i = 0; i < device_count; i++) {
		real[i] = devices[i]->ops;
		devices[i]->ops.post_send = post_send;
	}
}

struct ft_sighting ft_spy_stop(void)
{
	Dl_info place;

	for (int i = 0; i < device_count; i++)
		devices[i]->ops.post_send = real[i].post_send;
	return (struct ft_sighting){ posts, posts && dladdr(caller, &place) ?
						    basename(place.dli_fname) :
						    "-" };
}
