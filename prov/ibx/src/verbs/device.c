// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/device.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "compiler.h"
#include "log.h"
#include "verbs/events.h"
#include "verbs/status.h"
#include "verbs/trial.h"

enum {
	/* A device flushes a queue in microseconds. This is for one that has stopped working. */
	FLUSH_TIMEOUT_MS = 2000,
	/* And this for one that is known to leave some work unflushed. */
	SHORT_FLUSH_TIMEOUT_MS = 50,
	ENTRIES_IN_A_MEGABYTE = 32768,
};

static struct ibx_list devices = { &devices, &devices };
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;

static void examine_memory(struct ibx_device *device, const struct ibv_odp_caps *paging)
{
	unsigned int flags = device->attr.device_cap_flags;
	uint32_t needed = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
			  IBV_ODP_SUPPORT_READ |
			  (device->has_atomics ? IBV_ODP_SUPPORT_ATOMIC : 0) |
			  (device->attr.max_srq ? IBV_ODP_SUPPORT_SRQ_RECV : 0);

	device->has_mws = flags & IBV_DEVICE_MEM_WINDOW && !device->iwarp;
	device->lends_mws = flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B && !device->replays_badly;
	device->pages_on_demand = paging->general_caps & IBV_ODP_SUPPORT &&
				  !(needed & ~paging->per_transport_caps.rc_odp_caps) &&
				  paging->per_transport_caps.ud_odp_caps & IBV_ODP_SUPPORT_SEND;
	device->pages_everything =
		device->pages_on_demand && paging->general_caps & IBV_ODP_SUPPORT_IMPLICIT;
}

static void set_limits(struct ibx_device *device)
{
	const struct ibx_driver *driver = device->driver;
	struct ibv_device_attr *attr = &device->attr;

	if (driver->max_qp_wr)
		attr->max_qp_wr = ibx_min(attr->max_qp_wr, driver->max_qp_wr);
	device->max_sge = ibx_min(attr->max_sge, driver->max_sge ? driver->max_sge : IBX_SGE_LIMIT);
	device->max_read_sge = ibx_min(ibx_max(attr->max_sge_rd, 1), device->max_sge);
	if (!ibx_has_quirk(device, IBX_IGNORES_INLINE))
		device->max_inline = driver->max_inline ? driver->max_inline : IBX_INLINE_LIMIT;
	device->iova_period = ibx_has_quirk(device, IBX_HUGE_IOVA_PERIOD) ? IBX_LONGEST_PERIOD :
									    (size_t)getpagesize();
	device->flush_timeout = ibx_has_quirk(device, IBX_LOSES_LATE_POSTS) ?
					SHORT_FLUSH_TIMEOUT_MS :
					FLUSH_TIMEOUT_MS;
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
	device->driver = ibx_driver_of(context->device, device->attr.vendor_id);
	device->iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
	device->replays_badly = ibx_has_quirk(device, IBX_REPLAYS_BADLY);
	device->has_atomics = device->attr.atomic_cap != IBV_ATOMIC_NONE;
	device->clock_khz = attr.hca_core_clock;
	set_limits(device);
	examine_memory(device, &attr.odp_caps);
	/* This queue is never used, and keeps every other away from that offset. */
	if (ibx_has_quirk(device, IBX_BAD_OFFSET))
		ibv_create_cq(context, ENTRIES_IN_A_MEGABYTE, NULL, NULL, 0);
	return ibx_device_try(device);
}

static int open_and_examine(struct ibx_device *device, struct ibv_context *shared)
{
	struct ibv_context *context = ibv_open_device(shared->device);
	int ret = context ? examine(device, context) : ibx_errno("ibv_open_device");

	if (ret && context)
		ibv_close_device(context);
	device->cm_context = shared;
	return ret;
}

static struct ibx_device *add_device(struct ibv_context *context)
{
	struct ibx_device *device = calloc(1, sizeof(*device));

	if (!device || open_and_examine(device, context)) {
		ibx_warn(CORE, "device %s cannot be used", ibv_get_device_name(context->device));
		free(device);
		return NULL;
	}
	ibx_info(CORE, "device %s: %u bytes inline, polled with %s, treated as %s", device->name,
		 device->max_inline, device->has_cq_ex ? "ibv_cq_ex" : "ibv_poll_cq",
		 device->driver->name ? device->driver->name : "a plain one");
	ibx_list_append(&devices, &device->list);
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

/* librdmacm closes the context of a device that is removed, and another may take its place. */
static struct ibx_device *find_or_add(struct ibv_context *context)
{
	IBX_LIST_FOREACH(at, &devices) {
		struct ibx_device *device = ibx_container(at, struct ibx_device, list);

		if (device->cm_context == context &&
		    !strcmp(device->name, ibv_get_device_name(context->device)))
			return device;
	}
	return add_device(context);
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
	device = find_or_add(context);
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
