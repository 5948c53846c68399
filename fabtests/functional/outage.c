// SPDX-License-Identifier: BSD-2-Clause
/*
 * A server goes away in mid-transfer, and comes back. Whoever runs this takes the server away once
 * the client prints "under way", starts another at the same address, and then gives the client a
 * line of input. The client fails unless each operation ends once, and none has a wrong byte.
 */
#include <poll.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/clock.h"
#include "common/pattern.h"
#include "common/transfer.h"

enum kind { SEND, RECEIVE, WRITE, READ, KINDS };
/* The client's first message says what this life of the server is for. */
enum order { STREAM, FINISH };
enum { DEPTH = 4, LANES = KINDS * DEPTH, WARM_UP = 8 * DEPTH, SOURCE_SEED = 0x5eed };
enum { ABSENCE_MS = 600000 };

static const char *const kind_names[] = { "sends", "receives", "writes", "reads" };

/* One operation at a time, again and again. Each has its own part of the memory. */
struct lane {
	struct fi_context2 context;
	enum kind kind;
	bool pending;
	uint8_t *bytes;
	size_t size;
	uint32_t seed;
};

struct stream {
	struct ft_link *link;
	struct ft_buffer memory;
	struct lane lanes[LANES];
	unsigned int posted[KINDS], succeeded[KINDS], failed[KINDS], pending, timed_out;
	bool broken;
	double last_success, last_failure;
};

static bool takes_data(const struct lane *lane)
{
	return lane->kind == RECEIVE || lane->kind == READ;
}

/* Every lane meets every size: inline, eager, in segments, and the largest. */
static size_t size_of(const struct stream *stream, unsigned int number)
{
	static const size_t sizes[] = { 8, 4096, 20000, SIZE_MAX, SIZE_MAX };
	size_t size = sizes[number % FT_COUNT(sizes)], largest = stream->link->options.size;

	return size < largest ? size : largest;
}

static long post_call(struct stream *stream, struct lane *lane)
{
	const struct ft_link *link = stream->link;
	void *descriptor = fi_mr_desc(stream->memory.mr);

	switch (lane->kind) {
	case SEND:
		return fi_send(link->ep, lane->bytes, lane->size, descriptor, link->peer, lane);
	case RECEIVE:
		return fi_recv(link->ep, lane->bytes, lane->size, descriptor, link->peer, lane);
	case WRITE:
		return fi_write(link->ep, lane->bytes, lane->size, descriptor, link->peer,
				link->peer_target.address, link->peer_target.key, lane);
	default:
		return fi_read(link->ep, lane->bytes, lane->size, descriptor, link->peer,
			       link->peer_source.address, link->peer_source.key, lane);
	}
}

/*
 * A message's bytes depend on its number. Reads and writes all carry the source's, since they
 * overlap. Where data is to come, each byte starts as its complement.
 */
static bool post(struct stream *stream, struct lane *lane)
{
	unsigned int number = stream->posted[lane->kind];
	long result;

	lane->size = size_of(stream, number);
	lane->seed = lane->kind <= RECEIVE ? number : SOURCE_SEED;
	for (size_t i = 0; i < lane->size; i++)
		lane->bytes[i] = ft_pattern_at(i, lane->seed) ^ (takes_data(lane) ? 0xff : 0);
	result = post_call(stream, lane);
	if (result) {
		stream->broken |= result != -FI_EAGAIN;
		return false;
	}
	lane->pending = true;
	stream->posted[lane->kind]++;
	stream->pending++;
	return true;
}

/* An operation that has failed may have left any part of its data out. */
static void check_bytes(const char *what, const uint8_t *bytes, size_t size, uint32_t seed,
			bool whole)
{
	for (size_t i = 0; i < size; i++) {
		uint8_t difference = bytes[i] ^ ft_pattern_at(i, seed);

		if (difference && (whole || difference != 0xff))
			ft_fail("%s: byte %zu of %zu is wrong", what, i, size);
	}
}

