// SPDX-License-Identifier: BSD-2-Clause
/* Which receive gets which message: wildcards, order, probes, cancelling and truncation. */
#include <limits.h>

#include "suite.h"

/* One message by each protocol, the slowest first. */
static const int mixed_sizes[] = { LARGE_SIZE, EAGER_SIZE, SEGMENTED_SIZE, 0, LARGE_SIZE, 8 };

enum { MIXED = COUNT(mixed_sizes) };

/* Sends to the right. Message i has the tag first_tag + i * stride, and the seed i. */
struct burst {
	uint8_t *bytes[MIXED];
	MPI_Request requests[MIXED];
};

static void start_burst(struct burst *burst, int first_tag, int stride)
{
	for (int i = 0; i < MIXED; i++) {
		burst->bytes[i] = filled(mixed_sizes[i], i);
		MPI_Isend(burst->bytes[i], mixed_sizes[i], MPI_BYTE, right, first_tag + i * stride,
			  world, &burst->requests[i]);
	}
}

static void finish_burst(struct burst *burst)
{
	MPI_Status statuses[MIXED];

	MPI_Waitall(MIXED, burst->requests, statuses);
	for (int i = 0; i < MIXED; i++)
		free(burst->bytes[i]);
}

static void expect_message(int i, int tag, uint8_t *bytes, const MPI_Status *status)
{
	expect(describes(status, left, tag, mixed_sizes[i]));
	expect_filled(bytes, mixed_sizes[i], i);
	free(bytes);
}

static void receive_message(int i, int source, int asked_tag, int tag)
{
	uint8_t *bytes = zeroed(LARGE_SIZE);
	MPI_Status status;

	MPI_Recv(bytes, LARGE_SIZE, MPI_BYTE, source, asked_tag, world, &status);
	expect_message(i, tag, bytes, &status);
}

static void any_tag_keeps_order(void)
{
	struct burst burst;

	start_burst(&burst, 100, -1);
	MPI_Barrier(world);
	for (int i = 0; i < MIXED; i++)
		receive_message(i, left, MPI_ANY_TAG, 100 - i);
	finish_burst(&burst);
}

static void tags_in_reverse(void)
{
	struct burst burst;

	start_burst(&burst, 0, 1);
	for (int i = MIXED - 1; i >= 0; i--)
		receive_message(i, i % 2 ? left : MPI_ANY_SOURCE, i, i);
	finish_burst(&burst);
}

/* Exact and wildcard receives that all fit are matched in the order of posting. */
static void posting_order(void)
{
	MPI_Request requests[MIXED];
	MPI_Status statuses[MIXED];
	uint8_t *bytes[MIXED];
	struct burst burst;

	for (int i = 0; i < MIXED; i++) {
		bytes[i] = zeroed(LARGE_SIZE);
		MPI_Irecv(bytes[i], LARGE_SIZE, MPI_BYTE, i & 1 ? MPI_ANY_SOURCE : left,
			  i & 2 ? MPI_ANY_TAG : 7, world, &requests[i]);
	}
	MPI_Barrier(world);
	start_burst(&burst, 7, 0);
	MPI_Waitall(MIXED, requests, statuses);
	for (int i = 0; i < MIXED; i++)
		expect_message(i, 7, bytes[i], &statuses[i]);
	finish_burst(&burst);
}

static void gather_from_any_source(int size)
{
	bool *heard = zeroed(ranks * sizeof(bool));
	uint8_t *bytes = zeroed(size);
	MPI_Status status;

	for (int i = 1; i < ranks; i++) {
		MPI_Recv(bytes, size, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
		expect(status.MPI_SOURCE > 0 && status.MPI_SOURCE < ranks);
		expect(!heard[status.MPI_SOURCE]);
		heard[status.MPI_SOURCE] = true;
		expect(describes(&status, status.MPI_SOURCE, 10 + status.MPI_SOURCE, size));
		expect_filled(bytes, size, status.MPI_SOURCE);
	}
	free(heard);
	free(bytes);
}

static void any_source(void)
{
	FOR_EACH_SIZE(size) {
		uint8_t *bytes = filled(size, rank);

		if (rank)
			MPI_Send(bytes, size, MPI_BYTE, 0, 10 + rank, world);
		else
			gather_from_any_source(size);
		free(bytes);
		MPI_Barrier(world);
	}
}

static void communicators_apart(void)
{
	int numbers[] = { 1, 2 }, number;
	MPI_Request requests[2];
	MPI_Status statuses[2];
	MPI_Comm other;

	MPI_Comm_dup(world, &other);
	MPI_Isend(&numbers[0], 1, MPI_INT, right, 0, other, &requests[0]);
	MPI_Isend(&numbers[1], 1, MPI_INT, right, 0, world, &requests[1]);
	MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world, MPI_STATUS_IGNORE);
	expect(number == 2);
	MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, other, MPI_STATUS_IGNORE);
	expect(number == 1);
	MPI_Waitall(2, requests, statuses);
	MPI_Comm_free(&other);
}

