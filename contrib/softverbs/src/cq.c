/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of completion queues and their channels. A queue holds exactly what was asked for. */
#include "cq.h"

#include <stdlib.h>

#include "fault.h"
#include "memory.h"
#include "node.h"
#include "qp.h"
#include "report.h"
#include "ring.h"
#include "table.h"

enum { LEAST_STAGING = 32 << 10, MOST_STAGING = 256 << 10, STAGING_PER_ENTRY = 512 };

enum {
	TIMESTAMP_FIELDS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
};

struct channel {
	struct ibv_comp_channel verbs;
	struct sv_event_queue queue;
	uint32_t epoch;
};

static struct sv_table_slot slots[SV_MAX_CQ];
static struct sv_table queues = { .slots = slots, .capacity = SV_MAX_CQ };

static struct channel *channel_of(struct ibv_comp_channel *channel)
{
	return (struct channel *)channel;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel = sv_object_allocate(sizeof(*channel), __func__);

	if (!channel || sv_event_queue_open(&channel->queue)) {
		free(channel);
		return NULL;
	}
	channel->verbs = (struct ibv_comp_channel){ .context = context, .fd = channel->queue.fd };
	channel->epoch = sv_epoch;
	sv_context(context)->objects++;
	return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	int users;

	sv_device_lock();
	users = channel->refcnt;
	sv_device_unlock();
	if (users)
		return sv_refuse(sv_errno(EBUSY),
				 "ibv_destroy_comp_channel: %d completion queues still use it",
				 users);
	sv_event_queue_close(&channel_of(channel)->queue);
	sv_context(channel->context)->objects--;
	free(channel);
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct sv_event *event;

	if (channel_of(channel)->epoch != sv_epoch)
		return sv_minus_one(sv_inherited(__func__));
	event = sv_event_take(&channel_of(channel)->queue);
	if (!event)
		return -1;
	*cq = &SV_CONTAINER(event->source, struct sv_cq, channel_events)->verbs;
	*cq_context = (*cq)->cq_context;
	free(event);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	sv_event_acknowledge(&sv_cq(cq)->channel_events, count);
}

int sv_cq_arm(struct ibv_cq *verbs, int solicited_only)
{
	struct sv_cq *cq = sv_cq(verbs);

	if (cq->epoch != sv_epoch)
		return sv_inherited("ibv_req_notify_cq");
	atomic_fetch_or(&cq->ring->notify, solicited_only ? SV_ARMED_SOLICITED : SV_ARMED_ANY);
	return 0;
}

static void announce_overrun(struct sv_timer *timer)
{
	struct sv_cq *cq = SV_CONTAINER(timer, struct sv_cq, overrun_timer);
	struct ibv_async_event event = { .element.cq = &cq->verbs, .event_type = IBV_EVENT_CQ_ERR };

	if (cq->dead)
		return;
	cq->dead = true;
	sv_async_raise(cq->verbs.context, &cq->async_events, event);
	sv_qp_fail_all(&cq->verbs);
}

void sv_cq_attend(uint32_t handle)
{
	struct sv_cq *cq = sv_table_get(&queues, handle);

	if (!cq)
		return;
	for (uint32_t owed = atomic_fetch_and(&cq->ring->notify, SV_ARMED) / SV_ONE_EVENT; owed;
	     owed--) {
		struct sv_event *event = sv_event_allocate(sizeof(*event));

		if (!event)
			break;
		event->source = &cq->channel_events;
		sv_event_push(&channel_of(cq->verbs.channel)->queue, event);
	}
	if (cq->ring->overrun)
		sv_timer_set(&cq->overrun_timer, 0);
}

void sv_cq_attend_all(void)
{
	for (uint32_t handle = 0; handle < queues.used; handle++) {
		struct sv_cq *cq = sv_table_get(&queues, handle);

		if (cq && sv_arrived(cq->ring, cq->ring->head))
			sv_ring_notify(&sv_self, cq->ring, false);
		sv_cq_attend(handle);
	}
}

void sv_cq_place_all(uint64_t address, uint64_t length)
{
	for (uint32_t handle = 0; handle < queues.used; handle++) {
		struct sv_cq *cq = sv_table_get(&queues, handle);

		if (cq)
			sv_ring_place_range(&sv_self, cq->ring, address, length, SV_WAIT);
	}
}

void sv_cq_forget_all(void)
{
	sv_table_clear(&queues);
}

static size_t staging_size(uint32_t capacity)
{
	return sv_min(sv_max(sv_power_of_two(capacity) * STAGING_PER_ENTRY, LEAST_STAGING),
		      MOST_STAGING);
}

static size_t ring_size(uint32_t capacity)
{
	return sizeof(struct sv_completion_ring) +
	       sv_power_of_two(capacity) * sizeof(struct sv_arrival);
}

