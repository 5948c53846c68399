// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/device.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "clock.h"
#include "compiler.h"
#include "log.h"
#include "verbs/events.h"
#include "verbs/poller.h"
#include "verbs/status.h"

enum { PROBE_TIMEOUT_MS = 1000, RXE_VENDOR_ID = 0xffffff };

static SLIST_HEAD(, ibx_device) devices;
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;

/* No attribute gives the inline limit: ask for less and less until the driver agrees. */
static struct ibv_qp *create_probe(struct ibx_device *device, struct ibv_pd *pd, struct ibv_cq *cq)
{
	for (int size = IBX_INLINE_LIMIT; size >= 0; size -= 16) {
		struct ibv_qp_init_attr attr = {
			.send_cq = cq,
			.recv_cq = cq,
			.cap = { 1, 1, device->max_sge, 1, size },
			.qp_type = IBV_QPT_RC,
		};
		struct ibv_qp *qp = ibv_create_qp(pd, &attr);

		if (qp) {
			device->max_inline = size;
			return qp;
		}
	}
	return NULL;
}

/*
 * On rxe before rdma-core 55, ibv_end_poll() after an ibv_next_poll() that found nothing moves
 * the consumer past the producer, and later polls return junk. The driver in use may be older or
 * newer than our headers and has no version to ask for, so try it on one flushed receive.
 */
static bool next_poll_is_sound(struct ibv_qp *qp, struct ibv_cq_ex *cq)
{
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT, .port_num = 1 };
	struct ibv_qp_attr error = { .qp_state = IBV_QPS_ERR };
	int64_t deadline = ibx_deadline(PROBE_TIMEOUT_MS);
	struct ibv_recv_wr receive = { 0 }, *refused;
	struct ibv_poll_cq_attr attr = { 0 };
	int ret;

	if (ibv_modify_qp(qp, &init,
			  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) ||
	    ibv_post_recv(qp, &receive, &refused) || ibv_modify_qp(qp, &error, IBV_QP_STATE))
		return false;
	while ((ret = ibv_start_poll(cq, &attr)) == ENOENT && ibx_now() < deadline)
		sched_yield();
	if (ret)
		return false;
	ibv_next_poll(cq);
	ibv_end_poll(cq);

	ret = ibv_start_poll(cq, &attr);
	if (!ret)
		ibv_end_poll(cq);
	return ret == ENOENT;
}

static bool can_create_cq(const struct ibx_device *device, uint64_t fields, uint32_t flags)
{
	struct ibv_cq_init_attr_ex attr = ibx_cq_attributes(1, fields, flags);
	struct ibv_cq_ex *cq = device->has_cq_ex ? ibv_create_cq_ex(device->context, &attr) : NULL;

	if (cq)
		ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
	return cq;
}

static int probe(struct ibx_device *device)
{
	struct ibv_cq_init_attr_ex attr = ibx_cq_attributes(8, 0, 0);
	struct ibv_pd *pd = ibv_alloc_pd(device->context);
	struct ibv_cq_ex *cq_ex;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	int ret = 0;

	if (!pd)
		return ibx_errno("ibv_alloc_pd");
	cq_ex = ibv_create_cq_ex(device->context, &attr);
	cq = cq_ex ? ibv_cq_ex_to_cq(cq_ex) : ibv_create_cq(device->context, 8, NULL, NULL, 0);
	if (!cq) {
		ret = ibx_errno("ibv_create_cq");
		goto free_pd;
	}
	qp = create_probe(device, pd, cq);
	if (!qp) {
		ret = ibx_errno("ibv_create_qp for RC");
		goto destroy_cq;
	}
	device->has_cq_ex = cq_ex && next_poll_is_sound(qp, cq_ex);
	ibv_destroy_qp(qp);
destroy_cq:
	ibv_destroy_cq(cq);
free_pd:
	ibv_dealloc_pd(pd);
	return ret;
}

