/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A completion queue is two rings. Receives complete in the segment, where senders put them. Sends
 * complete in private memory, so the owner never writes the senders' cache lines or holds their
 * lock. Polls merge the two in the order in which they were filled; the capacity is their sum.
 */
#ifndef SV_CQ_H
#define SV_CQ_H

#include "device.h"
#include "segment.h"
#include "timer.h"

/* A send's completion. */
struct sv_departure {
	struct sv_completion completion;
	/* Unless this is NULL, polling stores send_index here, which frees slots up to that one. */
	_Atomic uint32_t *retired;
	uint32_t send_index;
	/* The arrivals before this position came first. */
	uint32_t after;
};

/* How long the oldest entry of a ring stays hidden, by a planted fault. */
struct sv_hold {
	bool decided;
	uint32_t polls;
};

struct sv_cq {
	union {
		struct ibv_cq verbs;
		struct ibv_cq_ex extended;
	};
	struct sv_completion_ring *ring;
	struct sv_departure *departures;
	uint32_t epoch;

	/* Guards the tail and seen. Comes after the ring's consumer lock. */
	struct sv_lock departure_lock;
	_Atomic uint32_t departure_tail;
	uint32_t seen;

	/* Under the ring's consumer lock. */
	_Atomic uint32_t departure_head;
	struct sv_hold departure_hold;
	struct sv_hold arrival_hold;
	/* This many of the next arrivals, and of the next departures, cannot be hidden. */
	uint32_t promised, promised_departures;

	_Atomic uint32_t empty_polls;

	/* From ibv_start_poll to ibv_end_poll. */
	struct sv_lock session_lock;
	_Atomic pthread_t session_thread;
	struct sv_completion current;
	uint64_t fields;
	bool single_threaded;

	/* Under the device lock. */
	uint32_t users;
	size_t locked_bytes;
	bool dead;
	struct sv_timer overrun_timer;
	struct ibv_pd *parent_domain;
	struct sv_event_source channel_events;
	struct sv_event_source async_events;
};

static inline struct sv_cq *sv_cq(struct ibv_cq *cq)
{
	return (struct sv_cq *)cq;
}

/* In an error completion, source_qp has been scrambled and so can stand in for the LID. */
static inline uint16_t sv_completion_slid(const struct sv_completion *completion)
{
	return completion->status ? completion->source_qp : SV_LID;
}

/* cq.c */
struct ibv_cq_ex *sv_cq_create_extended(struct ibv_context *context,
					struct ibv_cq_init_attr_ex *attr);
int sv_cq_arm(struct ibv_cq *cq, int solicited_only);
void sv_cq_attend(uint32_t handle);
/* These need the device lock. */
void sv_cq_attend_all(void);
void sv_cq_place_all(uint64_t address, uint64_t length);
void sv_cq_forget_all(void);

/* cq_poll.c */
void sv_cq_add(struct sv_cq *cq, const struct sv_departure *departure);
int sv_cq_poll(struct ibv_cq *cq, int count, struct ibv_wc *wc);
/* Moves the next completion to cq->current. Returns 0, ENOENT or another errno. */
int sv_cq_advance(struct sv_cq *cq);
/*
 * For a queue pair that is reset or destroyed: its completions cease to refer to its memory, and
 * the next polls find them.
 */
void sv_cq_disown(struct sv_cq *cq, uint32_t qp_number);
/* Whether a message for the queue pair waits to be polled. If so, gives the last one's position. */
bool sv_cq_find_message(struct sv_cq *cq, uint32_t qp_number, uint32_t *position);
/* Promises that polls will find every receive that has completed so far. */
void sv_cq_reveal(struct sv_cq *cq);

/* Whether a poll would find nothing, and can say so without a lock. */
bool sv_cq_is_idle(struct sv_cq *cq);

/* cq_extended.c */
void sv_cq_set_readers(struct ibv_cq_ex *cq);

#endif
