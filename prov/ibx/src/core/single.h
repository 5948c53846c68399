// SPDX-License-Identifier: BSD-2-Clause
/* The work request for one buffer, as the fast forms of the data calls build it. */
#pragma once

#include "core/endpoint.h"
#include "core/mr.h"

/* Left uninitialized: clearing the fields that its opcode ignores costs more than all the rest. */
struct ibx_single {
	struct ibv_send_wr request;
	struct ibv_sge sge;
};

/* Whether len is from 1 to limit. */
IBX_INLINE bool ibx_within(size_t len, size_t limit)
{
	return len - 1 < limit;
}

/* These two return false if the call needs its general form. */
IBX_INLINE bool ibx_single_local(struct ibx_single *single, const struct ibx_endpoint *ep,
				 enum ibv_wr_opcode opcode, const void *buf, size_t len,
				 const void *desc)
{
	if (opcode != IBV_WR_RDMA_READ && likely(ibx_within(len, ep->max_inline) && buf)) {
		single->request.send_flags = IBV_SEND_INLINE;
	} else if (likely(desc && ibx_within(len, ep->max_request) &&
			  (opcode == IBV_WR_RDMA_READ || !(ep->tx.defaults & FI_INJECT)))) {
		single->request.send_flags = 0;
		single->sge.lkey = ibx_mr_lkey(desc);
	} else {
		return false;
	}
	single->sge.addr = (uintptr_t)buf;
	single->sge.length = len;
	single->request.opcode = opcode;
	single->request.sg_list = &single->sge;
	single->request.num_sge = 1;
	return true;
}

IBX_INLINE bool ibx_single_remote(struct ibx_single *single, uint64_t address, uint64_t key)
{
	single->request.wr.rdma.remote_addr = address;
	single->request.wr.rdma.rkey = key;
	return likely(key <= UINT32_MAX);
}

/* An inject has no entry, but its counter waits for the level that the defaults ask for. */
IBX_INLINE uint32_t ibx_inject_flags(const struct ibx_endpoint *ep)
{
	return ep->tx.defaults & FI_DELIVERY_COMPLETE;
}
