/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests and assertions. Starting a process is slow on an emulated device, so a test loops over
 * calls, sizes and endpoint types, and a failure says where in those loops it was. The assertions
 * also work in threads and child processes, where Criterion's own do not.
 */
#pragma once

#include <criterion/criterion.h>
#include <rdma/fabric.h>
#include <stdbool.h>
#include <stdint.h>

#include "environment.h"

/* The type that the running test is about. */
extern enum fi_ep_type endpoint_type;

void run_test(void (*body)(void), bool each_type);

/* A file defines this as true, before it includes anything, for each of its tests to use_rc(). */
#ifndef ABOUT_THE_DEVICE
#define ABOUT_THE_DEVICE false
#endif

/* Or this, for them to take the transports of their tier, but never shared memory. */
#ifndef BETWEEN_HOSTS
#define BETWEEN_HOSTS false
#endif

#define DEFINE_TEST(suite, name, each_type) \
	static void suite##_##name##_body(void); \
	Test(suite, name, .timeout = 240) \
	{ \
		if (ABOUT_THE_DEVICE || (BETWEEN_HOSTS && uses_shm())) \
			use_rc(); \
		run_test(suite##_##name##_body, each_type); \
	} \
	static void suite##_##name##_body(void)

/* The body runs for FI_EP_MSG, or once for each type of endpoint. `near` and `far` then close. */
#define TEST(suite, name) DEFINE_TEST(suite, name, false)
#define TEST_EACH_TYPE(suite, name) DEFINE_TEST(suite, name, true)

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Points `each` at every element of an array in turn. */
#define FOR_EACH(each, array) \
	for (__typeof__ (&(array)[0])(each) = (array); (each) != (array) + COUNT(array); (each)++)

/* Says what this thread is trying, for the message of a later failure. */
__attribute__((format(printf, 1, 2))) void situation(const char *format, ...);

void note_check(const char *file, int line);
__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
							     const char *format, ...);

#define check_that(condition, ...) \
	((condition) ? note_check(__FILE__, __LINE__) : fail_at(__FILE__, __LINE__, __VA_ARGS__))
#define check(condition) check_that(condition, "false: %s", #condition)

/* For integers and pointers. A libfabric error code is shown by name. */
#define check_eq(actual, expected) \
	check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
void check_equal(const char *file, int line, const char *text, int64_t actual, int64_t expected);

#define must(call) check_eq(call, 0)

/* How many failed calls the harness may still repeat. A test that plants a fault sets it. */
extern int excuses;

/* Whether the result is a failure for which there was an excuse left. */
bool is_excused(int64_t result);

/* The result of the call, or of its repetition if it failed with an excuse. */
#define retried(call) \
	({ \
		int64_t attempt_; \
		do \
			attempt_ = (call); \
		while (is_excused(attempt_)); \
		attempt_; \
	})
#define insist(call) check_equal(__FILE__, __LINE__, #call, retried(call), 0)

enum {
	/* How long anything may take, and how long to watch for what must not happen. */
	PATIENCE_MS = 15000,
	QUIET_MS = 30,
};

int64_t now_ms(void);
void sleep_ms(int milliseconds);

struct patience {
	int64_t deadline;
	unsigned int turns;
};

bool keep_waiting(struct patience *patience, const char *file, int line, const char *what);

/* Repeats the next statement until the condition holds, and fails if that takes too long. */
#define UNTIL(condition) \
	for (struct patience patience = { 0 }; \
	     !(condition) && keep_waiting(&patience, __FILE__, __LINE__, #condition);)

/* Starts body(arg) in a process of its own. The caller must not have used libfabric yet. */
pid_t start_child(void (*body)(int arg), int arg);

/* Returns the child's wait status. */
int reap(pid_t child);

/* Sets the limit, and gives up the privilege that would lift it. */
void limit_locked_memory(size_t bytes);

/* Both are for comparing with an earlier count. */
int count_descriptors(void);
int count_threads(void);

/* The ends of links on shared memory that this process has now. */
int count_shm_ends(void);

/* The next number below limit from a seeded sequence. */
uint32_t draw(uint64_t *seed, uint32_t limit);