static void largest_tag(void)
{
	struct burst burst;
	int *largest, found;

	MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &largest, &found);
	expect(found);
	start_burst(&burst, *largest, -1);
	for (int i = 0; i < MIXED; i++)
		receive_message(i, left, *largest - i, *largest - i);
	finish_burst(&burst);
}

static void probe(void)
{
	struct burst burst;
	MPI_Status status;
	int found;

	start_burst(&burst, 0, 1);
	for (int i = 0; i < MIXED; i++) {
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &status);
		expect(describes(&status, left, i, mixed_sizes[i]));
		MPI_Iprobe(left, i, world, &found, &status);
		expect(found && describes(&status, left, i, mixed_sizes[i]));
		MPI_Iprobe(left, MIXED, world, &found, &status);
		expect(!found);
		receive_message(i, left, i, i);
	}
	finish_burst(&burst);
}

/* A claimed message is hidden from later probes, and may be received in any order. */
static void matched_probe(void)
{
	MPI_Message messages[MIXED], none;
	struct burst burst;
	MPI_Status status;
	int found;

	start_burst(&burst, 3, 0);
	for (int i = 0; i < MIXED; i++) {
		if (i % 2)
			MPI_Mprobe(MPI_ANY_SOURCE, 3, world, &messages[i], &status);
		for (found = i % 2; !found;)
			MPI_Improbe(left, MPI_ANY_TAG, world, &found, &messages[i], &status);
		expect(describes(&status, left, 3, mixed_sizes[i]));
	}
	MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &found, &none, &status);
	expect(!found);
	for (int i = MIXED - 1; i >= 0; i--) {
		uint8_t *bytes = zeroed(mixed_sizes[i]);

		MPI_Mrecv(bytes, mixed_sizes[i], MPI_BYTE, &messages[i], &status);
		expect_message(i, 3, bytes, &status);
	}
	finish_burst(&burst);
}

static void cancel(void)
{
	uint8_t *bytes = zeroed(LARGE_SIZE);
	struct burst burst;
	MPI_Request request;
	MPI_Status status;
	int cancelled;

	for (int wild = 0; wild < 2; wild++) {
		MPI_Irecv(bytes, LARGE_SIZE, MPI_BYTE, wild ? MPI_ANY_SOURCE : left, 0, world,
			  &request);
		MPI_Cancel(&request);
		MPI_Wait(&request, &status);
		MPI_Test_cancelled(&status, &cancelled);
		expect(cancelled);
	}
	MPI_Barrier(world);

	/* Once a later message is here, the first is matched, and too late to cancel. */
	MPI_Irecv(bytes, LARGE_SIZE, MPI_BYTE, left, 0, world, &request);
	start_burst(&burst, 0, 0);
	receive_message(1, left, 0, 0);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	expect(!cancelled);
	expect_message(0, 0, bytes, &status);
	for (int i = 2; i < MIXED; i++)
		receive_message(i, left, 0, 0);
	finish_burst(&burst);
}

static void receive_half(int size, bool posted_first)
{
	uint8_t *out = filled(size, rank), *in = zeroed(size);
	MPI_Request send, receive;
	int class;

	if (posted_first)
		MPI_Irecv(in, size / 2, MPI_BYTE, left, 0, world, &receive);
	else
		MPI_Isend(out, size, MPI_BYTE, right, 0, world, &send);
	MPI_Barrier(world);
	if (posted_first)
		MPI_Isend(out, size, MPI_BYTE, right, 0, world, &send);
	else
		MPI_Irecv(in, size / 2, MPI_BYTE, left, 0, world, &receive);
	MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &class);
	expect(class == MPI_ERR_TRUNCATE);
	expect(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	for (int i = size / 2; i < size; i++)
		expect(!in[i]);
	free(out);
	free(in);
}

static void truncate_sizes(int least, int most)
{
	/* MPICH reports a request's error on MPI_COMM_WORLD. */
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
	FOR_EACH_SIZE(size) {
		if (size < least || size > most)
			continue;
		receive_half(size, true);
		receive_half(size, false);
	}
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
	/* The connections are still good. */
	tags_in_reverse();
}

static void truncation(void)
{
	truncate_sizes(2, 1000);
}

static void large_truncation(void)
{
	truncate_sizes(1000, INT_MAX);
}

const struct test matching_tests[] = {
	{ "any_tag_keeps_order", any_tag_keeps_order },
	{ "tags_in_reverse", tags_in_reverse },
	{ "posting_order", posting_order },
	{ "any_source", any_source },
	{ "communicators_apart", communicators_apart },
	{ "largest_tag", largest_tag },
	{ "probe", probe },
	{ "matched_probe", matched_probe },
	{ "cancel", cancel },
	{ "truncation", truncation },
	{ "large_truncation", large_truncation },
	{ NULL, NULL },
};
