// SPDX-License-Identifier: BSD-2-Clause
/* The fast path of a call that is one buffer and one work request. Its caller's constants fold. */
#pragma once

#include "core/endpoint.h"
#include "core/mr.h"
#include "verbs/send_queue.h"

struct ibx_single {
	enum ibv_wr_opcode opcode;
	const void *buf;
	size_t len;
	const void *desc;
	uint64_t address, key;
	void *context;
	bool inject;
};

/* Whether len is from 1 to limit. */
IBX_INLINE bool ibx_within(size_t len, size_t limit)
{
	return likely(len - 1 < limit);
}

IBX_INLINE enum ibx_preset_name ibx_single_preset(struct ibx_single single)
{
	if (single.opcode == IBV_WR_RDMA_READ)
		return IBX_PRESET_READ;
	if (single.opcode == IBV_WR_SEND)
		return single.inject ? IBX_PRESET_INJECT : IBX_PRESET_SEND;
	return single.inject ? IBX_PRESET_INJECT_WRITE : IBX_PRESET_WRITE;
}

/* Returns false, having posted nothing, if the call needs its general form. */
IBX_INLINE bool ibx_single_post(struct ibx_endpoint *ep, struct ibx_send_queue *sq,
				struct ibx_sq_group *group, struct ibx_single single)
{
	const struct ibx_preset *preset = &ep->presets[ibx_single_preset(single)];
	bool reads = single.opcode == IBV_WR_RDMA_READ;

	/* A read always has a region, whose test takes this one in. */
	if (unlikely(single.key > UINT32_MAX) || (!reads && ibx_regions_are_behind()))
		return false;
	if (single.opcode != IBV_WR_SEND) {
		group->request.wr.rdma.remote_addr = single.address;
		group->request.wr.rdma.rkey = single.key;
	}
	if (!ibx_sq_is_open(sq))
		return false;
	if (!reads && ibx_within(single.len, preset->max_inline) && likely(single.buf)) {
		group->request.send_flags = preset->inline_send_flags;
	} else if ((reads ? likely(single.desc) &&
				    !ibx_region_may_be_stale(ibx_mr_region(single.desc)) :
			    ibx_mr_is_usable(single.desc)) &&
		   ibx_within(single.len, preset->max_size)) {
		group->request.send_flags = preset->send_flags;
		group->sge[0].lkey = ibx_mr_lkey(single.desc);
	} else {
		return false;
	}
	ibx_tally(single.opcode == IBV_WR_SEND ? &ep->statistics.sent.eager :
		  reads			       ? &ep->statistics.reads :
						 &ep->statistics.writes,
		  single.len);
	group->sge[0].addr = (uintptr_t)single.buf;
	group->sge[0].length = single.len;
	group->request.opcode = single.opcode;
	group->request.num_sge = 1;
	ibx_sq_post(sq, group, &group->request,
		    (struct ibx_work){ single.context, preset->flags, preset->kind });
	return true;
}
