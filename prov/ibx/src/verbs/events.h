// SPDX-License-Identifier: BSD-2-Clause
/*
 * A device's asynchronous events. They come to its one context, which all domains share, so
 * whichever thread reads one logs it, and raises a flag for the owner of what it is about.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "list.h"

/* The context of a queue pair that uses a queue with an ibx_health is NULL, or points to this. */
struct ibx_qp_events {
	/* It has taken its last buffer from the shared receive queue, and completed it. */
	atomic_bool drained;
};

struct ibx_health {
	struct ibv_cq *cq;
	/* If not NULL, a shared receive queue that completes there. */
	struct ibv_srq *_Atomic srq;
	/* The device or one of the queues has failed, and will complete nothing more. */
	atomic_bool broken;
	struct ibx_list list;
};

/* Once for each context, so that reading never blocks. */
int ibx_events_prepare(struct ibv_context *context);

void ibx_health_start(struct ibx_health *health, struct ibv_cq *cq);
void ibx_health_stop(struct ibx_health *health);

/* For a queue pair that is going to outlive its ibx_qp_events. */
void ibx_events_forget(struct ibv_qp *qp);

/* Handles every event that waits, whichever queue it is for. */
void ibx_events_read(struct ibv_context *context);
