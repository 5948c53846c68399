// SPDX-License-Identifier: BSD-2-Clause
/* An MPI, as a subject, on two ranks. Its one word is messages or windows. Errors end the job. */
#include <mpi.h>
#include <string.h>

#include "bench/speed/subject.h"
#include "bench/words.h"

enum { TAG = 7, DEPTH = 4 * FT_WINDOW };

struct ring {
	MPI_Request requests[DEPTH];
	unsigned int posted, done;
};

static struct ft_memory *memory;
static struct ring receives, sends;
static MPI_Win window;
static bool with_window;
static int peer, unflushed;

static MPI_Request *next_request(struct ring *ring)
{
	return &ring->requests[ring->posted++ % DEPTH];
}

static void await(struct ring *ring, unsigned int left)
{
	while (ring->posted - ring->done > left) {
		unsigned int first = ring->done % DEPTH, count = ring->posted - ring->done - left;

		if (count > DEPTH - first)
			count = DEPTH - first;
		MPI_Waitall(count, &ring->requests[first], MPI_STATUSES_IGNORE);
		ring->done += count;
	}
}

void ft_subject_progress(void)
{
	int found;

	MPI_Iprobe(peer, TAG + 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

void ft_subject_await_receives(int left)
{
	await(&receives, left);
}

void ft_subject_await_transmits(int left)
{
	if (unflushed > left) {
		MPI_Win_flush(peer, window);
		unflushed = 0;
	}
	await(&sends, left);
}

void ft_subject_receive(const struct ft_work *work)
{
	for (int i = 0; i < work->count; i++)
		MPI_Irecv(memory->target, work->size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD,
			  next_request(&receives));
}

void ft_subject_transmit(const struct ft_work *work)
{
	int size = work->size;

	if (work->verb >= FT_WRITE)
		unflushed += work->count;
	for (int i = 0; i < work->count; i++) {
		if (work->verb == FT_WRITE)
			MPI_Put(memory->source, size, MPI_BYTE, peer,
				offsetof(struct ft_memory, target), size, MPI_BYTE, window);
		else if (work->verb == FT_READ)
			MPI_Get(memory->target, size, MPI_BYTE, peer,
				offsetof(struct ft_memory, source), size, MPI_BYTE, window);
		else
			MPI_Isend(memory->source, size, MPI_BYTE, peer, TAG, MPI_COMM_WORLD,
				  next_request(&sends));
	}
}

void ft_subject_open(const struct ft_side *side)
{
	static const char *const uses[] = { "messages", "windows", NULL };
	int rank;

	with_window = ft_choice(side->word_count == 1 ? side->words[0] : NULL, uses);
	memory = side->memory;
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	peer = !rank;
	if (!with_window)
		return;
	MPI_Win_create(memory, sizeof(*memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
}

void ft_subject_close(void)
{
	if (with_window) {
		MPI_Win_unlock_all(window);
		MPI_Win_free(&window);
	}
	MPI_Finalize();
}

const char *ft_subject_name(void)
{
	static char name[MPI_MAX_LIBRARY_VERSION_STRING];
	int length;

	MPI_Get_library_version(name, &length);
	name[strcspn(name, ",\n")] = 0;
	return name;
}
