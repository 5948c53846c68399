// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/teardown.h"

#include "clock.h"

enum { EVENT_TIMEOUT_MS = 200 };

struct ibx_teardown ibx_teardown_start(struct ibx_send_queue *sq, int timeout, bool *unheard)
{
	ibx_sq_stop(sq);
	return (struct ibx_teardown){ sq, ibx_deadline(timeout),
				      ibx_deadline(unheard && !*unheard ? EVENT_TIMEOUT_MS : 0),
				      unheard };
}

bool ibx_teardown_is_over(struct ibx_teardown *teardown, bool awaits_receives)
{
	const struct ibv_qp *qp = teardown->sq->qp;
	int64_t now = ibx_now();

	if (teardown->unheard) {
		const struct ibx_qp_events *events = qp->qp_context;

		ibx_events_read(qp->context);
		if (!events->drained && now < teardown->event_deadline)
			return false;
		*teardown->unheard = !events->drained;
		teardown->unheard = NULL;
	}
	return !(ibx_sq_is_draining(teardown->sq) || awaits_receives) || now >= teardown->deadline;
}
