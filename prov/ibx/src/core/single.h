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

IBX_INLINE enum ibx_form_name ibx_single_form(struct ibx_single single)
{
	if (single.opcode == IBV_WR_RDMA_READ)
		return IBX_FORM_READ;
	if (single.opcode == IBV_WR_SEND)
		return single.inject ? IBX_FORM_INJECT : IBX_FORM_SEND;
	return single.inject ? IBX_FORM_INJECT_WRITE : IBX_FORM_WRITE;
}

/* Returns false, having posted nothing, if the call needs its general form. */
IBX_INLINE bool ibx_single_post(struct ibx_endpoint *ep, struct ibx_send_queue *sq,
				struct ibx_sender *sender, struct ibx_single single)
{
	const struct ibx_form *form = &ep->forms[ibx_single_form(single)];
	bool reads = single.opcode == IBV_WR_RDMA_READ;

	/* A read always has a region, whose test takes this one in. */
	if (unlikely(single.key > UINT32_MAX) || (!reads && ibx_regions_are_behind()))
		return false;
	if (single.opcode != IBV_WR_SEND) {
		sender->request.wr.rdma.remote_addr = single.address;
		sender->request.wr.rdma.rkey = single.key;
	}
	if (!ibx_sq_is_open(sq))
		return false;
	if (!reads && ibx_within(single.len, form->max_inline) && likely(single.buf)) {
		sender->request.send_flags = form->inline_send_flags;
	} else if ((reads ? likely(single.desc) &&
				    !ibx_region_may_be_stale(ibx_mr_region(single.desc)) :
			    ibx_mr_is_usable(single.desc)) &&
		   ibx_within(single.len, form->max_size)) {
		sender->request.send_flags = form->send_flags;
		sender->sge[0].lkey = ibx_mr_lkey(single.desc);
	} else {
		return false;
	}
	ibx_tally(single.opcode == IBV_WR_SEND ? &ep->statistics.sent.eager :
		  reads			       ? &ep->statistics.reads :
						 &ep->statistics.writes,
		  single.len);
	sender->sge[0].addr = (uintptr_t)single.buf;
	sender->sge[0].length = single.len;
	sender->request.opcode = single.opcode;
	sender->request.num_sge = 1;
	ibx_sq_post(sq, sender, &sender->request,
		    (struct ibx_work){ single.context, form->flags, form->kind });
	return true;
}
