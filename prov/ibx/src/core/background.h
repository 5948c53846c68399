/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process's one thread for progress while the application computes.
 *
 * At each *review* it *adopts* the engines that nobody has driven since the last. It sleeps on
 * their descriptors and drives them, until the application drives one again, which hands that one
 * back. It takes their locks only with ibx_lock_try(), so a long call on one holds up no other.
 */
#pragma once

#include "core/engine.h"

/* A domain's claim on the thread. It is void when zeroed, and in the child of a fork. */
struct ibx_background_claim {
	unsigned int generation;
};

/* The thread runs for as long as there is a claim. Neither caller holds a lock. */
int ibx_background_claim(struct ibx_background_claim *claim);
void ibx_background_release(struct ibx_background_claim claim);

/* An engine stays until it has been removed as often as it was added. Removing needs its lock. */
void ibx_background_add(struct ibx_background_claim claim, struct ibx_engine *engine);
void ibx_background_remove(struct ibx_background_claim claim, struct ibx_engine *engine);

/* An engine calls this whenever it looks at its events. It hands an adopted one back. */
void ibx_background_note_look(struct ibx_engine *engine);

bool ibx_background_is_caller(void);
