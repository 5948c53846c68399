// SPDX-License-Identifier: BSD-2-Clause
#include "gpu/spool.h"

#include <rdma/fi_endpoint.h>

#include "gpu/chunk.h"

/* A smaller buffer is staged in less time than it takes to export and register it. */
enum { SMALLEST_PIN = IBX_CHUNK_SIZE };

static bool driver_may_copy(const struct ibx_place *place, struct ibx_gpu_policy policy)
{
	return place->allocation.driver && !policy.forbids_driver &&
	       policy.p2p != FI_HMEM_P2P_REQUIRED;
}

static bool device_may_copy(const struct ibx_place *place, const struct ibx_direct *direct,
			    struct ibx_gpu_policy policy)
{
	return place->local && ibx_direct_can_copy(direct) && policy.p2p != FI_HMEM_P2P_DISABLED;
}

bool ibx_place_is_reachable(const struct ibx_place *place, const struct ibx_direct *direct,
			    struct ibx_gpu_policy policy)
{
	return driver_may_copy(place, policy) || device_may_copy(place, direct, policy);
}

static bool is_copied_by_device(const struct ibx_spool *spool, const struct ibx_place *place)
{
	return !driver_may_copy(place, spool->policy) ||
	       (spool->policy.p2p == FI_HMEM_P2P_PREFERRED &&
		device_may_copy(place, spool->direct, spool->policy) &&
		!ibx_direct_is_in_doubt(spool->direct));
}

static int copy_part(struct ibx_spool *spool, uint32_t index, struct ibx_segment part, char *host,
		     enum ibx_way way)
{
	const struct ibx_place *place = &spool->places[index];
	uintptr_t to = way == IBX_TO_GPU ? part.address : (uintptr_t)host;
	uintptr_t from = way == IBX_TO_GPU ? (uintptr_t)host : part.address;
	int ret;

	if (!(spool->on_gpu & 1U << index)) {
		memcpy((void *)to, (void *)from, part.size);
		return 0;
	}
	if (is_copied_by_device(spool, place)) {
		ret = ibx_direct_copy(spool->direct, place, part.address, host, part.size, way);
		if (!ret || !driver_may_copy(place, spool->policy))
			return ret;
	}
	return place->allocation.driver->copy(&place->allocation, to, from, part.size);
}

int ibx_spool_copy(struct ibx_spool *spool, struct ibx_segments *segments, void *host, size_t size,
		   enum ibx_way way)
{
	for (size_t done = 0; done < size && segments->size;) {
		uint32_t index = segments->first;
		struct ibx_segment part = ibx_segments_take(segments, size - done);

		if (!spool->error)
			spool->error = -copy_part(spool, index, part, (char *)host + done, way);
		done += part.size;
	}
	return spool->error;
}

/* Staging */

char *ibx_spool_take_chunk(struct ibx_spool *spool, size_t size)
{
	const struct ibx_place *place = &spool->places[__builtin_ctz(spool->on_gpu)];
	char *chunk =
		ibx_chunk_take(is_copied_by_device(spool, place) ? &(struct ibx_allocation){ 0 } :
								   &place->allocation,
			       size);

	if (!chunk && !spool->error)
		spool->error = FI_ENOMEM;
	return chunk;
}

static bool has_chunk(struct ibx_spool *spool, size_t size_left)
{
	if (!spool->chunk) {
		spool->room = ibx_min(size_left, IBX_CHUNK_SIZE);
		spool->chunk = ibx_spool_take_chunk(spool, spool->room);
	}
	return spool->chunk;
}

char *ibx_spool_read(struct ibx_spool *spool, struct ibx_segments *segments, size_t size)
{
	if (!has_chunk(spool, segments->size))
		return NULL;
	if (spool->end - spool->start < size) {
		struct ibx_segments ahead = *segments;

		spool->start = 0;
		spool->end = ibx_min(ahead.size, spool->room);
		if (ibx_spool_copy(spool, &ahead, spool->chunk, spool->end, IBX_FROM_GPU))
			return NULL;
	}
	ibx_segments_skip(segments, size);
	spool->start += size;
	return spool->chunk + spool->start - size;
}

