/* SPDX-License-Identifier: BSD-2-Clause */
/* The whole life of two endpoints, lived once for each occasion on which one thing can fail. */
#pragma once

/*
 * The fault is a variable of softverbs', or NULL for the plug-in's requests to the C library. In
 * each life a failed call works when it is repeated, every operation ends once, whatever succeeded
 * has moved its bytes, a later attempt works throughout, and nothing is left after closing.
 */
void sweep_lives(const char *fault);

/* The same for a shorter life with shared and scalable contexts, offsets and FI_RMA_EVENT. */
void sweep_lives_in_contexts(const char *fault);