static int install(struct sv_cq *cq)
{
	uint32_t capacity = cq->verbs.cqe;
	size_t size = ring_size(capacity) + staging_size(capacity);
	struct sv_completion_ring *ring;

	if (sv_memory_lock(cq->locked_bytes, "ibv_create_cq"))
		return ENOMEM;
	ring = sv_segment_allocate(size);
	if (!ring)
		goto unlock_memory;
	if (!sv_table_add(&queues, cq, &cq->verbs.handle)) {
		sv_report("ibv_create_cq: max_cq is %d", SV_MAX_CQ);
		goto free_ring;
	}
	ring->capacity = capacity;
	ring->mask = sv_power_of_two(capacity) - 1;
	ring->staging = sv_offset(sv_segment, ring) + ring_size(capacity);
	ring->staging_size = staging_size(capacity);
	ring->handle = cq->verbs.handle;
	ring->timestamps = cq->fields & ~IBV_WC_STANDARD_FLAGS;
	ring->has_channel = cq->verbs.channel;
	cq->ring = ring;
	if (cq->verbs.channel)
		cq->verbs.channel->refcnt++;
	if (cq->parent_domain)
		sv_pd(cq->parent_domain)->users++;
	sv_context(cq->verbs.context)->objects++;
	return 0;

free_ring:
	sv_segment_free(ring, size);
unlock_memory:
	sv_memory_unlock(cq->locked_bytes);
	return ENOMEM;
}

/* Returns the bytes that the queue locks, or SV_REFUSED. */
static ssize_t size_queue(const struct ibv_cq_init_attr_ex *attr)
{
	const struct sv_profile *profile = sv_settings.profile;

	if (!attr->cqe || attr->cqe > profile->max_cqe || attr->comp_vector)
		return sv_refuse(SV_REFUSED,
				 "ibv_create_cq: cqe must be from 1 to %u, and comp_vector 0",
				 profile->max_cqe);
	return profile->size_cq ? profile->size_cq(attr->cqe) : 0;
}

static struct sv_cq *create(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	ssize_t locked_bytes = size_queue(attr);
	struct sv_cq *cq;
	int error;

	if (locked_bytes == SV_REFUSED)
		return sv_null(EINVAL);
	if (attr->channel && attr->channel->context != context)
		return sv_refuse(sv_null(EINVAL),
				 "ibv_create_cq: the channel is of another context");
	if (attr->channel && channel_of(attr->channel)->epoch != sv_epoch)
		return sv_null(sv_inherited("ibv_create_cq"));
	cq = sv_object_allocate(sizeof(*cq), "ibv_create_cq");
	if (!cq)
		return NULL;
	cq->verbs.context = context;
	cq->verbs.channel = attr->channel;
	cq->verbs.cq_context = attr->cq_context;
	cq->verbs.cqe = attr->cqe;
	cq->epoch = sv_epoch;
	cq->locked_bytes = locked_bytes;
	cq->fields = attr->wc_flags;
	cq->single_threaded = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
			      attr->flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
		cq->parent_domain = attr->parent_domain;
	cq->overrun_timer.expire = announce_overrun;
	cq->departures = malloc(sv_power_of_two(attr->cqe) * sizeof(*cq->departures));

	sv_device_lock();
	error = cq->departures ? install(cq) : ENOMEM;
	sv_device_unlock();
	if (!error)
		return cq;
	free(cq->departures);
	free(cq);
	return sv_null(error);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = cqe,
		.cq_context = cq_context,
		.channel = channel,
		.comp_vector = comp_vector,
	};

	return sv_errno(sv_node_configure()) ? NULL : (struct ibv_cq *)create(context, &attr);
}

static uint64_t supported_fields(void)
{
	return IBV_WC_STANDARD_FLAGS | (sv_has(SV_TIMESTAMPS) ? TIMESTAMP_FIELDS : 0);
}

struct ibv_cq_ex *sv_cq_create_extended(struct ibv_context *context,
					struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq;

	if (sv_errno(sv_node_configure()))
		return NULL;
	if (!sv_has(SV_EXTENDED_CQ) || attr->wc_flags & ~supported_fields() ||
	    attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
	    (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
	     attr->flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED))
		return sv_null(EOPNOTSUPP);
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    !(attr->parent_domain && sv_pd(attr->parent_domain)->wrapped))
		return sv_refuse(sv_null(EINVAL),
				 "ibv_create_cq_ex: parent_domain is not a parent domain");
	cq = (struct ibv_cq_ex *)create(context, attr);
	if (cq)
		sv_cq_set_readers(cq);
	return cq;
}

static void uninstall(struct sv_cq *cq)
{
	sv_timer_cancel(&cq->overrun_timer);
	sv_memory_unlock(cq->locked_bytes);
	sv_table_remove(&queues, cq->verbs.handle);
	sv_segment_free(cq->ring, ring_size(cq->verbs.cqe) + staging_size(cq->verbs.cqe));
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
	struct sv_cq *cq = sv_cq(verbs);
	bool ours = cq->epoch == sv_epoch;
	uint32_t users;

	sv_device_lock();
	users = cq->users;
	if (ours && !users)
		uninstall(cq);
	sv_device_unlock();
	if (users)
		return sv_refuse(sv_errno(EBUSY), "ibv_destroy_cq: a queue pair still uses it");
	if (verbs->channel) {
		if (ours)
			sv_event_move(&channel_of(verbs->channel)->queue, NULL,
				      &cq->channel_events);
		sv_device_lock();
		verbs->channel->refcnt--;
		sv_device_unlock();
	}
	if (ours) {
		sv_event_await(&cq->channel_events, __func__);
		sv_async_retire(verbs->context, &cq->async_events, __func__);
	}
	if (cq->parent_domain)
		sv_pd(cq->parent_domain)->users--;
	sv_context(verbs->context)->objects--;
	free(cq->departures);
	free(cq);
	return 0;
}
