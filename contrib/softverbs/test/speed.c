/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A benchmark: the rate of 1 MiB writes beside that of memcpy, and the cost of an empty poll.
 * Subjects take turns, and each figure is a median.
 */
#include <stdio.h>
#include <stdlib.h>

#include "harness.h"

enum { SIZE = 1 << 20, REPEATS = 100, TURNS = 21, POLLS = 1000 };

/* Room for the bytes that are written to lie in huge pages, however the buffer is aligned. */
enum { BUFFER_SIZE = 6 << 20, OFFSET = 2 << 20 };

static struct end within, to_small_pages, to_huge_pages;

static void copy(struct end *end)
{
	memcpy(far.buffer + OFFSET, end->buffer + OFFSET, SIZE);
	__asm__ volatile("" ::: "memory");
}

static void write_once(struct end *end)
{
	must(!perform(end, IBV_WR_RDMA_WRITE, OFFSET, SIZE));
}

static void poll_in_vain(struct end *end)
{
	struct ibv_wc wc;

	for (int i = 0; i < POLLS; i++)
		must(!ibv_poll_cq(end->cq, 1, &wc));
}

static struct subject {
	const char *name;
	void (*run)(struct end *end);
	struct end *end;
	double times[TURNS];
} subjects[] = {
	{ "empty poll", poll_in_vain, &within, { 0 } },
	{ "memcpy", copy, &within, { 0 } },
	{ "write within a process", write_once, &within, { 0 } },
	{ "write to another process, huge pages", write_once, &to_huge_pages, { 0 } },
	{ "write to another process, default pages", write_once, &to_small_pages, { 0 } },
};

enum { POLL, COPY, SUBJECTS = sizeof(subjects) / sizeof(subjects[0]) };

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(struct subject *subject)
{
	qsort(subject->times, TURNS, sizeof(double), compare);
	return subject->times[TURNS / 2];
}

static void measure(void)
{
	for (int turn = 0; turn < TURNS; turn++) {
		for (struct subject *subject = subjects; subject < subjects + SUBJECTS; subject++) {
			double start = seconds();

			for (int i = 0; i < REPEATS; i++)
				subject->run(subject->end);
			subject->times[turn] = (seconds() - start) / REPEATS;
		}
	}
	printf("%s: %.1f ns\n", subjects[POLL].name, 1e9 * median(&subjects[POLL]) / POLLS);
	for (int i = COPY; i < SUBJECTS; i++)
		printf("1 MiB %s: %.1f GB/s, %.2f of memcpy\n", subjects[i].name,
		       1e-9 * SIZE / median(&subjects[i]),
		       median(&subjects[COPY]) / median(&subjects[i]));
}

int main(void)
{
	struct shape small = { .buffer_size = BUFFER_SIZE };
	struct shape huge = { .buffer_size = BUFFER_SIZE, .huge_pages = true };
	struct child children[] = { fork_child(small, stay_idle), fork_child(huge, stay_idle) };
	struct end *ends[] = { &to_small_pages, &to_huge_pages, &within };
	in_port_t port = start_listener(small);

	for (int i = 0; i < 2; i++) {
		release_child(children[i], port);
		accept_connection(ends[i], small);
	}
	request_connection(&within, small, port);
	accept_connection(&far, small);
	await_connection(&within, true);
	measure();
	for (int i = 0; i < 2; i++)
		kill_child(children[i].pid);
	for (int i = 0; i < 3; i++)
		close_end(ends[i]);
	close_ends();
	return 0;
}
