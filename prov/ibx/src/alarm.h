// SPDX-License-Identifier: BSD-2-Clause
/* A timer whose descriptor wakes a sleeping thread. Its owner looks at it whenever it is driven. */
#pragma once

#include <stdbool.h>

#include "clock.h"

struct ibx_alarm {
	int64_t time;
	int fd;
};

int ibx_alarm_open(struct ibx_alarm *alarm);
void ibx_alarm_close(struct ibx_alarm *alarm);

void ibx_alarm_move(struct ibx_alarm *alarm, int64_t time);

/* Has it go off by that time, unless it is set to go off sooner. */
static inline void ibx_alarm_set(struct ibx_alarm *alarm, int64_t time)
{
	if (time < alarm->time)
		ibx_alarm_move(alarm, time);
}

/* Whether it has gone off. It is then quiet until it is set again. */
bool ibx_alarm_take(struct ibx_alarm *alarm, int64_t now);