static void examine_memory(struct ibx_device *device, const struct ibv_odp_caps *paging)
{
	unsigned int flags = device->attr.device_cap_flags;
	uint32_t needed = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			  IBV_ODP_SUPPORT_READ |
			  (device->has_atomics ? IBV_ODP_SUPPORT_ATOMIC : 0) |
			  (device->attr.max_srq ? IBV_ODP_SUPPORT_SRQ_RECV : 0);

	device->has_windows = flags & IBV_DEVICE_MEM_WINDOW && !device->iwarp;
	device->lends_windows = flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B && !device->replays_badly;
	device->pages_on_demand = paging->general_caps & IBV_ODP_SUPPORT &&
				  !(needed & ~paging->per_transport_caps.rc_odp_caps) &&
				  paging->per_transport_caps.ud_odp_caps & IBV_ODP_SUPPORT_SEND;
	device->pages_everything =
		device->pages_on_demand && paging->general_caps & IBV_ODP_SUPPORT_IMPLICIT;
}

static int examine(struct ibx_device *device, struct ibv_context *context)
{
	struct ibv_device_attr_ex attr;
	int ret = ibx_result("ibv_query_device_ex", ibv_query_device_ex(context, NULL, &attr));

	if (ret || (ret = ibx_events_prepare(context)))
		return ret;
	device->context = context;
	snprintf(device->name, sizeof(device->name), "%s", ibv_get_device_name(context->device));
	device->attr = attr.orig_attr;
	device->iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
	device->replays_badly = device->attr.vendor_id == RXE_VENDOR_ID;
	device->has_atomics = device->attr.atomic_cap != IBV_ATOMIC_NONE;
	device->max_sge = ibx_min(device->attr.max_sge, IBX_SGE_LIMIT);
	device->max_read_sge = ibx_min(ibx_max(device->attr.max_sge_rd, 1), device->max_sge);
	examine_memory(device, &attr.odp_caps);
	ret = probe(device);
	device->has_single_threaded_cq =
		can_create_cq(device, 0, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	if (attr.hca_core_clock && can_create_cq(device, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, 0))
		device->clock_khz = attr.hca_core_clock;
	return ret;
}

static struct ibx_device *add_device(struct ibv_context *context)
{
	struct ibx_device *device = calloc(1, sizeof(*device));

	if (!device || examine(device, context)) {
		ibx_warn(CORE, "device %s cannot be used", ibv_get_device_name(context->device));
		free(device);
		return NULL;
	}
	ibx_info(CORE, "device %s: %u bytes inline, polled with %s", device->name,
		 device->max_inline, device->has_cq_ex ? "ibv_cq_ex" : "ibv_poll_cq");
	SLIST_INSERT_HEAD(&devices, device, link);
	return device;
}

static pid_t loader;

__attribute__((constructor)) static void note_loader(void)
{
	loader = getpid();
}

/*
 * librdmacm hands the child of a fork its parent's context. That has no doorbells there, and its
 * events point into the parent. The kernel refuses any write to it before it looks at the bytes.
 */
static bool is_inherited(const struct ibv_context *context)
{
	return getpid() != loader && write(context->cmd_fd, "", 0) < 0 && errno == EACCES;
}

const struct ibx_device *ibx_device_get(struct ibv_context *context)
{
	struct ibx_device *device;

	if (is_inherited(context)) {
		ibx_warn(CORE,
			 "device %s was opened before a fork: the child has to exec to use it",
			 ibv_get_device_name(context->device));
		return NULL;
	}
	pthread_mutex_lock(&devices_lock);
	/*
	 * librdmacm closes the context of a device that is removed, and another may take its place.
	 */
	SLIST_FOREACH(device, &devices, link)
		if (device->context == context &&
		    !strcmp(device->name, ibv_get_device_name(context->device)))
			break;
	if (!device)
		device = add_device(context);
	pthread_mutex_unlock(&devices_lock);
	return device;
}

int ibx_device_register(struct ibv_pd *pd, const void *buffer, size_t size, uint64_t iova,
			unsigned int access, struct ibv_mr **mr)
{
	struct rlimit limit;
	int ret;

	*mr = ibv_reg_mr_iova2(pd, (void *)buffer, size, iova, access);
	if (*mr)
		return 0;
	ret = ibx_errno("ibv_reg_mr");
	if ((ret == -FI_ENOMEM || ret == -FI_EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) &&
	    limit.rlim_cur != RLIM_INFINITY)
		ibx_warn(MR,
			 "cannot pin %zu more KiB: the locked-memory limit (ulimit -l) is %zu KiB",
			 (size + 1023) / 1024, (size_t)limit.rlim_cur / 1024);
	return ret;
}
