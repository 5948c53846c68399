// SPDX-License-Identifier: BSD-2-Clause
#include "suite.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../common/pattern.h"

enum { PATIENCE_SECONDS = 240 };

static const struct group {
	const char *name;
	const struct test *tests;
} groups[] = {
	{ "send", send_tests },		{ "matching", matching_tests },
	{ "datatype", datatype_tests }, { "collective", collective_tests },
	{ "window", window_tests },	{ "thread", thread_tests },
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declared here. */
#define FOR_EACH_TEST(each_group, each_test) \
	for (const struct group *each_group = groups; (each_group) < groups + COUNT(groups); \
	     (each_group)++) \
		for (const struct test *each_test = (each_group)->tests; (each_test)->name; \
		     (each_test)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static const char usage[] =
	"Usage: suite [--threads] [NAME | ^NAME]...   on two ranks or more\n"
	"A NAME is a test, or one of the groups send, matching, datatype, collective and window.\n"
	"^NAME leaves it out. --threads asks for MPI_THREAD_MULTIPLE, and adds the group thread.\n";

int rank, ranks, left, right;
MPI_Comm world;

static const char *current = "start";
static char timeout_message[128];

void fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s: rank %d, %s:%d: expected %s\n", current, rank, file, line, condition);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

bool size_at(int index, int *size)
{
	static const int sizes[] = { 0,	   1,	  8,	 200,	4096,  8192,
				     8193, 30001, 32768, 32769, 65537, (1 << 20) + 3 };

	*size = index < COUNT(sizes) ? sizes[index] : 0;
	return index < COUNT(sizes);
}

void *zeroed(size_t size)
{
	void *memory = calloc(1, size + 1);

	expect(memory);
	return memory;
}

uint8_t *filled(size_t size, int seed)
{
	uint8_t *bytes = zeroed(size);

	ft_pattern_fill(bytes, size, seed);
	return bytes;
}

bool is_filled(const void *bytes, size_t size, int seed)
{
	return ft_pattern_length(bytes, size, seed) == size;
}

bool describes(const MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size;
}

static void time_out(int number)
{
	(void)number;
	_exit(write(STDERR_FILENO, timeout_message, strlen(timeout_message)) < 0 ? 2 : 1);
}

static void run(const struct group *group, const struct test *test)
{
	double started = MPI_Wtime();

	current = test->name;
	snprintf(timeout_message, sizeof(timeout_message), "%s: rank %d is stuck\n", current, rank);
	alarm(PATIENCE_SECONDS);
	MPI_Comm_dup(MPI_COMM_WORLD, &world);
	test->run();
	MPI_Barrier(world);
	MPI_Comm_free(&world);
	if (!rank)
		printf("  ok  %-10s %-24s %6.2f s\n", group->name, test->name,
		       MPI_Wtime() - started);
}

static bool names(const char *name, const struct group *group, const struct test *test)
{
	return !strcmp(name, group->name) || !strcmp(name, test->name);
}

static bool is_known(const char *name)
{
	FOR_EACH_TEST(group, test)
		if (names(name, group, test))
			return true;
	return false;
}

/* With no name to choose by, every test is chosen. A name after ^ is left out. */
static bool is_chosen(char **words, const struct group *group, const struct test *test)
{
	bool choosing = false, chosen = false;

	for (; *words; words++) {
		if (**words == '^' && names(*words + 1, group, test))
			return false;
		choosing |= **words != '^';
		chosen |= names(*words, group, test);
	}
	return chosen || !choosing;
}

static bool is_usage_right(char **words)
{
	for (; *words; words++)
		if (!is_known(*words + (**words == '^')))
			return false;
	return ranks > 1;
}

int main(int argc, char **argv)
{
	bool threads = argc > 1 && !strcmp(argv[1], "--threads");
	int level = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided, passed = 0;
	char **words = argv + 1 + threads;

	setvbuf(stdout, NULL, _IOLBF, 0);
	MPI_Init_thread(NULL, NULL, level, &provided);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	expect(provided >= level);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	signal(SIGALRM, time_out);

	FOR_EACH_TEST(group, test) {
		if (is_usage_right(words) && is_chosen(words, group, test) &&
		    (threads || group->tests != thread_tests)) {
			run(group, test);
			passed++;
		}
	}
	MPI_Finalize();
	if (!rank && passed)
		printf("%d MPI tests passed on %d ranks\n", passed, ranks);
	else if (!rank)
		fputs(usage, stderr);
	return passed ? 0 : 2;
}
