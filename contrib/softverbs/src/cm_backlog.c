/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A request that finds its listener's backlog full. InfiniBand drops it, and the requester repeats
 * it when no answer comes. Here it is sent back instead, so that only such a request is ever
 * stored.
 */
#include <stdlib.h>

#include "cm.h"
#include "settings.h"

/* The kernel sends a request this often before it gives up: CMA_MAX_CM_RETRIES, and once. */
enum { TRIES = 16 };

struct sv_dropped_request {
	struct sv_id *id;
	struct sv_timer timer;
	struct sv_message message;
};

/* As ucma_listen. */
uint32_t sv_backlog_size(int wanted)
{
	return wanted > 0 ? sv_min(wanted, sv_settings.backlog) : sv_settings.backlog;
}

/* ucma_connect_event_handler fails, and then cm_conn_req_handler or cm_destroy_id decides. */
void sv_backlog_turn_away(const struct sv_id *listener, struct sv_link *link,
			  const struct sv_message *request)
{
	struct sv_message answer = { .type = SV_REJECT,
				     .handle = request->handle,
				     .reason = SV_REJECT_NO_RESOURCES };

	if (!sv_settings.profile->iwarp && !sv_id_is_datagram(listener)) {
		answer = *request;
		answer.type = SV_DROPPED;
	}
	sv_link_send(link, &answer);
}

static void repeat(struct sv_timer *timer)
{
	struct sv_dropped_request *dropped = SV_CONTAINER(timer, struct sv_dropped_request, timer);

	sv_cm_send(dropped->id, &dropped->message);
	sv_backlog_cancel_repeat(dropped->id);
}

void sv_backlog_repeat_later(struct sv_id *id, const struct sv_message *request)
{
	struct sv_dropped_request *dropped = calloc(1, sizeof(*dropped));

	/* The connect then lapses. */
	if (!dropped)
		return;
	dropped->id = id;
	dropped->timer.expire = repeat;
	dropped->message = *request;
	dropped->message.type = SV_REQUEST;
	id->dropped = dropped;
	sv_timer_set(&dropped->timer, sv_settings.connect_timeout_ms * SV_MILLISECOND / TRIES);
}

void sv_backlog_cancel_repeat(struct sv_id *id)
{
	if (!id->dropped)
		return;
	sv_timer_cancel(&id->dropped->timer);
	free(id->dropped);
	id->dropped = NULL;
}
