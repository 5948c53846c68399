// SPDX-License-Identifier: BSD-2-Clause
/* Collectives, at sizes that make an MPI change its algorithm. */
#include "suite.h"

static const int counts[] = { 1, 1000, 30000 };

/* What a rank contributes: count numbers for each rank. */
static long number_at(int owner, long place)
{
	return place * 1000 + owner;
}

static long sum_at(long place)
{
	return place * 1000 * ranks + ranks * (ranks - 1) / 2;
}

static void at_each_count(void (*body)(const long *out, long *in, int count))
{
	for (int i = 0; i < COUNT(counts); i++) {
		size_t total = (size_t)counts[i] * ranks;
		long *out = zeroed(total * sizeof(long)), *in = zeroed(total * sizeof(long));

		for (size_t place = 0; place < total; place++)
			out[place] = number_at(rank, place);
		body(out, in, counts[i]);
		free(out);
		free(in);
	}
}

/* Block r must hold rank r's numbers from the place given. */
static void expect_blocks(const long *in, int count, long first_place)
{
	for (int owner = 0; owner < ranks; owner++)
		for (int i = 0; i < count; i++)
			expect(in[owner * count + i] == number_at(owner, first_place + i));
}

static void expect_sums(const long *in, int count, long first_place)
{
	for (int i = 0; i < count; i++)
		expect(in[i] == sum_at(first_place + i));
}

static void broadcast(void)
{
	int root = 0;

	FOR_EACH_SIZE(size) {
		uint8_t *bytes = rank == root ? filled(size, size) : zeroed(size);

		MPI_Bcast(bytes, size, MPI_BYTE, root, world);
		expect_filled(bytes, size, size);
		free(bytes);
		root = (root + 1) % ranks;
	}
}

static void reduce_numbers(const long *out, long *in, int count)
{
	MPI_Reduce(out, in, count, MPI_LONG, MPI_MAX, ranks - 1, world);
	for (int i = 0; i < count && rank == ranks - 1; i++)
		expect(in[i] == number_at(ranks - 1, i));
	MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, world);
	expect_sums(in, count, 0);
	MPI_Scan(out, in, count, MPI_LONG, MPI_MAX, world);
	for (int i = 0; i < count; i++)
		expect(in[i] == number_at(rank, i));
	MPI_Reduce_scatter_block(out, in, count, MPI_LONG, MPI_SUM, world);
	expect_sums(in, count, (long)rank * count);
}

static void reductions(void)
{
	at_each_count(reduce_numbers);
}

static void move_numbers(const long *out, long *in, int count)
{
	MPI_Gather(out, count, MPI_LONG, in, count, MPI_LONG, 1, world);
	if (rank == 1)
		expect_blocks(in, count, 0);
	MPI_Scatter(out, count, MPI_LONG, in, count, MPI_LONG, 1, world);
	for (int i = 0; i < count; i++)
		expect(in[i] == number_at(1, (long)rank * count + i));
	MPI_Allgather(out + count, count, MPI_LONG, in, count, MPI_LONG, world);
	expect_blocks(in, count, count);
	MPI_Alltoall(out, count, MPI_LONG, in, count, MPI_LONG, world);
	expect_blocks(in, count, (long)rank * count);
}

static void gathers_and_scatters(void)
{
	at_each_count(move_numbers);
}

static void overlap_numbers(const long *out, long *in, int count)
{
	long *sums = zeroed(count * sizeof(long));
	MPI_Request requests[3];
	MPI_Status statuses[3];

	MPI_Ialltoall(out, count, MPI_LONG, in, count, MPI_LONG, world, &requests[0]);
	MPI_Iallreduce(out, sums, count, MPI_LONG, MPI_SUM, world, &requests[1]);
	MPI_Ibarrier(world, &requests[2]);
	MPI_Waitall(3, requests, statuses);
	expect_blocks(in, count, (long)rank * count);
	expect_sums(sums, count, 0);
	free(sums);
}

static void nonblocking(void)
{
	at_each_count(overlap_numbers);
}

static void split(void)
{
	int sum, expected = 0;
	MPI_Comm half;

	MPI_Comm_split(world, rank % 2, -rank, &half);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, half);
	for (int member = rank % 2; member < ranks; member += 2)
		expected += member;
	expect(sum == expected);
	MPI_Comm_free(&half);
}

const struct test collective_tests[] = {
	{ "broadcast", broadcast },
	{ "reductions", reductions },
	{ "gathers_and_scatters", gathers_and_scatters },
	{ "nonblocking", nonblocking },
	{ "split", split },
	{ NULL, NULL },
};
