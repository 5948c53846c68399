/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Work for the service thread to do later. A timer may be set under any lock. It expires, and must
 * be cancelled, under the device lock, so a cancelled timer's function is not running.
 */
#ifndef SV_TIMER_H
#define SV_TIMER_H

#include <sys/queue.h>

#include "base.h"

struct sv_timer {
	void (*expire)(struct sv_timer *timer);
	/* 0 while the timer is not set. */
	uint64_t due;
	TAILQ_ENTRY(sv_timer) entry;
};

/* A timer that is already set to expire sooner is left alone. */
void sv_timer_set(struct sv_timer *timer, uint64_t delay);
void sv_timer_cancel(struct sv_timer *timer);

/* Forgets every timer. Returns a descriptor that is readable when sv_timers_run has work, or -1. */
int sv_timers_open(void);
void sv_timers_run(void);

#endif
