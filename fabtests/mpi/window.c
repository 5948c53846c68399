// SPDX-License-Identifier: BSD-2-Clause
/*
 * One-sided communication. Most windows are made over the caller's own memory, since an MPI may
 * serve one that it allocates through shared memory.
 */
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../common/pattern.h"
#include "suite.h"

enum { ROUNDS = 10 };

struct window {
	MPI_Win handle;
	void *memory;
};

/* Takes over the memory. */
static struct window open_window(void *memory, size_t size, int unit)
{
	struct window window = { .memory = memory };

	MPI_Win_create(memory, size, unit, MPI_INFO_NULL, world, &window.handle);
	return window;
}

static struct window open_longs(int count)
{
	return open_window(zeroed(count * sizeof(long)), count * sizeof(long), sizeof(long));
}

/* Every rank's operations are complete after this, and the memory is the caller's to read. */
static void *close_window(struct window *window)
{
	MPI_Win_free(&window->handle);
	return window->memory;
}

static void expect_total(struct window *window, long total)
{
	long *memory = close_window(window);

	expect(rank || *memory == total);
	free(memory);
}

static void fence(void)
{
	struct window window = open_window(zeroed(2 << 20), 2 << 20, 1);

	FOR_EACH_SIZE(size) {
		uint8_t *out = filled(size, rank + size), *in = zeroed(size);

		MPI_Win_fence(0, window.handle);
		MPI_Put(out, size, MPI_BYTE, right, 3, size, MPI_BYTE, window.handle);
		MPI_Win_fence(0, window.handle);
		expect_filled((uint8_t *)window.memory + 3, size, left + size);
		MPI_Get(in, size, MPI_BYTE, right, 3, size, MPI_BYTE, window.handle);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, window.handle);
		expect_filled(in, size, rank + size);
		free(out);
		free(in);
	}
	free(close_window(&window));
}

static void post_start_complete_wait(void)
{
	struct window window = open_window(zeroed(2 << 20), 2 << 20, 1);
	MPI_Group all, origin, target;

	MPI_Comm_group(world, &all);
	MPI_Group_incl(all, 1, &left, &origin);
	MPI_Group_incl(all, 1, &right, &target);
	FOR_EACH_SIZE(size) {
		uint8_t *out = filled(size, rank + size);

		MPI_Win_post(origin, 0, window.handle);
		MPI_Win_start(target, 0, window.handle);
		MPI_Put(out, size, MPI_BYTE, right, 0, size, MPI_BYTE, window.handle);
		MPI_Win_complete(window.handle);
		MPI_Win_wait(window.handle);
		expect_filled(window.memory, size, left + size);
		free(out);
	}
	MPI_Group_free(&all);
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	free(close_window(&window));
}

/* An increment is lost unless the lock excludes, and the unlock completes the put. */
static void exclusive_lock(void)
{
	struct window window = open_longs(1);

	for (int i = 0; i < ROUNDS; i++) {
		long value;

		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.handle);
		MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.handle);
		MPI_Win_flush(0, window.handle);
		value++;
		MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.handle);
		MPI_Win_unlock(0, window.handle);
	}
	expect_total(&window, ROUNDS * ranks);
}

/*
 * The upper half of the ranks make no call until the lower half has locked their windows and
 * written to them. With two hosts, those are on the other one.
 */
static void busy_target(void)
{
	struct window window = open_longs(1);
	int half = ranks / 2;
	long one = 1, before;

	MPI_Barrier(world);
	if (rank < half) {
		/* Until then the target may still be in the barrier. */
		usleep(300000);
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank + half, 0, window.handle);
		MPI_Fetch_and_op(&one, &before, MPI_LONG, rank + half, 0, MPI_SUM, window.handle);
		MPI_Win_unlock(rank + half, window.handle);
		expect(!before);
	}
	while (rank >= half && rank < 2 * half && !*(volatile long *)window.memory)
		usleep(1000);
	free(close_window(&window));
}

/* After a flush the data is at the target, whichever way the news of it travels. */
static void flush_then_notify(void)
{
	struct window window = open_window(zeroed(2 << 20), 2 << 20, 1);

	MPI_Win_lock_all(0, window.handle);
	FOR_EACH_SIZE(size) {
		uint8_t *out = filled(size, rank + size), *in = zeroed(size);
		MPI_Request request;

		MPI_Rput(out, size, MPI_BYTE, right, 0, size, MPI_BYTE, window.handle, &request);
		MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
		memset(out, 0, size);
		MPI_Win_flush(right, window.handle);
		MPI_Barrier(world);
		MPI_Win_sync(window.handle);
		expect_filled(window.memory, size, left + size);
		MPI_Rget(in, size, MPI_BYTE, right, 0, size, MPI_BYTE, window.handle, &request);
		MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
		expect_filled(in, size, rank + size);
		MPI_Barrier(world);
		free(out);
		free(in);
	}
	MPI_Win_unlock_all(window.handle);
	free(close_window(&window));
}

