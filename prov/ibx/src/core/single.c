// SPDX-License-Identifier: BSD-2-Clause
#include "core/single.h"

ssize_t ibx_single_call_by_mutex(struct fid_ep *fid, const void *buf, size_t len, const void *desc,
				 fi_addr_t peer, uint64_t address, uint64_t key, void *context,
				 uint32_t kind, bool inject, ibx_single_attempt *attempt)
{
	struct ibx_single single = { kind, buf, len, desc, address, key, context, inject };
	bool is_posted;

	ibx_lock(ibx_lock_of(fid));
	is_posted = attempt(fid, peer, single);
	ibx_unlock(ibx_lock_of(fid));
	return is_posted ? 0 : ibx_single_post_generally(fid, peer, single);
}
