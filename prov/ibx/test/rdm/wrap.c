// SPDX-License-Identifier: BSD-2-Clause
/* An acknowledgement counts packets in 15 bits. This takes too many for an emulated device. */
#include "request.h"

enum { BURST = 50, PACKETS = 2 * 32768 + BURST };

RDM_TEST(rdm_wrap, a_connection_outlasts_the_count_of_its_packets)
{
	connect_group(2);
	for (int sent = 0; sent < PACKETS; sent += BURST) {
		situation("after %d packets", sent);
		for (uintptr_t id = 1; id <= BURST; id++) {
			post(bob, RECV, SMALL, .id = id);
			post(alice, INJECT, SMALL);
		}
		for (uintptr_t id = 1; id <= BURST; id++)
			expect_done(bob->rx, id);
	}
	expect_match(start_receive(bob, SMALL),
		     start_send(alice, SMALL, .flags = FI_DELIVERY_COMPLETE));
}
