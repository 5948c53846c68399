// SPDX-License-Identifier: BSD-2-Clause
/* Which receive takes which message: tags, masks, sources and order. */
#include <string.h>

#include "model.h"

#define ANY_TAG UINT64_MAX

RDM_TEST(rdm_match, every_bit_of_a_tag_counts_unless_it_is_ignored)
{
	open_group(2);
	for (int bit = 0; bit < 64; bit++) {
		uint64_t tag = UINT64_C(1) << bit;
		struct request *exact = start_receive(bob, SMALL, 0);
		struct request *others = start_receive(bob, SMALL, 0, ~tag);
		struct request *this = start_receive(bob, SMALL, 0, tag);

		situation("bit %d", bit);
		expect_match(this, start_send(alice, SMALL, tag));
		expect_match(others, start_send(alice, SMALL, ~tag));
		expect_match(exact, start_send(alice, SMALL, 0));
	}
}

RDM_TEST(rdm_match, wildcards_and_exact_receives_are_taken_in_posting_order)
{
	const struct request kinds[] = {
		{ SMALL, 5 },	       { SMALL, 5, .peer = alice },
		{ SMALL, 4, 1 },       { SMALL, 4, 1, .peer = alice },
		{ SMALL, 0, ANY_TAG }, { SMALL, 0, ANY_TAG, .peer = alice },
	};

	open_group(2);
	FOR_EACH(first, kinds) {
		FOR_EACH(second, kinds) {
			struct request *receives[] = { start(make_receive(bob, *first)),
						       start(make_receive(bob, *second)),
						       start(make_receive(bob, *first)) };

			situation("kinds %td and %td", first - kinds, second - kinds);
			FOR_EACH(receive, receives)
				expect_match(*receive, start_send(alice, SMALL, 5));
		}
	}
}

/* Its first receive with a mask makes the endpoint file its waiting messages anew. */
RDM_TEST(rdm_match, a_new_mask_takes_waiting_messages_oldest_first)
{
	struct request *sends[64];

	open_group(2);
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = start_send(alice, SMALL, (i / 2 * 3 % 4) << 62 | i % 2);
	exchange(alice, bob, 0);
	for (size_t odd = 0; odd < 2; odd++)
		for (size_t i = odd; i < COUNT(sends); i += 2)
			expect_match(start_receive(bob, SMALL, odd, UINT64_C(3) << 62,
						   .peer = i % 3 ? alice : NULL),
				     sends[i]);
}

RDM_TEST(rdm_match, thousands_of_receives_and_of_messages_keep_their_order)
{
	enum { TAGS = 600, EACH = 2 };
	static struct request *waiting[EACH][TAGS];

	open_group(2);
	for (int late = 0; late < 2; late++) {
		for (int i = 0; i < EACH * TAGS; i++)
			waiting[i / TAGS][i % TAGS] = late ? start_send(alice, 8, i % TAGS) :
							     start_receive(bob, 8, i % TAGS);
		exchange(alice, bob, 0);
		for (int tag = TAGS; tag--;) {
			FOR_EACH(row, waiting) {
				if (late)
					expect_match(start_receive(bob, 8, tag), (*row)[tag]);
				else
					expect_match((*row)[tag],
						     start_send(alice, 8, tag, .form = INJECTED));
			}
		}
	}
}

RDM_TEST(rdm_match, messages_of_all_sizes_match_in_sending_order)
{
	enum { KINDS = COUNT(protocol_sizes), MESSAGES = 2 * KINDS * KINDS };
	struct request *sends[MESSAGES], *receives[MESSAGES];

	for (int late = 0; late < 2; late++) {
		open_group(2);
		for (int i = 0; i < MESSAGES && !late; i++)
			receives[i] = start_receive(bob, LARGE, 1);
		/* Each size follows each other. */
		for (int i = 0; i < MESSAGES; i++)
			sends[i] = start_send(
				alice, protocol_sizes[i % 2 ? i / 2 % KINDS : i / 2 / KINDS], 1);
		exchange(alice, bob, 0);
		for (int i = 0; i < MESSAGES; i++)
			expect_match(late ? start_receive(bob, LARGE, 1) : receives[i], sends[i]);
	}
}

