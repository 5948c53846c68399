// SPDX-License-Identifier: BSD-2-Clause
/* The timestamps of rdma/fi_ext_ibx.h, against the device's clock. */
#define ABOUT_THE_DEVICE true

#include <infiniband/verbs.h>
#include <rdma/fi_ext_ibx.h>

#include "dgram/harness.h"

enum { PAUSE_MS = 20 };

static struct fi_ibx_timestamp_ops *ops;

static int open_timestamps(struct side *side)
{
	return fi_open_ops(&side->domain->fid, FI_IBX_TIMESTAMP_OPS, 0, (void **)&ops, NULL);
}

/* On a device that has none, checks that ibx says so, and returns false. */
static bool connect_timed(void)
{
	struct ibv_device_attr_ex attr;

	open_pair((struct options){ FI_MSG });
	must(ibv_query_device_ex(test_device(), NULL, &attr));
	check_eq(open_timestamps(&near), attr.hca_core_clock ? 0 : -FI_EOPNOTSUPP);
	if (!attr.hca_core_clock)
		return false;
	must(open_timestamps(&far));
	join(&near, &far);
	expect_traffic(&near);
	return true;
}

static uint64_t now(void)
{
	uint64_t time;

	must(ops->now(near.domain, &time));
	return time;
}

static uint64_t time_of(struct fid_cq *cq, uintptr_t id)
{
	struct fi_cq_tagged_entry entry;
	uint64_t time;

	UNTIL(ops->read(cq, &entry, 1, &time) == 1)
		drive_both(&near);
	check_eq(entry.op_context, id);
	return time;
}

/* Where a message can wait for its receive, the second does. */
static void stamp_when_it_happened(void)
{
	bool waits = endpoint_type != FI_EP_MSG;
	uint64_t before, between, after, times[2];
	struct fi_cq_tagged_entry entries[2];

	if (!connect_timed())
		return;
	post(&far, RECV, 8, .id = 1);
	if (!waits)
		post(&far, RECV, 8, .id = 2);
	before = now();
	post(&near, SEND, 8, .id = 1);
	check(time_of(near.tx, 1) >= before);
	expect_nothing(&near);
	between = now();
	post(&near, SEND, 8, .id = 2);
	check(time_of(near.tx, 2) >= between);
	expect_nothing(&near);
	after = now();
	sleep_ms(PAUSE_MS);
	if (waits)
		post(&far, RECV, 8, .id = 2);
	check_eq(ops->read(far.rx, entries, 2, times), 2);
	check(before <= times[0] && times[0] <= between && between <= times[1] &&
	      times[1] <= after);
	check(now() - after >= PAUSE_MS * UINT64_C(1000000) &&
	      now() - before < PATIENCE_MS * UINT64_C(1000000));
}

TEST_EACH_TYPE(timestamp, is_when_the_device_completed_and_not_when_it_was_read)
{
	stamp_when_it_happened();
}

DGRAM_TEST(timestamp, of_a_datagram_is_the_same)
{
	stamp_when_it_happened();
}

TEST(timestamp, is_refused_once_there_is_an_endpoint)
{
	uint64_t time;

	if (!connect_timed())
		return;
	connect_pair((struct options){ 0 });
	check_eq(open_timestamps(&near), -FI_EOPBADSTATE);
	check_eq(ops->read(near.tx, NULL, 0, &time), -FI_EINVAL);
	check_eq(ops->now(near.domain, &time), -FI_EINVAL);
}
