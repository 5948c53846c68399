// SPDX-License-Identifier: BSD-2-Clause
/* The same two loops on every kind of link. Their figures are reported, and not judged. */
#include "../timing.h"
#include "arena.h"
#include "clock.h"
#include "peer.h"
#include "transfer.h"
#include "trials.h"

enum { MEASURE_MS = 250, FEWEST_ROUNDS = 5, MOST_ROUNDS = 20000, STREAMED_SIZE = 1 << 20 };

/* Plain verbs is measured first. */
static void note_figure(json_t *entry, const char *key, double figure, double *of_verbs)
{
	json_object_set_new(entry, key, json_real(figure));
	if (tested.plan.kind == LINK_VERBS)
		*of_verbs = figure;
	else if (*of_verbs)
		json_object_set_new(entry, "times_verbs", json_real(figure / *of_verbs));
}

static bool time_round_trip(struct work ping, double *took)
{
	struct work pong = { .operation = OP_SEND, .size = ping.size };
	uint64_t sent;
	double began;

	ping = work_of_size(ping, ping.size);
	arena_fill(&ping);
	sent = arena_word(&ping);
	if (!link_receive(&pong))
		return false;
	began = now_us();
	if (!link_post(&ping) || !link_wait(0))
		return false;
	*took = now_us() - began;
	return arena.result == sent || fail("wrong data came back");
}

bool measure_latency(struct work work, json_t *entry)
{
	static double times[MOST_ROUNDS], of_verbs;
	struct work ping = work_of_size(work, sizeof(uint64_t)), last = work_of_size(work, 1);
	int64_t deadline;
	int rounds = 0;

	if (!transfer(&ping) || !peer_do(ORDER_EXPECT, &ping) ||
	    !peer_start((struct order){ .command = ORDER_ECHO, .work = ping }))
		return false;
	deadline = ibx_deadline(MEASURE_MS);
	while (rounds < FEWEST_ROUNDS || (rounds < MOST_ROUNDS && ibx_now() < deadline))
		if (!time_round_trip(ping, &times[rounds++]))
			return false;
	note_figure(entry, "microseconds", median(times, rounds) / 2, &of_verbs);
	return link_post(&last) && link_wait(0) && peer_finish(NULL);
}

/* The clock stops after a read, since a write may complete before it has arrived. */
bool measure_bandwidth(struct work work, json_t *entry)
{
	static double of_verbs;
	struct work first = work_of_size(work, STREAMED_SIZE);
	struct work write = work_of_size(work, STREAMED_SIZE);
	uint64_t count = 0;
	double began;

	if (!transfer(&first) || !peer_do(ORDER_EXPECT, &write))
		return false;
	arena_fill(&write);
	began = now_us();
	if (!stream(&write, MEASURE_MS, &count) || !read_word(ARENA_START))
		return false;
	note_figure(entry, "bytes_per_second", 1e6 * count * write.size / (now_us() - began),
		    &of_verbs);
	return peer_do(ORDER_VERIFY, &write);
}
