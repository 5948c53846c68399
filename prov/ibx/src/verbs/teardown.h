/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The end of a queue pair. Only the device knows which of its requests succeeded, and it tells
 * without the peer's help: in the error state it completes them all. Some drivers discard the
 * completions of a queue pair that is destroyed, so the owner polls until they have come.
 */
#pragma once

#include "verbs/send_queue.h"

struct ibx_teardown {
	struct ibx_send_queue *sq;
	/* For the flush, and for the event that it no longer uses a shared receive queue. */
	int64_t deadline, event_deadline;
	/*
	 * NULL without a shared receive queue. It is set if that event did not come in time, so
	 * that the next teardown does not wait for one.
	 */
	bool *unheard;
};

/* Stops the send queue, and puts its queue pair in error. */
struct ibx_teardown ibx_teardown_start(struct ibx_send_queue *sq, int timeout, bool *unheard);

/* Whether the owner need poll only once more. It says whether receives of its own are due. */
bool ibx_teardown_is_over(struct ibx_teardown *teardown, bool awaits_receives);
