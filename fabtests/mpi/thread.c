// SPDX-License-Identifier: BSD-2-Clause
/* MPI_THREAD_MULTIPLE: several threads of each rank are in MPI at once. */
#include <pthread.h>
#include <stdatomic.h>

#include "suite.h"

enum { THREADS = 3, ROUNDS = 10 };

static void in_threads(void *(*body)(void *number))
{
	pthread_t threads[THREADS];

	for (intptr_t i = 0; i < THREADS; i++)
		expect(!pthread_create(&threads[i], NULL, body, (void *)i));
	for (int i = 0; i < THREADS; i++)
		expect(!pthread_join(threads[i], NULL));
}

static void *shift_with_own_tag(void *number)
{
	int tag = (intptr_t)number;

	FOR_EACH_SIZE(size) {
		uint8_t *out = filled(size, rank * THREADS + tag), *in = zeroed(size);
		MPI_Status status;

		MPI_Sendrecv(out, size, MPI_BYTE, right, tag, in, size, MPI_BYTE, left, tag, world,
			     &status);
		expect(describes(&status, left, tag, size));
		expect_filled(in, size, left * THREADS + tag);
		free(out);
		free(in);
	}
	return NULL;
}

static void threads_send(void)
{
	in_threads(shift_with_own_tag);
}

static atomic_int claims[THREADS * ROUNDS];

/* A message's tag is its serial number, and decides its size. */
static void *claim_any_message(void *number)
{
	for (int i = 0; i < ROUNDS; i++) {
		int serial = (intptr_t)number * ROUNDS + i, size;
		uint8_t *out = filled(serial * 3000, serial), *in;
		MPI_Message message;
		MPI_Request request;
		MPI_Status status;

		MPI_Isend(out, serial * 3000, MPI_BYTE, right, serial, world, &request);
		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, world, &message, &status);
		serial = status.MPI_TAG;
		size = serial * 3000;
		expect(serial < COUNT(claims) && describes(&status, left, serial, size));
		in = zeroed(size);
		MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
		expect_filled(in, size, serial);
		claims[serial]++;
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		free(out);
		free(in);
	}
	return NULL;
}

static void threads_claim(void)
{
	in_threads(claim_any_message);
	for (int i = 0; i < COUNT(claims); i++)
		expect(atomic_exchange(&claims[i], 0) == 1);
}

static MPI_Comm communicators[THREADS];

static void *reduce_on_own_communicator(void *number)
{
	for (int i = 0; i < ROUNDS; i++) {
		int value = (intptr_t)number * ROUNDS + i, sum;

		MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, communicators[(intptr_t)number]);
		expect(sum == value * ranks);
	}
	return NULL;
}

static void threads_reduce(void)
{
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_dup(world, &communicators[i]);
	in_threads(reduce_on_own_communicator);
	for (int i = 0; i < THREADS; i++)
		MPI_Comm_free(&communicators[i]);
}

static MPI_Win window;

static void *count_in_own_slot(void *number)
{
	for (long i = 0, one = 1, previous; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &previous, MPI_LONG, right, (intptr_t)number, MPI_SUM,
				 window);
		MPI_Win_flush(right, window);
		expect(previous == i);
	}
	return NULL;
}

static void threads_accumulate(void)
{
	long *slots = zeroed(THREADS * sizeof(long)), zero = 0, first;

	MPI_Win_create(slots, THREADS * sizeof(long), sizeof(long), MPI_INFO_NULL, world, &window);
	MPI_Win_lock_all(0, window);
	/* MPICH's threads race to make its table of a window's targets: see docs/mpi.md. */
	MPI_Fetch_and_op(&zero, &first, MPI_LONG, right, 0, MPI_SUM, window);
	MPI_Win_flush(right, window);
	in_threads(count_in_own_slot);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	for (int i = 0; i < THREADS; i++)
		expect(slots[i] == ROUNDS);
	free(slots);
}

const struct test thread_tests[] = {
	{ "threads_send", threads_send },
	{ "threads_claim", threads_claim },
	{ "threads_reduce", threads_reduce },
	{ "threads_accumulate", threads_accumulate },
	{ NULL, NULL },
};