static struct lane *end(struct stream *stream, struct lane *lane, bool success)
{
	if (lane < stream->lanes || lane >= stream->lanes + LANES || !lane->pending)
		ft_fail("an operation ended that was not under way");
	lane->pending = false;
	stream->pending--;
	if (takes_data(lane))
		check_bytes(kind_names[lane->kind], lane->bytes, lane->size, lane->seed, success);
	return lane;
}

static void take_failure(struct stream *stream)
{
	struct fi_cq_err_entry error = { 0 };

	FT_TRY(fi_cq_readerr(stream->link->cq, &error, 0));
	stream->last_failure = ft_nanoseconds();
	stream->failed[end(stream, error.op_context, false)->kind]++;
	stream->timed_out += error.err == FI_ETIMEDOUT;
	stream->broken = true;
}

/* Says whether there was an entry. */
static bool take_entry(struct stream *stream)
{
	struct fi_cq_tagged_entry entry;
	long count = fi_cq_read(stream->link->cq, &entry, 1);
	struct lane *lane;

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		take_failure(stream);
		return true;
	}
	ft_check_result(count, "fi_cq_read");
	lane = end(stream, entry.op_context, true);
	if (lane->kind == RECEIVE && entry.len != lane->size)
		ft_fail("a message has %zu bytes, and not %zu", entry.len, lane->size);
	stream->succeeded[lane->kind]++;
	if (!stream->broken)
		stream->last_success = ft_nanoseconds();
	return true;
}

static void open_stream(struct stream *stream, struct ft_link *link)
{
	size_t size = link->options.size;

	*stream = (struct stream){ .link = link, .memory.bytes = ft_allocate(LANES * size) };
	FT_TRY(fi_mr_reg(link->domain, stream->memory.bytes, LANES * size,
			 FI_SEND | FI_RECV | FI_READ | FI_WRITE, 0, 4, 0, &stream->memory.mr,
			 NULL));
	for (int i = 0; i < LANES; i++)
		stream->lanes[i] = (struct lane){ .kind = i % KINDS,
						  .bytes = stream->memory.bytes + i * size };
	ft_pattern_fill(link->source.bytes, size, SOURCE_SEED);
	for (size_t i = 0; i < size; i++)
		link->target.bytes[i] = ~link->source.bytes[i];
	ft_barrier(link);
}

static void close_stream(struct stream *stream)
{
	FT_TRY(fi_close(&stream->memory.mr->fid));
	free(stream->memory.bytes);
}

static bool is_warm(const struct stream *stream)
{
	for (enum kind kind = 0; kind < KINDS; kind++)
		if (stream->succeeded[kind] < WARM_UP)
			return false;
	return true;
}

static void take_turn(struct stream *stream, double deadline)
{
	if (ft_nanoseconds() / 1e9 > deadline)
		ft_fail("%u operations never ended, or the peer never went", stream->pending);
	if (!take_entry(stream))
		poll(NULL, 0, 1);
}

/* Both sides keep every lane busy until something fails, and then wait for the rest. */
static void run_stream(struct stream *stream)
{
	const struct ft_link *link = stream->link;
	double deadline = ft_deadline();
	bool warm = false;

	while (!stream->broken || stream->pending) {
		for (int i = 0; i < LANES && !stream->broken; i++)
			if (!stream->lanes[i].pending)
				post(stream, &stream->lanes[i]);
		take_turn(stream, deadline);
		while (take_entry(stream))
			;
		if (!warm && !stream->broken && is_warm(stream)) {
			warm = true;
			deadline = ft_deadline();
			puts("under way");
		}
	}
	if (!warm)
		ft_fail("the transfers failed before they were under way");
	check_bytes("the peer's writes", link->target.bytes, link->options.size, SOURCE_SEED, true);
}

