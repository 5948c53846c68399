// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/timestamp.h"

#include <stdlib.h>

#include "verbs/poll_adapter.h"
#include "verbs/status.h"

_Thread_local uint64_t ibx_completion_time;

struct wrapper {
	struct ibv_cq_ex interface;
	struct ibv_cq_ex *cq;
	uint64_t clock_khz;
};

static uint64_t to_nanoseconds(uint64_t ticks, uint64_t khz)
{
	return ticks / khz * 1000000 + ticks % khz * 1000000 / khz;
}

static int take(struct wrapper *wrapper, int ret)
{
	struct ibv_cq_ex *cq = wrapper->cq;

	if (ret)
		return ret;
	wrapper->interface.status = cq->status;
	wrapper->interface.wr_id = cq->wr_id;
	/* A failed completion has no other fields. */
	ibx_completion_time =
		cq->status ? 0 : to_nanoseconds(ibv_wc_read_completion_ts(cq), wrapper->clock_khz);
	return 0;
}

static int start_poll(struct ibv_cq_ex *interface, struct ibv_poll_cq_attr *attr)
{
	struct wrapper *wrapper = (struct wrapper *)interface;

	return take(wrapper, ibv_start_poll(wrapper->cq, attr));
}

static int next_poll(struct ibv_cq_ex *interface)
{
	struct wrapper *wrapper = (struct wrapper *)interface;

	return take(wrapper, ibv_next_poll(wrapper->cq));
}

static void end_poll(struct ibv_cq_ex *interface)
{
	ibx_completion_time = 0;
	ibv_end_poll(((struct wrapper *)interface)->cq);
}

#define READER(type, field) \
	static type read_##field(struct ibv_cq_ex *interface) \
	{ \
		return ibv_wc_read_##field(((struct wrapper *)interface)->cq); \
	}

IBX_COMPLETION_FIELDS(READER)

struct ibv_cq_ex *ibx_timestamp_wrap(struct ibv_cq_ex *cq, const struct ibx_device *device)
{
	struct wrapper *wrapper = malloc(sizeof(*wrapper));

	if (!wrapper)
		return NULL;
	*wrapper = (struct wrapper){ IBX_POLL_INTERFACE, cq, device->clock_khz };
	return &wrapper->interface;
}

int ibx_timestamp_now(const struct ibx_device *device, uint64_t *time)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	int ret = ibx_result("ibv_query_rt_values_ex",
			     ibv_query_rt_values_ex(device->context, &values));

	/* Drivers put the whole count of ticks in tv_nsec. */
	if (!ret)
		*time = to_nanoseconds(values.raw_clock.tv_nsec, device->clock_khz);
	return ret;
}
