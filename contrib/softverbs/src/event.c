/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The descriptor is a semaphore with one token for each event. A reader takes a token and then an
 * event, and starts again if the event was withdrawn in between.
 */
#include "event.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "report.h"

enum { SECONDS_BEFORE_REPORT = 3 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;

int sv_event_queue_open(struct sv_event_queue *queue)
{
	TAILQ_INIT(&queue->events);
	queue->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
	return queue->fd < 0 ? errno : 0;
}

static void free_events(struct sv_event_queue *queue)
{
	for (struct sv_event *event = TAILQ_FIRST(&queue->events), *next; event; event = next) {
		next = TAILQ_NEXT(event, entry);
		free(event);
	}
	TAILQ_INIT(&queue->events);
}

void sv_event_queue_close(struct sv_event_queue *queue)
{
	free_events(queue);
	close(queue->fd);
}

void sv_event_queue_renew(struct sv_event_queue *queue)
{
	int blocking = fcntl(queue->fd, F_GETFL) & O_NONBLOCK ? EFD_NONBLOCK : 0;
	int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE | blocking);

	free_events(queue);
	if (fd >= 0) {
		dup3(fd, queue->fd, O_CLOEXEC);
		close(fd);
	}
}

void *sv_event_allocate(size_t size)
{
	void *event = calloc(1, size);

	if (!event)
		sv_complain("out of memory: an event is lost");
	return event;
}

static void append(struct sv_event_queue *queue, struct sv_event *event)
{
	TAILQ_INSERT_TAIL(&queue->events, event, entry);
	event->source->queued++;
}

void sv_event_push(struct sv_event_queue *queue, struct sv_event *event)
{
	pthread_mutex_lock(&mutex);
	append(queue, event);
	eventfd_write(queue->fd, 1);
	pthread_mutex_unlock(&mutex);
}

struct sv_event *sv_event_take(struct sv_event_queue *queue)
{
	struct sv_event *event = NULL;
	eventfd_t token;

	while (!event && read(queue->fd, &token, sizeof(token)) > 0) {
		pthread_mutex_lock(&mutex);
		event = TAILQ_FIRST(&queue->events);
		if (event) {
			TAILQ_REMOVE(&queue->events, event, entry);
			event->source->queued--;
			event->source->delivered++;
		}
		pthread_mutex_unlock(&mutex);
	}
	return event;
}

void sv_event_acknowledge(struct sv_event_source *source, uint32_t count)
{
	pthread_mutex_lock(&mutex);
	if (count > source->delivered - source->acknowledged) {
		sv_report("more events were acknowledged than were delivered");
		count = source->delivered - source->acknowledged;
	}
	source->acknowledged += count;
	pthread_cond_broadcast(&acknowledged);
	pthread_mutex_unlock(&mutex);
}

void sv_event_move(struct sv_event_queue *from, struct sv_event_queue *to,
		   struct sv_event_source *source)
{
	eventfd_t token;
	struct iovec vector = { &token, sizeof(token) };
	struct sv_event *next;

	if (from == to)
		return;
	pthread_mutex_lock(&mutex);
	next = TAILQ_FIRST(&from->events);
	for (uint32_t left = source->queued; left && next;) {
		struct sv_event *event = next;

		next = TAILQ_NEXT(event, entry);
		if (event->source != source)
			continue;
		TAILQ_REMOVE(&from->events, event, entry);
		source->queued--;
		left--;
		/* A reader may hold the token already, so this must not wait for one. */
		preadv2(from->fd, &vector, 1, -1, RWF_NOWAIT);
		if (to) {
			append(to, event);
			eventfd_write(to->fd, 1);
		} else {
			free(event);
		}
	}
	pthread_mutex_unlock(&mutex);
}

void sv_event_await(struct sv_event_source *source, const char *call)
{
	struct timespec limit = { .tv_sec = time(NULL) + SECONDS_BEFORE_REPORT };
	bool reported = false;
	uint32_t delivered;

	pthread_mutex_lock(&mutex);
	delivered = source->delivered;
	while ((int32_t)(delivered - source->acknowledged) > 0) {
		if (reported) {
			pthread_cond_wait(&acknowledged, &mutex);
		} else if (pthread_cond_timedwait(&acknowledged, &mutex, &limit)) {
			sv_report("%s waits until every event of its object is acknowledged", call);
			reported = true;
		}
	}
	pthread_mutex_unlock(&mutex);
}

void sv_events_before_fork(void)
{
	pthread_mutex_lock(&mutex);
}

void sv_events_after_fork(bool child)
{
	if (child)
		pthread_cond_init(&acknowledged, NULL);
	pthread_mutex_unlock(&mutex);
}
