// SPDX-License-Identifier: BSD-2-Clause
/*
 * Runs the examiner in a child process, so that there is a report even if a driver crashes it or
 * keeps it in a call for ever.
 */
#pragma once

#include <stdbool.h>

/* Takes over the last report that the child saved. Fails if the child did not get to its end. */
bool supervise(void (*examine)(void));

/* The rest is for the child. */
void supervisor_save_report(void);

/* It is killed if it does not call this for so many milliseconds. */
void supervisor_note_life(void);
int supervisor_longest_silence(void);
