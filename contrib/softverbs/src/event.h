/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Queues of events behind a descriptor: completion channels, asynchronous events and rdma_cm
 * channels. The descriptor behaves like the kernel's: it is readable while an event waits, and
 * O_NONBLOCK and signals act on the call that takes one. Any lock may be held, except to wait.
 */
#ifndef SV_EVENT_H
#define SV_EVENT_H

#include <sys/queue.h>

#include "base.h"

/* The object that an event is charged to, and that cannot be destroyed until it is acknowledged. */
struct sv_event_source {
	uint32_t queued;
	uint32_t delivered;
	uint32_t acknowledged;
};

/* The first member of a block from malloc. */
struct sv_event {
	TAILQ_ENTRY(sv_event) entry;
	struct sv_event_source *source;
};

TAILQ_HEAD(sv_event_list, sv_event);

struct sv_event_queue {
	int fd;
	struct sv_event_list events;
};

/* Returns an errno. */
int sv_event_queue_open(struct sv_event_queue *queue);
void sv_event_queue_close(struct sv_event_queue *queue);

/* After a fork: empties the queue, and parts its descriptor from the parent's. */
void sv_event_queue_renew(struct sv_event_queue *queue);

/* Zeroed. Complains, and returns NULL, when there is no memory. */
void *sv_event_allocate(size_t size);
void sv_event_push(struct sv_event_queue *queue, struct sv_event *event);

/* Waits as the descriptor's flags say. The caller frees the event. NULL comes with errno. */
struct sv_event *sv_event_take(struct sv_event_queue *queue);
void sv_event_acknowledge(struct sv_event_source *source, uint32_t count);

/* Moves a source's waiting events to another queue, or frees them if that is NULL. */
void sv_event_move(struct sv_event_queue *from, struct sv_event_queue *to,
		   struct sv_event_source *source);

/* Waits until the events delivered so far are acknowledged; reports the call if that takes long. */
void sv_event_await(struct sv_event_source *source, const char *call);

void sv_events_before_fork(void);
void sv_events_after_fork(bool child);

#endif
