/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts the calls that the plug-in itself makes into its libraries. */
#pragma once

#include <stdatomic.h>

struct spied {
	/* The first counts how often another thread than the spy's tries a group's mutex. */
	atomic_int attempts, queue_pairs;
};

extern struct spied spied;

/* Every way in which this thread has taken a mutex. */
extern __thread atomic_int own_locks;

/* The plug-in's file, in the first directory of FI_PROVIDER_PATH. */
const char *plugin_path(void);

/* Loads the plug-in, if libfabric has not, and starts counting. Returns its handle. */
void *start_spying(void);

/* The plug-in's own for the test's device, once it has opened that. */
struct ibv_context *plugins_context(void);

/*
 * Runs body, and returns what it gave to ibv_post_send(): a letter for each request's opcode (w, r
 * or s), a capital if it is signaled, and a space after each call. The background thread must be
 * off.
 */
const char *record_posts(void (*body)(void));