static void empty_chunk(struct ibx_spool *spool)
{
	ibx_spool_copy(spool, &spool->destination, spool->chunk, spool->end, IBX_TO_GPU);
	spool->end = 0;
}

size_t ibx_spool_write(struct ibx_spool *spool, struct ibx_segments *segments, const void *bytes,
		       size_t size)
{
	size = ibx_min(size, segments->size);
	if (size && !spool->error && has_chunk(spool, segments->size)) {
		if (spool->state != IBX_SPOOL_FILLS)
			spool->destination = *segments;
		spool->state = IBX_SPOOL_FILLS;
		if (size > spool->room - spool->end)
			empty_chunk(spool);
		/* What a message has brought before its receive may be longer than a chunk. */
		if (size > spool->room) {
			ibx_spool_copy(spool, &spool->destination, (void *)bytes, size, IBX_TO_GPU);
		} else {
			memcpy(spool->chunk + spool->end, bytes, size);
			spool->end += size;
		}
	}
	ibx_segments_skip(segments, size);
	return size;
}

/* Direct access */

static bool may_be_direct(const struct ibx_spool *spool, const struct ibx_segments *segments)
{
	return spool->policy.p2p != FI_HMEM_P2P_DISABLED &&
	       !(~spool->on_gpu & ((1U << segments->count) - 1));
}

/* Replaces the place's registrations with one of the spool's own. */
static bool pin(struct ibx_spool *spool, const struct ibx_segments *segments, uint32_t index,
		unsigned int access)
{
	struct ibx_place *place = &spool->places[index];
	const struct ibx_segment *segment = &segments->at[index];
	struct ibv_mr *mr;

	if (segments->size < SMALLEST_PIN || spool->policy.forbids_driver ||
	    !(mr = ibx_direct_register(
		      spool->direct, &place->allocation,
		      (struct ibx_range){ segment->address, segment->address + segment->size },
		      segment->address, access)))
		return false;
	*place = (struct ibx_place){
		place->allocation, mr, access & IBV_ACCESS_REMOTE_READ ? mr : NULL,
		.needs_flush = !place->allocation.driver->orders_writes(&place->allocation)
	};
	spool->pinned |= 1U << index;
	return true;
}

bool ibx_spool_go_direct(struct ibx_spool *spool, struct ibx_segments *segments, enum ibx_way way,
			 bool may_pin)
{
	if (!may_be_direct(spool, segments))
		return false;
	for (uint32_t i = 0; i < segments->count; i++)
		if (!spool->places[i].local &&
		    !(may_pin && pin(spool, segments, i, IBV_ACCESS_LOCAL_WRITE)))
			return false;
	for (uint32_t i = 0; i < segments->count; i++)
		segments->at[i].key = spool->places[i].local->lkey;
	if (way == IBX_TO_GPU) {
		spool->destination = *segments;
		spool->state = IBX_SPOOL_IS_WRITTEN;
	}
	return true;
}

void ibx_spool_lend(struct ibx_spool *spool, const struct ibx_segments *segments,
		    struct ibx_segments *lent)
{
	ibx_segments_clear(lent);
	if (!may_be_direct(spool, segments))
		return;
	for (uint32_t i = 0; i < segments->count; i++)
		if (!spool->places[i].readable && !pin(spool, segments, i, IBV_ACCESS_REMOTE_READ))
			return;
	for (uint32_t i = 0; i < segments->count; i++)
		ibx_segments_add(lent, segments->at[i].address + spool->places[i].shift,
				 segments->at[i].size, spool->places[i].readable->rkey);
}

int ibx_spool_end(struct ibx_spool *spool)
{
	const struct ibx_segments *written = &spool->destination;

	if (spool->state == IBX_SPOOL_FILLS)
		empty_chunk(spool);
	if (spool->state == IBX_SPOOL_IS_WRITTEN)
		for (uint32_t i = 0; i < written->count && !spool->error; i++)
			spool->error = -ibx_direct_flush(spool->direct, &spool->places[i],
							 written->at[i].address);
	for (; spool->pinned; spool->pinned &= spool->pinned - 1)
		ibv_dereg_mr(spool->places[__builtin_ctz(spool->pinned)].local);
	ibx_chunk_give(spool->chunk);
	return spool->error;
}
