// SPDX-License-Identifier: BSD-2-Clause
/*
 * *Direct* access: the device reads and writes GPU memory itself, through a dma-buf. Each domain
 * with FI_HMEM has one of these. Any thread may make any call.
 *
 * The device can also copy between such memory and the host's, over a connection to itself. That
 * serves where no driver may be called. It also *flushes*: the device may report a write that a
 * kernel cannot see yet, but a read from the same GPU comes after it.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "gpu/driver.h"
#include "verbs/interface.h"

enum ibx_way { IBX_TO_GPU, IBX_FROM_GPU };

struct ibx_direct {
	const struct ibx_interface *interface;
	struct ibv_pd *pd;
	bool takes_dmabufs;

	pthread_mutex_t lock;
	/* Both are made when they are first needed. */
	struct ibv_qp *loopback;
	struct ibv_mr *bounce;
	/* The loopback has failed, as on a port that is down: prefer the driver until then. */
	_Atomic int64_t doubted_until;
	/* One target of each GPU that has any. */
	struct ibx_list targets;
	atomic_int target_count;
	/* One of the domain's endpoints may not call the driver. */
	atomic_bool spares_driver;
};

/* GPU memory, and the ways to reach it. At least one is open. */
struct ibx_place {
	/* Its driver is NULL for a dma-buf that no driver knows. */
	struct ibx_allocation allocation;
	/* NULL, or its registration at its own address. */
	struct ibv_mr *local;
	/* NULL, or one with which peers may read it, at its address plus `shift`. */
	struct ibv_mr *readable;
	uint64_t shift;
	bool needs_flush;
	/* NULL, or the descriptor that it was found by. */
	const void *region;
};

/* A place that peers may write, and that has to be flushed. */
struct ibx_gpu_target {
	/* The second is a ring without a head. */
	struct ibx_list among_gpus, of_its_gpu;
	const struct ibx_place *place;
	uintptr_t address;
};

/* NULL if memory is short. Closing takes NULL. */
struct ibx_direct *ibx_direct_open(const struct ibx_interface *interface, struct ibv_pd *pd);
void ibx_direct_close(struct ibx_direct *direct);

/* Whether the device can copy. On iWARP it cannot connect to itself. */
static inline bool ibx_direct_can_copy(const struct ibx_direct *direct)
{
	return direct->takes_dmabufs && !direct->interface->device->iwarp;
}

/* Whether a copy has failed of late. The next might take seconds to fail as well. */
bool ibx_direct_is_in_doubt(const struct ibx_direct *direct);

/* Registers bytes of an allocation at `iova`. NULL if the driver or the device cannot. */
struct ibv_mr *ibx_direct_register(struct ibx_direct *direct,
				   const struct ibx_allocation *allocation, struct ibx_range bytes,
				   uint64_t iova, unsigned int access);

/* For a place that has a registration. */
int ibx_direct_copy(struct ibx_direct *direct, const struct ibx_place *place, uintptr_t address,
		    void *host, size_t size, enum ibx_way way);
int ibx_direct_flush(struct ibx_direct *direct, const struct ibx_place *place, uintptr_t address);

void ibx_direct_add_target(struct ibx_direct *direct, struct ibx_gpu_target *target);
void ibx_direct_remove_target(struct ibx_direct *direct, struct ibx_gpu_target *target);
/* For a peer's write, which does not say where it went: flushes each GPU that has a target. */
int ibx_direct_flush_targets(struct ibx_direct *direct);
