// SPDX-License-Identifier: BSD-2-Clause
/* Matching in a shared receive context, which `bob` and `carol` have. `alice` and `dave` send. */
#include "request.h"

#define dave (&nodes[3])

/* Both report to the queues of `bob`, whose requests the receives are. */
static void open_sharers(uint64_t caps)
{
	struct options options = { GROUP_CAPS | caps };

	close_group();
	open_side(alice, options);
	open_side(dave, options);
	options.shared = true;
	open_side(bob, options);
	open_side_within(carol, bob);
	carol->rx = bob->rx;
	for (struct side *side = alice; side <= dave; side++)
		open_endpoint(side, NULL);
	pause_node(carol);
	introduce_all();
}

RDM_TEST(rdm_shared, every_protocol_is_matched_before_or_after_it_comes)
{
	open_sharers(0);
	FOR_EACH(size, protocol_sizes) {
		struct request *early = start_send(alice, *size, 1, .peer = carol);
		struct request *receive = start_receive(bob, *size, 2, .pieces = 2);

		linger();
		expect_match(receive, start_send(dave, *size, 2, .peer = carol));
		expect_match(start_receive(bob, *size, 1), early);
	}
}

RDM_TEST(rdm_shared, a_directed_receive_takes_its_sender_at_either_endpoint)
{
	struct request *first, *other, *receive;

	open_sharers(FI_SOURCE);
	first = start_receive(bob, SMALL, .peer = alice);
	other = start_send(dave, SMALL, .peer = bob);
	expect_sent(other);
	expect_match(first, start_send(alice, SMALL, .peer = carol));
	check_eq(first->source, address_of(bob, alice));
	receive = start_receive(bob, SMALL, .peer = alice);
	expect_match(receive, start_send(alice, SMALL, .peer = bob));
	expect_received(start_receive(bob, SMALL, .peer = dave), other);
}

RDM_TEST(rdm_shared, peeks_claims_and_cancels)
{
	struct request *send, *receive;

	open_sharers(0);
	expect_failure(start_receive(bob, 0, 5, .flags = FI_PEEK), FI_ENOMSG);
	send = start_send(alice, LARGE, 5, .peer = carol);
	receive = peek_until_found(bob, (struct request){ .tag = 5, .flags = FI_CLAIM });
	expect_match(claim(receive, LARGE, 0), send);
	receive = start_receive(bob, SMALL, 6);
	must(fi_cancel(&bob->srx->fid, receive));
	expect_failure(receive, FI_ECANCELED);
}

RDM_TEST(rdm_shared, an_endpoint_that_closes_ends_the_receives_that_it_was_filling)
{
	struct request *kept, *receive, *send;

	open_sharers(0);
	kept = start_send(dave, SMALL, 1, .peer = bob);
	expect_sent(start_send(alice, SMALL, 1, .peer = carol));
	send = start_send(alice, LARGE, 2, .peer = carol);
	peek_until_found(bob, (struct request){ .tag = 2 });
	receive = start_receive(bob, LARGE, 2);
	close_early(carol, &carol->ep->fid);
	carol->ep = NULL;
	if (await(receive)->entry.err)
		expect_lost(send);
	else
		expect_received(receive, send);
	expect_match(start_receive(bob, SMALL, 1), kept);
	expect_failure(start_receive(bob, 0, 1, .flags = FI_PEEK), FI_ENOMSG);
}

RDM_TEST(rdm_shared, needs_one_address_vector_and_lets_it_go_with_the_last_endpoint)
{
	struct fid_av *other;

	open_sharers(0);
	close_endpoint(carol);
	must(fi_av_open(bob->domain, &(struct fi_av_attr){ 0 }, &other, NULL));
	own(carol, &other->fid);
	carol->av = other;
	create_endpoint(carol, NULL);
	bind_endpoint(carol);
	check_eq(fi_enable(carol->ep), -FI_EINVAL);
	close_endpoint(carol);

	start_receive(bob, SMALL, .peer = alice);
	close_endpoint(bob);
	close_early(bob, &bob->av->fid);
	check_eq(fi_trecv(bob->srx, NULL, 0, NULL, 0, 0, 0, NULL), -FI_ENOAV);
	check_eq(fi_cancel(&bob->srx->fid, bob), -FI_ENOCQ);
}
