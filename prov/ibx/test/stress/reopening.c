// SPDX-License-Identifier: BSD-2-Clause
/* Everything from the fabric down is opened and closed a thousand times, with work left in it. */
#include <stdlib.h>

#include "../rdm/request.h"
#include "census.h"

/* Less than the smallest block for each round. */
enum { HEAP_SLACK = 24 << 10 };

static void leave_receive(struct side *side)
{
	if (endpoint_type == FI_EP_RDM)
		must(fi_trecv(side->ep, side->memory->bytes, SMALL, NULL, side->peer, 1, 0, NULL));
	else
		post(side, RECV, SMALL);
	post(side, WRITE, SMALL, LARGE, LARGE, .id = 1);
	expect_done(side->tx, 1);
}

static void open_and_close(int round)
{
	connect_pair((struct options){
		.caps = FI_MSG | FI_RMA | (endpoint_type == FI_EP_RDM ? GROUP_CAPS : 0),
		.wait = FI_WAIT_FD,
		.counters = round % 2,
		.progress = round % 3 ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO });
	leave_receive(&near);
	leave_receive(&far);
	if (endpoint_type == FI_EP_RDM) {
		FOR_EACH(size, protocol_sizes)
			post(&near, SEND, *size);
		post(&near, SENDMSG, SMALL, .flags = FI_DELIVERY_COMPLETE, .id = 2);
		UNTIL(next_completion(near.tx).op_context == (void *)2)
			;
	} else {
		post(&far, RECV, SMALL);
		post(&near, SEND, SMALL);
	}
	close_side(round % 5 < 2 ? &near : &far);
	close_pair();
}

TEST_EACH_TYPE(reopening, with_receives_posted_and_messages_unread_leaves_nothing_behind)
{
	struct census before, after;

	must(setenv("SOFTVERBS_QUIET", "yes", true));
	start_census();
	/* The libraries keep some things from their first use. */
	for (uint64_t round = 0; round < scaled(100, 6); round++)
		open_and_close(round);
	before = take_census();
	for (uint64_t round = 0; round < scaled(1000, 30); round++) {
		situation("round %lu", round);
		open_and_close(round);
	}
	after = expect_no_growth(&before, HEAP_SLACK);
	print_growth("Reopening", &before, &after);
	for (enum resource resource = 0; resource < MAPPED_BYTES; resource++)
		check_eq(held(resource), 0);
}
