// SPDX-License-Identifier: BSD-2-Clause
/* A datagram endpoint outlives a failed send or queue pair, and ends all with its device. */
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "../rdm/device.h"
#include "harness.h"

enum { SIZE = 900, BEHIND = 3 };

/* rxe flushes a request whose payload it cannot read, and may flush the chain before it. */
static void expect_end(uintptr_t id, int error)
{
	struct fi_cq_err_entry entry = next_completion(near.tx);

	check_eq(entry.op_context, id);
	if (strncmp(near.info->domain_attr->name, "rxe", 3) != 0 || entry.err != FI_ECANCELED)
		check_eq(entry.err, error);
}

/* irdma cannot reset a queue pair, so there the descriptor is not used. */
static void expect_copy(const struct region *wrong)
{
	fill(wrong->bytes, SIZE, 1);
	post(&far, RECV, SIZE, .id = 1);
	post(&near, SEND, SIZE, .local_region = wrong, .id = 2);
	expect_done(near.tx, 2);
	expect_done(far.rx, 1);
	expect_filled(far.memory->bytes, SIZE, 1);
}

DGRAM_TEST(dgram_failure, a_send_with_a_wrong_descriptor_fails_and_the_endpoint_goes_on)
{
	struct region wrong;

	must(setenv("SOFTVERBS_QUIET", "yes", true));
	connect_datagrams(.tx_size = 32, .rx_size = 16);
	wrong = *add_region(&near, SIZE, FI_SEND);
	wrong.bytes = near.memory->bytes;
	if (device_is_by(INTEL)) {
		expect_copy(&wrong);
		return;
	}
	/* Often enough to go round the device's queues. */
	for (int round = 0; round < 12; round++) {
		situation("round %d", round);
		post(&near, RECV, 8, WINDOW, .id = 9);
		post(&far, RECV, SIZE, .id = 8);
		post(&near, SENDMSG, SIZE, .flags = FI_MORE, .id = 1);
		post(&near, SENDMSG, SIZE, .local_region = &wrong, .flags = FI_MORE, .id = 2);
		for (int i = 1; i <= BEHIND; i++)
			post(&near, SENDMSG, SIZE, .flags = i < BEHIND ? FI_MORE : 0, .id = 2 + i);
		expect_end(1, 0);
		expect_end(2, device_bad_key_error());
		for (int i = 1; i <= BEHIND; i++)
			expect_error(near.tx, 2 + i, FI_ECANCELED);
		expect_done(far.rx, 8);
		expect_traffic(&near);
		post(&far, INJECT, 8);
		expect_done(near.rx, 9);
	}
	expect_nothing(&near);
	expect_nothing(&far);
}

DGRAM_TEST(dgram_failure, a_queue_pair_in_error_comes_back_with_its_receives)
{
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	connect_datagrams(0);
	post(&far, RECV, 8, .id = 1);
	must(ibv_modify_qp(device_use.queue_pair, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			   IBV_QP_STATE));
	if (device_is_by(INTEL)) {
		expect_error(far.rx, 1, FI_EIO);
		check_eq(try_post(&far, SEND, 8), -FI_EIO);
		return;
	}
	UNTIL(device_use.queue_pair->state == IBV_QPS_RTS)
		drive(&far);
	post(&near, INJECT, 8);
	expect_done(far.rx, 1);
	expect_traffic(&far);
}

DGRAM_TEST(dgram_failure, a_fatal_event_ends_every_operation)
{
	static struct ibv_async_event fatal = { .event_type = IBV_EVENT_DEVICE_FATAL };

	turn_background_off();
	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	open_datagrams(0);
	near.other = NULL;
	post(&near, RECV, 8, .id = 1);
	post(&near, SEND, 8, .id = 2);
	device_use.event = &fatal;
	expect_error(near.rx, 1, FI_EIO);
	expect_error(near.tx, 2, FI_EIO);
	check_eq(try_post(&near, SEND, 8), -FI_EIO);
	check_eq(try_post(&near, RECV, 8), -FI_EIO);
	for (int i = 0; i < 8; i++)
		expect_nothing(&near);
}

DGRAM_TEST(dgram_failure, an_enable_that_failed_can_be_repeated)
{
	union name name;

	open_datagrams(0);
	name = stop_endpoint(&far);
	create_endpoint(&far, NULL);
	must(fi_setname(&far.ep->fid, &name, far.info->src_addrlen));
	bind_endpoint(&far);
	device_use.refusing = true;
	check_eq(fi_enable(far.ep), -FI_ENOMEM);
	device_use.refusing = false;
	device_use.failing_queue_pair = 1;
	check_eq(fi_enable(far.ep), -FI_ENOMEM);
	must(fi_enable(far.ep));
	expect_traffic(&near);
	close_pair();
	check(!device_use.regions && !device_use.queue_pairs);
}
