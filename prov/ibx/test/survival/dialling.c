// SPDX-License-Identifier: BSD-2-Clause
/* What a large job meets on its way to a connection, planted in softverbs. */
#define ABOUT_THE_DEVICE true

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../rdm/device.h"
#include "../rdm/request.h"
#include "../stress/imports.h"
#include "log.h"

static const char *const resolution_faults[] = { "SOFTVERBS_FAIL_ADDRESS", "SOFTVERBS_FAIL_ROUTE" };

static void plant(const char *name, const char *value)
{
	must(setenv(name, value, true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
}

TEST_EACH_TYPE(resolution, that_fails_is_repeated)
{
	FOR_EACH(fault, resolution_faults)
		plant(*fault, "50%");
	for (int round = 0; round < 8; round++) {
		connect_pair((struct options){ 0 });
		expect_traffic(&near);
	}
}

static void fail_for_good(int fault)
{
	int64_t began = now_ms();

	plant(resolution_faults[fault], "100%");
	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	open_group(2);
	expect_failure(start_send(alice, SMALL), FI_EHOSTUNREACH);
	check(now_ms() - began >= 900);
	/* Each pause is at least as long as the last could be. */
	check(device_use.resolutions < 24);
}

RDM_TEST(resolution, that_keeps_failing_ends_its_sends_after_the_peer_timeout)
{
	for (size_t i = 0; i < COUNT(resolution_faults); i++)
		must(reap(start_child(fail_for_good, i)));
}

static void make_job_large(struct side *side)
{
	union name name = name_of(&side->ep->fid);

	for (uint32_t i = 0; i < 10000; i++) {
		name.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 256 + i);
		insert_address(side, name);
	}
}

RDM_TEST(resolution, a_rank_of_a_large_job_asks_for_few_routes_at_once)
{
	struct request *sends[GROUP_LIMIT];

	plant("SOFTVERBS_RESOLVE_TIME", "20");
	plant("SOFTVERBS_SUBNET_QUERIES", "2");
	open_group(GROUP_LIMIT);
	make_job_large(alice);
	for (int i = 1; i < GROUP_LIMIT; i++)
		sends[i] = start_send(alice, SMALL, .peer = &nodes[i]);
	for (int i = 1; i < GROUP_LIMIT; i++)
		expect_match(start_receive(&nodes[i], SMALL), sends[i]);
	/* The administrator was never busy, or a step would have been repeated. */
	check_eq(device_use.resolutions, 2 * (GROUP_LIMIT - 1));
}

static bool ibacm_runs;

int access(const char *path, int mode)
{
	return ibacm_runs && !strcmp(path, "/run/ibacm.sock") ? 0 : eaccess(path, mode);
}

RDM_TEST(resolution, that_waits_for_ibacm_holds_up_no_call)
{
	struct request *send;

	ibacm_runs = true;
	plant("SOFTVERBS_RESOLVE_TIME", "500");
	plant("SOFTVERBS_BLOCKING_ROUTES", "on");
	open_group(3);
	exchange(alice, bob, SMALL);
	send = start_send(alice, SMALL, .peer = carol);
	UNTIL(device_use.routes_under_way)
		collect();
	exchange(alice, bob, SMALL);
	expect_match(start_receive(carol, SMALL), send);
}

RDM_TEST(backlog, that_is_full_only_delays_the_senders)
{
	struct request *sends[GROUP_LIMIT];

	turn_background_off();
	plant("SOFTVERBS_BACKLOG", "2");
	must(setenv("SOFTVERBS_CONNECT_TIMEOUT", "500", true));
	open_group(GROUP_LIMIT);
	pause_node(alice);
	for (int i = 1; i < GROUP_LIMIT; i++)
		sends[i] = start_send(&nodes[i], SMALL, .peer = alice);
	collect_for(1500);
	resume_node(alice);
	for (int i = 1; i < GROUP_LIMIT; i++)
		expect_match(start_receive(alice, SMALL, .peer = &nodes[i]), sends[i]);
}

/* InfiniBand's end for a connection that a peer gives up before its kernel calls it established. */
STAND_IN(int, rdma_get_cm_event,
	 (struct rdma_event_channel * channel, struct rdma_cm_event **event))
{
	enum { CONSUMER_REJECT = 28 };
	int ret = next_rdma_get_cm_event(channel, event);

	if (!ret && (*event)->event == RDMA_CM_EVENT_DISCONNECTED) {
		(*event)->event = RDMA_CM_EVENT_REJECTED;
		(*event)->status = CONSUMER_REJECT;
	}
	return ret;
}

RDM_TEST(reject, of_a_connection_that_was_open_is_a_loss_and_no_refusal)
{
	struct request *receive;
	struct region wrong;

	plant("SOFTVERBS_PROFILE", "default");
	connect_group(2);
	check(DIVERT(rdma_get_cm_event));
	receive = start_receive(bob, SMALL, .peer = alice);
	wrong = *bob->memory;
	wrong.key ^= 0x5a5a00;
	post(alice, READ, SMALL, .remote_region = &wrong, .id = 1);
	check(next_entry(alice->tx).err);
	expect_failure(receive, FI_ECONNRESET);
}

TEST_EACH_TYPE(link_address, that_changes_is_logged_and_the_connection_goes_on)
{
	bool own = false, peers = false;

	plant("SOFTVERBS_MOVE_ADDRESS", "100%");
	capture_log("warn");
	connect_pair((struct options){ 0 });
	UNTIL(own &&peers) {
		const char *log = take_log();

		own |= !!strstr(log, "this host's link address has changed");
		peers |= !!strstr(log, "the peer's link address has changed");
		expect_traffic(&near);
		expect_no_event(&near);
	}
	expect_traffic(&near);
	check_eq(statistics_of(near.ep).connections_lost, 0);
}
