// SPDX-License-Identifier: BSD-2-Clause
/*
 * What a verbs device can do. A device is examined once, when it is first seen, and its record
 * then stays unchanged for the life of the process.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "list.h"
#include "segments.h"
#include "verbs/driver.h"

/* More inline data than this would swell every entry of the driver's queues. */
enum { IBX_INLINE_LIMIT = 256 };

/*
 * For memory that is not looked at before its completion. A NIC may then write it in any order, and
 * others ignore the flag. An application's regions never get it: peers count on the order of
 * writes.
 */
#define IBX_ACCESS_UNORDERED IBV_ACCESS_RELAXED_ORDERING

#define IBX_LONGEST_PERIOD ((size_t)1 << 31)

struct ibx_device {
	/* Ours, with events that are only ours; and librdmacm's, which the whole process shares. */
	struct ibv_context *context, *cm_context;
	const struct ibx_driver *driver;
	char name[IBV_SYSFS_NAME_MAX];
	struct ibv_device_attr attr;
	uint32_t max_inline;
	uint32_t max_sge;
	uint32_t max_read_sge;
	/* A region's iova has to equal its address modulo this. */
	size_t iova_period;
	/* For how many ms a flush is waited for. */
	int flush_timeout;
	/* No immediate data, no retry when a receive is missing, and reads land as writes. */
	bool iwarp;
	/* Has the bugs that verbs/replay.h describes. */
	bool replays_badly;
	bool has_atomics, has_datagrams;
	/* A completion says whether its immediate data came with a send or with a write. */
	bool tells_immediates;
	/* Memory windows: of type 1, and of type 2 with binds that are safe amid traffic. */
	bool has_mws, lends_mws;
	/* On-demand paging for all that ibx posts: of a range, and of the whole address space. */
	bool pages_on_demand, pages_everything;
	/* ibv_cq_ex exists, and ibv_next_poll() leaves the queue sound. */
	bool has_cq_ex;
	/* Such a queue can do without its lock. */
	bool has_single_threaded_cq;
	/* The rate of the clock that stamps its completions, or 0. */
	uint64_t clock_khz;
	struct ibx_list list;
};

static inline bool ibx_has_quirk(const struct ibx_device *device, enum ibx_quirk quirk)
{
	return device->driver->quirks & quirk;
}

/* For a context of librdmacm's. Returns NULL, having logged why, for a device that cannot run RC
 * queue pairs. */
const struct ibx_device *ibx_device_get(struct ibv_context *context);

/* Registers memory at iova, or logs the limit that stood in the way and returns its code. */
int ibx_device_register(struct ibv_pd *pd, const void *buffer, size_t size, uint64_t iova,
			unsigned int access, struct ibv_mr **mr);