static void report_stream(const struct stream *stream)
{
	for (enum kind kind = 0; kind < KINDS; kind++)
		printf("  %-9s %u succeeded, %u failed\n", kind_names[kind],
		       stream->succeeded[kind], stream->failed[kind]);
	printf("all ended %.0f ms after the last success, %u by timeout\n",
	       (stream->last_failure - stream->last_success) / 1e6, stream->timed_out);
}

static void expect_shutdown(struct ft_link *link)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	FT_TRY(fi_eq_sread(link->eq, &event, &entry, sizeof(entry), 1000, 0));
	if (event != FI_SHUTDOWN || entry.fid != &link->ep->fid)
		ft_fail("got event %u, expected FI_SHUTDOWN", event);
	puts("FI_SHUTDOWN came");
}

static void expect_absence(struct stream *stream)
{
	unsigned int failed = stream->failed[READ];
	double deadline = ft_deadline();

	while (!post(stream, &stream->lanes[READ]))
		take_turn(stream, deadline);
	while (stream->pending)
		take_turn(stream, deadline);
	if (stream->failed[READ] == failed)
		ft_fail("a read from a server that is gone succeeded");
	puts("a new read failed too");
}

/* Nothing is under way, so any entry meanwhile is one too many. */
static void await_return(struct stream *stream)
{
	struct pollfd input = { STDIN_FILENO, POLLIN, 0 };

	puts("waiting for the server's return");
	for (int waited = 0; !poll(&input, 1, 100); waited += 100) {
		if (waited > ABSENCE_MS)
			ft_fail("the server did not return");
		take_entry(stream);
	}
}

/* It takes the place of one of the client's control messages. */
static void give_order(struct ft_link *link, enum order order)
{
	struct ft_operation sending = { 0 };

	link->target.bytes[link->options.size] = order;
	FT_POST(link, fi_send(link->ep, link->target.bytes + link->options.size, 1,
			      fi_mr_desc(link->target.mr), link->peer, &sending));
	ft_wait(link, &sending);
}

static enum order take_order(struct ft_link *link)
{
	ft_wait(link, &link->hearing);
	return *(uint8_t *)link->heard;
}

static void open_link(struct ft_link *link)
{
	ft_open(link, FI_RMA | (link->options.type == FI_EP_RDM ? FI_DIRECTED_RECV : 0));
}

static void finish(struct ft_link *link)
{
	ft_transfer_all(link, FI_MSG | FI_WRITE | FI_READ);
	ft_close(link);
}

static void serve(struct ft_link *link)
{
	struct stream stream;

	open_stream(&stream, link);
	if (take_order(link) == STREAM) {
		run_stream(&stream);
		ft_fail("the client went first");
	}
	close_stream(&stream);
	ft_expect_control(link);
	finish(link);
}

static void survive(struct ft_link *link)
{
	struct ft_link second = { .options = link->options };
	struct stream stream;

	open_stream(&stream, link);
	give_order(link, STREAM);
	run_stream(&stream);
	report_stream(&stream);
	if (link->eq)
		expect_shutdown(link);
	else
		expect_absence(&stream);
	await_return(&stream);

	if (link->eq) {
		FT_TRY(fi_close(&link->ep->fid));
		link = &second;
		open_link(link);
	} else {
		/* The first step of ft_open, with the same endpoint and the same fi_addr_t. */
		link->said->step = 0;
		ft_barrier(link);
	}
	close_stream(&stream);
	/* The new server is in open_stream. */
	ft_barrier(link);
	give_order(link, FINISH);
	finish(link);
}

int main(int argc, char **argv)
{
	struct ft_link link = { 0 };

	ft_parse_options(&link.options, argc, argv,
			 "Transfers until the server goes away, and again with its successor.");
	if (!link.options.size)
		ft_exit(FT_BAD_USAGE, "-S is 0: there would be no byte to check");
	open_link(&link);
	if (link.options.server)
		survive(&link);
	else
		serve(&link);
	return 0;
}
