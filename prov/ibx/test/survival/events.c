// SPDX-License-Identifier: BSD-2-Clause
/* A device or a queue that fails ends the operations that depend on it, and says so. */
#define ABOUT_THE_DEVICE true

#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "../rdm/device.h"
#include "../rdm/request.h"
#include "log.h"

static void raise_event(struct ibv_async_event event)
{
	static struct ibv_async_event planted;

	planted = event;
	device_use.event = &planted;
}

static void sweep_often(void)
{
	must(setenv("FI_IBX_PEER_TIMEOUT", "3s", true));
	capture_log("warn");
}

TEST_EACH_TYPE(device_event, a_fatal_one_wakes_a_sleeper_and_ends_its_receives)
{
	bool rdm = endpoint_type == FI_EP_RDM;
	struct fi_cq_tagged_entry entry;

	sweep_often();
	connect_pair((struct options){ .wait = FI_WAIT_FD });
	if (rdm) {
		create_endpoint(&far, NULL);
		must(fi_ep_bind(far.ep, &far.eq->fid, 0));
		bind_endpoint(&far);
		must(fi_enable(far.ep));
		near.peer = insert_address(&near, name_of(&far.ep->fid));
	}
	expect_traffic(&near);
	post(&far, RECV, SMALL, .id = 1);
	raise_event((struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL });
	check_eq(fi_cq_sread(far.rx, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	expect_error(far.rx, 1, rdm ? FI_EIO : FI_ECANCELED);
	check(strstr(take_log(), ibv_event_type_str(IBV_EVENT_DEVICE_FATAL)));
	check_eq(result_of(&far, SEND, SMALL), rdm ? -FI_EIO : -FI_ENOTCONN);
	if (rdm)
		check_eq(next_event(&far).error, FI_EIO);
	else
		expect_event(&far, FI_SHUTDOWN, &far.ep->fid);
}

/* librdmacm has one context for the whole process. */
RDM_TEST(device_event, of_other_code_in_the_process_is_left_to_it)
{
	struct ibv_context *shared;

	open_group(2);
	exchange(alice, bob, SMALL);
	shared = test_device();
	check(device_use.queue_pair->context->async_fd != shared->async_fd);
	check(!(fcntl(shared->async_fd, F_GETFL) & O_NONBLOCK));
}

RDM_TEST(device_event, a_failed_queue_ends_its_own_endpoint_and_no_other)
{
	sweep_often();
	for (int shared = 0; shared < 2; shared++) {
		struct request *offered, *receive, *bystander;
		struct ibv_qp *bobs;

		open_group(3);
		exchange(alice, bob, SMALL);
		bobs = device_use.queue_pair;
		offered = start_send(bob, LARGE);
		receive = start_receive(bob, SMALL, 1);
		bystander = start_receive(alice, SMALL, 1);
		raise_event(shared && bobs->srq ?
				    (struct ibv_async_event){ .element.srq = bobs->srq,
							      IBV_EVENT_SRQ_ERR } :
				    (struct ibv_async_event){ .element.cq = bobs->recv_cq,
							      IBV_EVENT_CQ_ERR });
		expect_failure(offered, FI_EIO);
		expect_failure(receive, FI_EIO);
		check(await(start_send(carol, SMALL, .peer = bob))->entry.err);
		expect_match(bystander, start_send(carol, SMALL, 1, .peer = alice));
	}
}
