/* SPDX-License-Identifier: BSD-2-Clause */
/* A self-checking MPI program. Every rank runs every test, on any number of ranks from two. */
#ifndef FT_MPI_SUITE_H
#define FT_MPI_SUITE_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define expect(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define expect_filled(bytes, size, seed) expect(is_filled(bytes, size, seed))

/* Runs its body with each size on either side of a protocol's limit. */
#define FOR_EACH_SIZE(size) for (int index = 0, size; size_at(index, &(size)); index++)

enum { EAGER_SIZE = 100, SEGMENTED_SIZE = 40000, LARGE_SIZE = 300000 };

struct test {
	const char *name;
	void (*run)(void);
};

/* Each ends with a NULL name. */
extern const struct test send_tests[], matching_tests[], datatype_tests[], collective_tests[],
	window_tests[], thread_tests[];

/* The ranks form a ring: data usually goes right, and comes from the left. */
extern int rank, ranks, left, right;
/* A communicator of all ranks that is new for each test. */
extern MPI_Comm world;

__attribute__((noreturn)) void fail(const char *file, int line, const char *condition);
bool size_at(int index, int *size);

/* Both give memory for free(): zeroes, and bytes that depend on their place and on the seed. */
void *zeroed(size_t size);
uint8_t *filled(size_t size, int seed);
bool is_filled(const void *bytes, size_t size, int seed);

/* A status must name this sender, tag and number of bytes. */
bool describes(const MPI_Status *status, int source, int tag, int size);

#endif
