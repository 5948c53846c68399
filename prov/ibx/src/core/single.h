// SPDX-License-Identifier: BSD-2-Clause
/* The fast path of a call that is one buffer and one work request. Its caller's constants fold. */
#pragma once

#include "core/calls.h"
#include "core/endpoint.h"
#include "core/mr.h"
#include "verbs/send_queue.h"

struct ibx_single {
	/* FI_SEND, FI_READ or FI_WRITE. */
	uint32_t kind;
	const void *buf;
	size_t len;
	const void *desc;
	uint64_t address, key;
	void *context;
	bool inject;
};

/* Makes the call in its general form. `peer` is the application's address. */
IBX_INLINE ssize_t ibx_single_post_generally(struct fid_ep *fid, fi_addr_t peer,
					     struct ibx_single call)
{
	if (call.kind == FI_SEND)
		return call.inject ? ibx_general_msg.inject(fid, call.buf, call.len, peer) :
				     ibx_general_msg.send(fid, call.buf, call.len,
							  (void *)call.desc, peer, call.context);
	if (call.kind == FI_READ)
		return ibx_general_rma.read(fid, (void *)call.buf, call.len, (void *)call.desc,
					    peer, call.address, call.key, call.context);
	return call.inject ? ibx_general_rma.inject(fid, call.buf, call.len, peer, call.address,
						    call.key) :
			     ibx_general_rma.write(fid, call.buf, call.len, (void *)call.desc, peer,
						   call.address, call.key, call.context);
}

/* An endpoint type's way to ibx_single_post(). It runs under the lock. */
typedef bool ibx_single_attempt(struct fid_ep *fid, fi_addr_t peer, struct ibx_single single);

/* Only for ibx_single_call(). In the call's own order, the arguments stay in their registers. */
ssize_t ibx_single_call_by_mutex(struct fid_ep *fid, const void *buf, size_t len, const void *desc,
				 fi_addr_t peer, uint64_t address, uint64_t key, void *context,
				 uint32_t kind, bool inject, ibx_single_attempt *attempt);

/* The whole of such a call. */
IBX_INLINE ssize_t ibx_single_call(struct fid_ep *fid, fi_addr_t peer, struct ibx_single single,
				   ibx_single_attempt *attempt)
{
	bool is_posted;

	if (!ibx_lock_enter(ibx_lock_of(fid)))
		return ibx_single_call_by_mutex(fid, single.buf, single.len, single.desc, peer,
						single.address, single.key, single.context,
						single.kind, single.inject, attempt);
	is_posted = attempt(fid, peer, single);
	ibx_lock_leave(ibx_lock_of(fid));
	return likely(is_posted) ? 0 : ibx_single_post_generally(fid, peer, single);
}

/* Whether len is from 1 to limit. */
IBX_INLINE bool ibx_within(size_t len, size_t limit)
{
	return likely(len - 1 < limit);
}

IBX_INLINE enum ibx_preset_name ibx_single_preset(struct ibx_single single)
{
	if (single.kind == FI_READ)
		return IBX_PRESET_READ;
	if (single.kind == FI_SEND)
		return single.inject ? IBX_PRESET_INJECT : IBX_PRESET_SEND;
	return single.inject ? IBX_PRESET_INJECT_WRITE : IBX_PRESET_WRITE;
}

/* Returns false, having posted nothing, if the call needs its general form. */
IBX_INLINE bool ibx_single_post(struct ibx_endpoint *ep, struct ibx_send_queue *sq,
				struct ibx_sq_group *group, struct ibx_single single)
{
	const struct ibx_preset *preset = &ep->presets[ibx_single_preset(single)];
	bool reads = single.kind == FI_READ;

	/* A read always has a region, whose test takes this one in. */
	if (unlikely(single.key > UINT32_MAX) || (!reads && ibx_regions_are_behind()))
		return false;
	if (single.kind != FI_SEND) {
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
	ibx_tally(single.kind == FI_SEND ? &ep->statistics.sent.eager :
		  reads			 ? &ep->statistics.reads :
					   &ep->statistics.writes,
		  single.len);
	group->sge[0].addr = (uintptr_t)single.buf;
	group->sge[0].length = single.len;
	group->request.opcode = single.kind == FI_SEND ? IBV_WR_SEND :
				reads		       ? IBV_WR_RDMA_READ :
							 IBV_WR_RDMA_WRITE;
	group->request.num_sge = 1;
	ibx_sq_post(sq, group, &group->request,
		    (struct ibx_work){ single.context, preset->flags, preset->kind });
	return true;
}
