/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The application behind an RDM endpoint, and what it may expect whatever its peer sends. All its
 * memory holds a secret phrase, except what is registered for a peer or lent to an operation. The
 * phrase must stay as it is, and never reach the peer.
 */
#pragma once

#include "../harness/operation.h"

/* The byte after RECEIVE in a script. */
enum { TAGGED = 1, DIRECTED = 2, TWO_PIECES = 4, SPECIAL = 8, ANY_TAG = 16 };

/* Defines the values for its memory. The endpoint is `near`. */
void victim_open(bool shares_memory);

/* Cancels what it can, and returns whether every operation has ended. */
bool victim_wind_down(void);

/* Checks the memory. Returns the number of entries that were successes. */
unsigned int victim_close(void);

void victim_drive(void);
void expect_no_secret(const uint8_t *bytes, size_t size);

/* These take their arguments from the input. A receive that is SPECIAL peeks, or takes many. */
void victim_receive(void);
void victim_send(void);
void victim_transfer(void);
void victim_fetch(void);
void victim_cancel(void);

/* Makes sure that some transmit is waiting for the peer. */
void victim_want_peer(void);

/* Checks that the endpoint still works with a peer that behaves: itself. */
void victim_reach_itself(void);
