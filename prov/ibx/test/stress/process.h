/* SPDX-License-Identifier: BSD-2-Clause */
/* What tests of several processes need: memory in common, and a child's log. */
#pragma once

#include "../harness/check.h"

/* Zeroed memory that later children share. It lasts as long as the test. */
void *share_memory(size_t size);

/*
 * On softverbs, loads them so that each child need not. Elsewhere that would spoil the children's
 * devices: libfabric 1.17 has librdmacm open them, and only the process that did can use them.
 */
void prepare_children(void);

/* Has ibx log its warnings. Call it before libfabric's first use. */
void log_warnings(void);

/* Runs body(arg) in a child that has to succeed. Returns its stderr, until the next call. */
const char *log_of_child(void (*body)(int arg), int arg);

/* Kills a child that must still be alive, and reaps it. */
void kill_child(pid_t child);

/* A shared receive queue takes 2 MiB, which is too slow for thousands of endpoints on softverbs. */
void prefer_small_endpoints(void);

/* Lifts the soft limit on descriptors to the hard one. */
void allow_many_descriptors(void);

int64_t now_us(void);
