/* SPDX-License-Identifier: BSD-2-Clause */
/* Stands between the plug-in and any device, to count what it holds and to refuse it more. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct device_use {
	/* Those that exist now, and that have ever been made. */
	atomic_int queue_pairs, queue_pairs_made;
	atomic_int regions, regions_made;
	/* While refusing is set every registration fails, and is counted here. */
	atomic_bool refusing;
	atomic_int refused;
	/* If not 0, the attempt to make a queue pair that counts this down to 0 fails. */
	atomic_int failing_queue_pair;
	/* The same for the other calls that make a connection. */
	atomic_int failing_step;
	/* The calls to resolve an address or a route, and those of the second that are waiting. */
	atomic_int resolutions, routes_under_way;
	/* The port from which the last connection was dialled. */
	atomic_int origin;
	/* The newest queue pair. */
	struct ibv_qp *_Atomic queue_pair;
	/* The device has that driver's name, and loses unpolled completions in a disconnect. */
	atomic_bool is_ionic;
	/* While this is set, the device has no asynchronous event. */
	atomic_bool withholds_events;
	/* If set, the device's next asynchronous event. */
	struct ibv_async_event *_Atomic event;
	/* If set, changes the private data of each request or accept before it goes. */
	void (*alter_request)(uint8_t *hello), (*alter_accept)(uint8_t *hello);
	/*
	 * Of the last request: the traffic class of its path, or -1 if it had none, and its domain.
	 */
	atomic_int traffic_class;
	struct ibv_pd *_Atomic queue_domain;
	/* Of the last region. */
	struct ibv_pd *_Atomic region_domain;
	atomic_uint region_access;
};

extern struct device_use device_use;

/* Of the group's links on either transport. */
int count_ends_made(void);

/* Drives the group until this many pairs are connected, by at most one link of each kind. */
void expect_connections(int count);

struct side;

/* Moves two connected nodes to a new link, and waits until the old one is gone. */
void move_and_settle(struct side *side, const struct side *other, bool without_rdma);
