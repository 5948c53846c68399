// SPDX-License-Identifier: BSD-2-Clause
#include "alarm.h"

#include <sys/timerfd.h>
#include <unistd.h>

#include "verbs/status.h"

int ibx_alarm_open(struct ibx_alarm *alarm)
{
	alarm->time = IBX_NEVER;
	alarm->fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	return alarm->fd < 0 ? ibx_errno("timerfd_create") : 0;
}

void ibx_alarm_close(struct ibx_alarm *alarm)
{
	close(alarm->fd);
}

void ibx_alarm_move(struct ibx_alarm *alarm, int64_t time)
{
	/* The nanosecond keeps a time of 0 from meaning never. */
	struct itimerspec when = { .it_value = { time / 1000, time % 1000 * 1000000 + 1 } };

	alarm->time = time;
	timerfd_settime(alarm->fd, TFD_TIMER_ABSTIME, &when, NULL);
}

bool ibx_alarm_take(struct ibx_alarm *alarm, int64_t now)
{
	if (now < alarm->time)
		return false;
	alarm->time = IBX_NEVER;
	timerfd_settime(alarm->fd, 0, &(struct itimerspec){ 0 }, NULL);
	return true;
}
