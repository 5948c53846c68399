/* SPDX-License-Identifier: BSD-2-Clause */
/* What the tests that run only on softverbs share. */
#ifndef SV_TEST_DEVICE_H
#define SV_TEST_DEVICE_H

#include <criterion/criterion.h>
#include <stdlib.h>

#include "harness.h"

/* Takes effect only before the process first touches the device. */
#define configure(name, value) must(!setenv("SOFTVERBS_" name, value, 1))

/* Collects stderr until was_reported(), which says whether it held the text. */
void collect_reports(void);
bool was_reported(const char *text);

/* Checks that the condition holds, and that evaluating it made the device say the text. */
#define expect_report(condition, text) \
	do { \
		bool held; \
		collect_reports(); \
		held = (condition); \
		cr_assert(was_reported(text), "no report says: %s", text); \
		cr_assert(held, "false: %s", #condition); \
	} while (0)

/* A suite's .init, for tests that break rules only on the way to something else. */
void be_quiet(void);

/* Runs the body in a child, where the device starts afresh, and returns its result. */
uint64_t in_child(uint64_t (*body)(void));

#endif
