// SPDX-License-Identifier: BSD-2-Clause
/* Peers on UD that make no call for long, and so have to be waited for. */
#include <errno.h>
#include <rdma/rdma_cma.h>

#include "../stress/imports.h"
#include "harness.h"

enum { SENDERS = 3, PEER_TIMEOUT_MS = 1000 };

static bool has_no_ports;

STAND_IN(int, rdma_bind_addr, (struct rdma_cm_id * id, struct sockaddr *address))
{
	if (!has_no_ports)
		return next_rdma_bind_addr(id, address);
	errno = EADDRNOTAVAIL;
	return -1;
}

static void connect_senders(void)
{
	set("FI_IBX_PEER_TIMEOUT", "1s");
	use_transports("ud");
	turn_background_off();
	connect_group(1 + SENDERS);
}

static void expect_to_be_waited_for(void)
{
	struct request *sends[SENDERS];

	pause_node(alice);
	for (int i = 0; i < SENDERS; i++)
		sends[i] = start_send(&nodes[1 + i], SMALL, .peer = alice);
	collect_for(3 * PEER_TIMEOUT_MS);
	resume_node(alice);
	for (int i = 0; i < SENDERS; i++)
		expect_match(start_receive(alice, SMALL, .peer = &nodes[1 + i]), sends[i]);
}

BOTH_TEST(ud_stopped_peer, is_waited_for_though_its_backlog_is_full)
{
	set("SOFTVERBS_BACKLOG", "1");
	connect_senders();
	expect_to_be_waited_for();
}

BOTH_TEST(ud_stopped_peer, is_waited_for_though_no_port_is_left_to_ask_from)
{
	connect_senders();
	check(DIVERT(rdma_bind_addr));
	has_no_ports = true;
	expect_to_be_waited_for();
}

/* Its credits are behind a message that the limit keeps out, and it never reads its queue. */
BOTH_TEST(ud_full_peer, still_hears_the_answers_that_it_waits_for)
{
	enum { CQ_SIZE = 16, INJECTS = 1000 };
	uint64_t word;

	set("FI_IBX_UNEXPECTED_LIMIT", "64k");
	use_transports("ud");
	connect_group(2, .cq_size = CQ_SIZE);
	pause_node(bob);
	for (int i = 0; i < 4 * CQ_SIZE; i++) {
		must(fi_trecv(bob->ep, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, 7, 0, (void *)1));
		expect_sent(start_send(alice, sizeof(word), 7));
	}
	for (int i = 0; i < 16; i++)
		start_send(alice, EAGER_SIZE);
	UNTIL(statistics_of(bob->ep).unexpected_bytes > 60000)
		collect();
	for (int i = 0; i < INJECTS; i++)
		UNTIL(!fi_tinject(bob->ep, "", 1, address_of(bob, alice), 0))
			collect();
	UNTIL(statistics_of(alice->ep).unexpected_messages >= INJECTS)
		collect();
	resume_node(bob);
	for (int i = 0; i < 4 * CQ_SIZE; i++)
		expect_entry(bob->rx, 1, 0);
}
