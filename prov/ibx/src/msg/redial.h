/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Repeats a MSG endpoint's request on iWARP. There a request that lapses or is rejected fails its
 * queue pair, so the endpoint goes on with a new one, at a new port, and posts its receives again.
 *
 * That may fall to a thread that reads only the event queue, which has to try for the endpoint's
 * lock.
 */
#pragma once

#include <stdatomic.h>

#include "verbs/connection.h"

struct ibx_msg_endpoint;

struct ibx_redial {
	/* NULL, or the buffers of each receive in the queue, until the endpoint is connected. */
	struct ibx_kept_receive *receives;
	/* How many of them the device has flushed, without their being reported. */
	uint32_t flushed;
	unsigned int attempts;
	/* It is time to dial again, and the reader of the event queue did not get the lock. */
	atomic_bool overdue;
};

/* For an endpoint that is being enabled. It does nothing unless that may have to dial again. */
int ibx_redial_open(struct ibx_msg_endpoint *ep);
void ibx_redial_close(struct ibx_redial *redial);

/* Posts a receive, whose SGEs are in ep->rq, and keeps it. */
int ibx_redial_receive(struct ibx_msg_endpoint *ep, int count, void *context, uint32_t flags);

/* For the data path, which has the endpoint's lock. It dials if that is overdue. */
void ibx_redial_sweep(struct ibx_msg_endpoint *ep);

/* These two take connection events. The first returns true if it will try again. */
bool ibx_redial_hear_failure(struct ibx_msg_endpoint *ep, const struct ibx_cm_event *event);
void ibx_redial_hear_reminder(struct ibx_msg_endpoint *ep);