static void accumulate_doubles(int count)
{
	size_t size = 2 * count * sizeof(double);
	struct window window = open_window(zeroed(size), size, sizeof(double));
	double *out = zeroed(size), *result;

	for (int i = 0; i < count; i++)
		out[i] = i + rank;
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.handle);
	MPI_Accumulate(out, count, MPI_DOUBLE, 0, 0, count, MPI_DOUBLE, MPI_SUM, window.handle);
	MPI_Accumulate(out, count, MPI_DOUBLE, 0, count, count, MPI_DOUBLE, MPI_MAX, window.handle);
	MPI_Win_unlock(0, window.handle);
	result = close_window(&window);
	for (int i = 0; i < count && !rank; i++) {
		expect(2 * result[i] == ranks * (2 * i + ranks - 1));
		expect(result[count + i] == i + ranks - 1);
	}
	free(result);
	free(out);
}

static void accumulate(void)
{
	for (int count = 1; count < 50000; count *= 30)
		accumulate_doubles(count);
}

/* Accumulates from one origin to one place happen in order, with no flush between them. */
static void accumulate_order(void)
{
	struct window window = open_longs(1);
	long values[ROUNDS], previous[ROUNDS], last;

	MPI_Win_lock(MPI_LOCK_SHARED, right, 0, window.handle);
	for (int i = 0; i < ROUNDS; i++) {
		values[i] = i + 1;
		if (i % 2)
			MPI_Get_accumulate(&values[i], 1, MPI_LONG, &previous[i], 1, MPI_LONG,
					   right, 0, 1, MPI_LONG, MPI_REPLACE, window.handle);
		else
			MPI_Accumulate(&values[i], 1, MPI_LONG, right, 0, 1, MPI_LONG, MPI_REPLACE,
				       window.handle);
	}
	MPI_Fetch_and_op(NULL, &last, MPI_LONG, right, 0, MPI_NO_OP, window.handle);
	MPI_Win_unlock(right, window.handle);
	for (int i = 1; i < ROUNDS; i += 2)
		expect(previous[i] == i);
	expect(last == ROUNDS);
	free(close_window(&window));
}

/* Each ticket is handed out exactly once. */
static void fetch_and_add(void)
{
	int tickets = ROUNDS * ranks, *taken = zeroed(tickets * sizeof(int));
	struct window window = open_longs(1);
	long one = 1, ticket;

	MPI_Win_lock_all(0, window.handle);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window.handle);
		MPI_Win_flush(0, window.handle);
		expect(ticket >= 0 && ticket < tickets);
		taken[ticket]++;
	}
	MPI_Win_unlock_all(window.handle);
	expect_total(&window, tickets);
	MPI_Allreduce(MPI_IN_PLACE, taken, tickets, MPI_INT, MPI_SUM, world);
	for (int i = 0; i < tickets; i++)
		expect(taken[i] == 1);
	free(taken);
}

/* A swap fails only when another rank's succeeded, which bounds the retries. */
static void count_by_swapping(int first_rank)
{
	struct window window = open_longs(1);
	long guess = 0, next, found;

	MPI_Win_lock_all(0, window.handle);
	for (int done = 0, tries = 0; rank >= first_rank && done < ROUNDS; tries++) {
		expect(tries < ROUNDS * ranks);
		next = guess + 1;
		MPI_Compare_and_swap(&next, &guess, &found, MPI_LONG, 0, 0, window.handle);
		MPI_Win_flush(0, window.handle);
		done += found == guess;
		guess = found == guess ? next : found;
	}
	MPI_Win_unlock_all(window.handle);
	expect_total(&window, ROUNDS * (ranks - first_rank));
}

static void compare_and_swap(void)
{
	count_by_swapping(1);
}

static void swap_at_oneself(void)
{
	count_by_swapping(0);
}

static void strided(void)
{
	enum { BLOCKS = 50, BLOCK = 4, STRIDE = 7, ELEMENTS = BLOCKS * BLOCK };
	struct window window = open_longs(BLOCKS * STRIDE);
	long out[ELEMENTS], in[ELEMENTS], *memory;
	MPI_Datatype type;

	for (int i = 0; i < ELEMENTS; i++)
		out[i] = 1 + i * ranks + rank;
	MPI_Type_vector(BLOCKS, BLOCK, STRIDE, MPI_LONG, &type);
	MPI_Type_commit(&type);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window.handle);
	MPI_Put(out, ELEMENTS, MPI_LONG, right, 0, 1, type, window.handle);
	MPI_Win_flush(right, window.handle);
	MPI_Get(in, ELEMENTS, MPI_LONG, right, 0, 1, type, window.handle);
	MPI_Win_unlock(right, window.handle);
	expect(!memcmp(in, out, sizeof(in)));
	memory = close_window(&window);
	for (int i = 0; i < BLOCKS * STRIDE; i++) {
		int element = i / STRIDE * BLOCK + i % STRIDE;

		expect(memory[i] == (i % STRIDE < BLOCK ? 1 + element * ranks + left : 0));
	}
	MPI_Type_free(&type);
	free(memory);
}