RDM_TEST(rdm_match, tagged_and_untagged_messages_never_meet)
{
	open_group(2);
	for (int untagged = 0; untagged < 2; untagged++) {
		struct request *receive = start_receive(bob, SMALL, .untagged = untagged);
		struct request *send = start_send(alice, SMALL, .untagged = !untagged);

		exchange(alice, bob, 0);
		expect_match(receive, start_send(alice, SMALL, .untagged = untagged));
		expect_match(start_receive(bob, SMALL, .untagged = !untagged), send);
	}
}

RDM_TEST(rdm_match, a_directed_receive_takes_only_its_senders_message)
{
	open_group(3);
	for (int untagged = 0; untagged < 2; untagged++) {
		FOR_EACH(size, protocol_sizes) {
			struct request *early =
				start_receive(bob, *size, .peer = carol, .untagged = untagged);
			struct request *wrong = start_send(alice, *size, .untagged = untagged);
			struct request *right;

			exchange(alice, bob, 0);
			expect_match(early,
				     start_send(carol, *size, .peer = bob, .untagged = untagged));
			right = start_send(carol, *size, .peer = bob, .untagged = untagged);
			exchange(carol, bob, 0);
			expect_match(start_receive(bob, *size, .peer = carol, .untagged = untagged),
				     right);
			expect_match(start_receive(bob, *size, .peer = alice, .untagged = untagged),
				     wrong);
		}
	}
}

RDM_TEST(rdm_match, without_the_capability_a_receives_source_is_ignored)
{
	open_group(3, .caps = FI_TAGGED);
	for (int i = 0; i < 2; i++) {
		struct request *receive = start_receive(bob, SMALL, .peer = carol);

		expect_match(receive, start_send(alice, SMALL));
	}
}

RDM_TEST(rdm_match, a_strangers_message_matches_a_receive_directed_at_it_later)
{
	FOR_EACH(size, protocol_sizes) {
		struct request *send;

		open_strangers(2);
		insert_node(alice, bob);
		send = start_send(alice, *size);
		exchange(alice, bob, 0);
		insert_node(bob, alice);
		expect_match(start_receive(bob, *size, .peer = alice), send);
	}
}

static fi_addr_t source_of_message(struct side *sender, size_t size)
{
	struct request *receive = start_receive(bob, size);

	expect_match(receive, start_send(sender, size, .peer = bob));
	return receive->source;
}

RDM_TEST(rdm_source, is_the_senders_index_as_the_vector_has_it_now)
{
	open_group(3, .caps = GROUP_CAPS | FI_SOURCE);
	FOR_EACH(size, protocol_sizes)
		FOR_NODES(sender)
			check_eq(source_of_message(sender, *size), address_of(bob, sender));
	remove_node(bob, alice);
	remove_node(bob, carol);
	check_eq(source_of_message(carol, SMALL), FI_ADDR_NOTAVAIL);
	check_eq(insert_node(bob, carol), 0);
	check_eq(source_of_message(carol, SMALL), 0);
	check_eq(source_of_message(alice, SMALL), FI_ADDR_NOTAVAIL);
}

RDM_TEST(rdm_source, an_unknown_one_is_an_error_that_brings_the_message_and_the_name)
{
	struct request *receive, *send;
	union name name;

	open_strangers(2, .caps = GROUP_CAPS | FI_SOURCE | FI_SOURCE_ERR);
	insert_node(alice, bob);
	name = name_of(&alice->ep->fid);
	FOR_EACH(size, protocol_sizes) {
		receive = start_receive(bob, *size, 7);
		send = start_send(alice, *size, 7, .form = WITH_DATA, .data = 9);
		expect_failure(receive, FI_EADDRNOTAVAIL);
		check_eq(receive->entry.err_data_size, alice->info->src_addrlen);
		check(!memcmp(&receive->error_data, &name, alice->info->src_addrlen));
		receive->entry.err = 0;
		expect_match(receive, send);
	}
	check_eq(insert_name(bob, alice, receive->error_data), 0);
	check_eq(source_of_message(alice, SMALL), 0);
	exchange(bob, alice, SMALL);
}

RDM_TEST(rdm_model, random_traffic_matches_as_a_plain_matcher_says)
{
	run_model(0, 500);
	for (uint64_t seed = 1; seed < scaled(20, 3); seed++)
		run_model(seed, 500);
}
