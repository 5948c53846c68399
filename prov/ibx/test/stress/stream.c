// SPDX-License-Identifier: BSD-2-Clause
/* A sender that outruns its receiver is held back, loses nothing, and regains its pace. */
#include <stdio.h>

#include "../rdm/group.h"
#include "process.h"

enum { SLOTS = 1024, CELL = sizeof(uint64_t), RUNS = 10 };

/* Numbered messages in one direction, of which the receiver has only a few receives posted. */
struct stream {
	struct side *from, *to;
	uint64_t sent, posted, received;
};

static void send_more(struct stream *stream, uint64_t limit)
{
	ssize_t ret = 0;

	while (stream->sent < limit &&
	       !(ret = fi_inject(stream->from->ep, &stream->sent, CELL, stream->from->peer)))
		stream->sent++;
	check(!ret || ret == -FI_EAGAIN);
}

static void receive_more(struct stream *stream, uint64_t limit)
{
	struct side *side = stream->to;
	struct fi_cq_err_entry entry;

	for (; stream->posted < limit && stream->posted - stream->received < side->options.rx_size;
	     stream->posted++)
		must(try_post(side, RECV, CELL, stream->posted % SLOTS * CELL));
	for (; poll_completion(side->rx, &entry); stream->received++) {
		check_eq(-entry.err, 0);
		check_eq(((uint64_t *)side->memory->bytes)[stream->received % SLOTS],
			 stream->received);
	}
}

/* Returns the time that so many more messages took in each stream. */
static int64_t run_streams(struct stream *streams, int count, uint64_t messages)
{
	uint64_t limit = streams->received + messages;
	int64_t start = now_us();

	for (uint64_t least = 0; least < limit;) {
		uint64_t before = least;

		UNTIL(least > before) {
			least = limit;
			for (struct stream *stream = streams; stream < streams + count; stream++) {
				send_more(stream, limit);
				receive_more(stream, limit);
				if (stream->received < least)
					least = stream->received;
			}
		}
	}
	return now_us() - start;
}

static int64_t quickest_run_us(struct stream *stream)
{
	int64_t least = INT64_MAX;

	for (int run = 0; run < RUNS; run++) {
		int64_t time = run_streams(stream, 1, scaled(4096, 256));

		if (time < least)
			least = time;
	}
	return least;
}

/* Where a message must not come before its receive, that is for the application to see to. */
static bool connect_managed(size_t tx_size, size_t rx_size)
{
	connect_pair((struct options){ .tx_size = tx_size, .rx_size = rx_size });
	check_eq(near.info->domain_attr->resource_mgmt == FI_RM_DISABLED,
		 endpoint_type == FI_EP_MSG && device_is_iwarp());
	return near.info->domain_attr->resource_mgmt == FI_RM_ENABLED;
}

TEST_EACH_TYPE(stream, regains_its_pace_after_the_receiver_has_paused_for_a_second)
{
	struct stream stream = { &near, &far };
	int64_t before, after;

	turn_background_off();
	if (!connect_managed(64, 256))
		return;
	before = quickest_run_us(&stream);
	for (int64_t end = now_ms() + 1000; now_ms() < end; sleep_ms(1))
		send_more(&stream, stream.received + SLOTS);
	check(stream.sent > stream.received && stream.sent < stream.received + SLOTS);
	after = quickest_run_us(&stream);
	fprintf(stderr, "A run took %ld us before the pause, and %ld us after it\n", before, after);
	check(after < 5 * before);
}

TEST_EACH_TYPE(stream, flows_both_ways_through_queues_of_one_and_two)
{
	for (size_t size = 1; size <= 2 && connect_managed(size, size); size++) {
		struct stream streams[] = { { &near, &far }, { &far, &near } };

		run_streams(streams, COUNT(streams), scaled(1000, 300));
	}
}