static void put_to_the_right(MPI_Win handle, MPI_Aint place, const uint8_t *memory)
{
	uint8_t *out = filled(LARGE_SIZE, rank);

	MPI_Win_fence(0, handle);
	MPI_Put(out, LARGE_SIZE, MPI_BYTE, right, place, LARGE_SIZE, MPI_BYTE, handle);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, handle);
	expect_filled(memory, LARGE_SIZE, left);
	free(out);
}

static void allocated(void)
{
	uint8_t *memory;
	MPI_Win handle;

	MPI_Win_allocate(LARGE_SIZE, 1, MPI_INFO_NULL, world, &memory, &handle);
	put_to_the_right(handle, 0, memory);
	MPI_Win_free(&handle);
}

static void dynamic(void)
{
	uint8_t *memory = zeroed(LARGE_SIZE);
	MPI_Aint place;
	MPI_Win handle;

	MPI_Win_create_dynamic(MPI_INFO_NULL, world, &handle);
	MPI_Win_attach(handle, memory, LARGE_SIZE);
	MPI_Get_address(memory, &place);
	MPI_Sendrecv_replace(&place, 1, MPI_AINT, left, 0, right, 0, world, MPI_STATUS_IGNORE);
	put_to_the_right(handle, place, memory);
	MPI_Win_detach(handle, memory);
	MPI_Win_free(&handle);
	free(memory);
}

/* An MPI's own cache of registrations may not hear that the heap has lost its pages. */
static void put_from_blocks_that_are_freed(struct window window, bool trims)
{
	mallopt(M_MMAP_THRESHOLD, 16 << 20);
	for (int round = 0; round < ROUNDS; round++) {
		uint8_t *block = malloc(4 << 20), *out = block + (2 << 20);

		expect(block);
		ft_pattern_fill(out, LARGE_SIZE, rank + round);
		MPI_Win_fence(0, window.handle);
		MPI_Put(out, LARGE_SIZE, MPI_BYTE, right, 0, LARGE_SIZE, MPI_BYTE, window.handle);
		MPI_Win_fence(0, window.handle);
		expect_filled(window.memory, LARGE_SIZE, left + round);
		free(block);
		if (trims)
			malloc_trim(0);
	}
}

static void from_a_heap_that_shrinks(void)
{
	struct window window = open_window(zeroed(LARGE_SIZE), LARGE_SIZE, 1);

	put_from_blocks_that_are_freed(window, false);
	free(close_window(&window));
}

/* The window is off the heap: where a key cannot follow its pages, malloc_trim() may end it. */
static void from_a_heap_that_is_trimmed(void)
{
	void *memory =
		mmap(NULL, LARGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct window window;

	expect(memory != MAP_FAILED);
	window = open_window(memory, LARGE_SIZE, 1);
	put_from_blocks_that_are_freed(window, true);
	munmap(close_window(&window), LARGE_SIZE);
}

static void shared(void)
{
	int *own, *first, unit, place, count;
	MPI_Win handle;
	MPI_Aint size;
	MPI_Comm host;

	MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_rank(host, &place);
	MPI_Comm_size(host, &count);
	MPI_Win_allocate_shared(sizeof(*own), sizeof(*own), MPI_INFO_NULL, host, &own, &handle);
	MPI_Win_shared_query(handle, 0, &size, &unit, &first);
	*own = place + 1;
	MPI_Win_fence(0, handle);
	for (int i = 0; i < count; i++)
		expect(first[i] == i + 1);
	MPI_Win_free(&handle);
	MPI_Comm_free(&host);
}

const struct test window_tests[] = {
	{ "fence", fence },
	{ "post_start_complete_wait", post_start_complete_wait },
	{ "exclusive_lock", exclusive_lock },
	{ "busy_target", busy_target },
	{ "flush_then_notify", flush_then_notify },
	{ "accumulate", accumulate },
	{ "accumulate_order", accumulate_order },
	{ "fetch_and_add", fetch_and_add },
	{ "compare_and_swap", compare_and_swap },
	{ "swap_at_oneself", swap_at_oneself },
	{ "strided", strided },
	{ "allocated", allocated },
	{ "dynamic", dynamic },
	{ "from_a_heap_that_shrinks", from_a_heap_that_shrinks },
	{ "from_a_heap_that_is_trimmed", from_a_heap_that_is_trimmed },
	{ "shared", shared },
	{ NULL, NULL },
};
