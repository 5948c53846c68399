// SPDX-License-Identifier: BSD-2-Clause
/* Completion timestamps. They are read by a wrapper, so a queue that has none pays nothing. */
#pragma once

#include "verbs/device.h"

/* In nanoseconds, that of the completion which this thread is handling, or else 0. */
extern _Thread_local uint64_t ibx_completion_time;

/* Polls cq, and keeps ibx_completion_time. NULL if memory is short. Free it with free(). */
struct ibv_cq_ex *ibx_timestamp_wrap(struct ibv_cq_ex *cq, const struct ibx_device *device);

int ibx_timestamp_now(const struct ibx_device *device, uint64_t *time);
