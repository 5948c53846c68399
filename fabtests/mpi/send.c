// SPDX-License-Identifier: BSD-2-Clause
/* Point-to-point messages in every mode. */
#include <string.h>

#include "suite.h"

enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY };

static int (*const blocking[])(const void *, int, MPI_Datatype, int, int,
			       MPI_Comm) = { MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend };
static int (*const immediate[])(const void *, int, MPI_Datatype, int, int, MPI_Comm,
				MPI_Request *) = { MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend };

static void send_to_posted_receive(enum mode mode, bool blocks, int size)
{
	uint8_t *out = filled(size, rank + size), *in = zeroed(size + 1);
	MPI_Request receive, send = MPI_REQUEST_NULL;
	MPI_Status status;

	MPI_Irecv(in, size + 1, MPI_BYTE, left, mode, world, &receive);
	if (mode == READY)
		MPI_Barrier(world);
	if (blocks)
		blocking[mode](out, size, MPI_BYTE, right, mode, world);
	else
		immediate[mode](out, size, MPI_BYTE, right, mode, world, &send);
	MPI_Waitall(1, &send, MPI_STATUSES_IGNORE);
	/* The buffer is the sender's again. */
	memset(out, 0, size);
	MPI_Wait(&receive, &status);
	expect(describes(&status, left, mode, size));
	expect_filled(in, size, left + size);
	expect(!in[size]);
	free(out);
	free(in);
}

static void send_in_mode(enum mode mode)
{
	FOR_EACH_SIZE(size) {
		send_to_posted_receive(mode, true, size);
		send_to_posted_receive(mode, false, size);
	}
}

static void standard(void)
{
	send_in_mode(STANDARD);
}

static void synchronous(void)
{
	send_in_mode(SYNCHRONOUS);
}

static void ready(void)
{
	send_in_mode(READY);
}

static void buffered(void)
{
	int room = 4 << 20;
	void *space = zeroed(room);

	MPI_Buffer_attach(space, room);
	send_in_mode(BUFFERED);
	MPI_Buffer_detach(&space, &room);
	free(space);
}

/* The barrier's messages follow the send, which therefore arrives before its receive. */
static void send_before_receive(int destination, int source, enum mode mode)
{
	FOR_EACH_SIZE(size) {
		uint8_t *out = filled(size, rank), *in = zeroed(size);
		MPI_Request send;
		MPI_Status status;
		int done;

		immediate[mode](out, size, MPI_BYTE, destination, 1, world, &send);
		MPI_Barrier(world);
		MPI_Test(&send, &done, MPI_STATUS_IGNORE);
		expect(mode != SYNCHRONOUS || !done);
		MPI_Barrier(world);
		MPI_Recv(in, size, MPI_BYTE, source, 1, world, &status);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		expect(describes(&status, source, 1, size));
		expect_filled(in, size, source);
		free(out);
		free(in);
	}
}

static void unexpected(void)
{
	send_before_receive(right, left, STANDARD);
}

static void synchronous_waits(void)
{
	send_before_receive(right, left, SYNCHRONOUS);
}

static void to_oneself(void)
{
	send_before_receive(rank, rank, STANDARD);
}

static void replace(void)
{
	FOR_EACH_SIZE(size) {
		uint8_t *bytes = filled(size, rank);

		MPI_Sendrecv_replace(bytes, size, MPI_BYTE, right, 0, left, 0, world,
				     MPI_STATUS_IGNORE);
		expect_filled(bytes, size, left);
		free(bytes);
	}
}

/* The same buffers carry new bytes each time, which a stale registration would miss. */
static void persistent(void)
{
	uint8_t *out = zeroed(LARGE_SIZE), *in = zeroed(LARGE_SIZE);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	MPI_Recv_init(in, LARGE_SIZE, MPI_BYTE, left, 0, world, &requests[0]);
	MPI_Send_init(out, LARGE_SIZE, MPI_BYTE, right, 0, world, &requests[1]);
	for (int round = 0; round < 4; round++) {
		uint8_t *fresh = filled(LARGE_SIZE, rank + round);

		memcpy(out, fresh, LARGE_SIZE);
		free(fresh);
		MPI_Startall(2, requests);
		MPI_Waitall(2, requests, statuses);
		expect_filled(in, LARGE_SIZE, left + round);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(out);
	free(in);
}

/* Far more messages than any queue or window of credits holds, to a receiver that posts late. */
static void flood(void)
{
	enum { MESSAGES = 2000 };
	MPI_Request *requests = zeroed(MESSAGES * sizeof(MPI_Request));
	int *numbers = zeroed(MESSAGES * sizeof(int));

	for (int i = 0; i < MESSAGES; i++) {
		numbers[i] = i * ranks + rank;
		MPI_Isend(&numbers[i], 1, MPI_INT, right, 0, world, &requests[i]);
	}
	for (int i = 0, number; i < MESSAGES; i++) {
		MPI_Recv(&number, 1, MPI_INT, left, 0, world, MPI_STATUS_IGNORE);
		expect(number == i * ranks + left);
	}
	MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
	free(requests);
	free(numbers);
}

/* As the first test, this makes every pair of ranks connect to each other at the same moment. */
static void all_pairs(void)
{
	MPI_Request *requests = zeroed(2 * ranks * sizeof(MPI_Request));
	uint8_t *out = filled(SEGMENTED_SIZE, rank), *in = zeroed((size_t)ranks * SEGMENTED_SIZE);

	for (int peer = 0; peer < ranks; peer++) {
		MPI_Isend(out, SEGMENTED_SIZE, MPI_BYTE, peer, 0, world, &requests[peer]);
		MPI_Irecv(in + peer * SEGMENTED_SIZE, SEGMENTED_SIZE, MPI_BYTE, peer, 0, world,
			  &requests[ranks + peer]);
	}
	MPI_Waitall(2 * ranks, requests, MPI_STATUSES_IGNORE);
	for (int peer = 0; peer < ranks; peer++)
		expect_filled(in + peer * SEGMENTED_SIZE, SEGMENTED_SIZE, peer);
	free(requests);
	free(out);
	free(in);
}

const struct test send_tests[] = {
	{ "all_pairs", all_pairs },
	{ "standard", standard },
	{ "synchronous", synchronous },
	{ "buffered", buffered },
	{ "ready", ready },
	{ "unexpected", unexpected },
	{ "synchronous_waits", synchronous_waits },
	{ "to_oneself", to_oneself },
	{ "replace", replace },
	{ "persistent", persistent },
	{ "flood", flood },
	{ NULL, NULL },
};
