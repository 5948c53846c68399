/* SPDX-License-Identifier: BSD-2-Clause */
/* One list in order of expiry. The kernel's timer is never set later than the first entry. */
#include "timer.h"

#include <sys/timerfd.h>

#include "lock.h"

static TAILQ_HEAD(timer_list, sv_timer) timers;
static struct sv_lock lock;
static int timer_fd;

static void wake_at(uint64_t due)
{
	struct itimerspec when = { .it_value = { due / SV_SECOND, due % SV_SECOND } };

	timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void unset(struct sv_timer *timer)
{
	if (timer->due)
		TAILQ_REMOVE(&timers, timer, entry);
	timer->due = 0;
}

void sv_timer_set(struct sv_timer *timer, uint64_t delay)
{
	uint64_t due = sv_now() + delay;

	sv_lock(&lock);
	if (!timer->due || due < timer->due) {
		struct sv_timer *earlier;

		unset(timer);
		timer->due = due;
		earlier = TAILQ_LAST(&timers, timer_list);
		if (earlier && TAILQ_FIRST(&timers)->due > due)
			earlier = NULL;
		while (earlier && earlier->due > due)
			earlier = TAILQ_PREV(earlier, timer_list, entry);
		if (earlier) {
			TAILQ_INSERT_AFTER(&timers, earlier, timer, entry);
		} else {
			TAILQ_INSERT_HEAD(&timers, timer, entry);
			wake_at(due);
		}
	}
	sv_unlock(&lock);
}

void sv_timer_cancel(struct sv_timer *timer)
{
	sv_lock(&lock);
	unset(timer);
	sv_unlock(&lock);
}

int sv_timers_open(void)
{
	TAILQ_INIT(&timers);
	sv_unlock(&lock);
	timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	return timer_fd;
}

void sv_timers_run(void)
{
	/* Read once, so that timers which set themselves again cannot keep the device lock. */
	uint64_t now = sv_now();
	struct sv_timer *timer;

	sv_lock(&lock);
	while ((timer = TAILQ_FIRST(&timers)) && timer->due <= now) {
		unset(timer);
		sv_unlock(&lock);
		timer->expire(timer);
		sv_lock(&lock);
	}
	/* This also makes the descriptor unreadable again. */
	wake_at(timer ? timer->due : 0);
	sv_unlock(&lock);
}
