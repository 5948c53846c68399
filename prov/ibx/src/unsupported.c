// SPDX-License-Identifier: BSD-2-Clause
#include "unsupported.h"

#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>

#include "log.h"

ssize_t ibx_no_such_call(void)
{
	return -FI_ENOSYS;
}

ssize_t ibx_no_such_option(void)
{
	return -FI_ENOPROTOOPT;
}

ssize_t ibx_no_capability(void)
{
	return ibx_fail(FI_EOPNOTSUPP, EP_DATA,
			"the call needs a capability that the endpoint lacks");
}

#define THREE_SLOTS IBX_EOPNOTSUPP, IBX_EOPNOTSUPP, IBX_EOPNOTSUPP
#define NINE_SLOTS THREE_SLOTS, THREE_SLOTS, THREE_SLOTS

struct fi_ops_msg ibx_no_msg = { sizeof(ibx_no_msg), NINE_SLOTS };
struct fi_ops_rma ibx_no_rma = { sizeof(ibx_no_rma), NINE_SLOTS };
struct fi_ops_tagged ibx_no_tagged = { sizeof(ibx_no_tagged), NINE_SLOTS };
struct fi_ops_atomic ibx_no_atomic = { sizeof(ibx_no_atomic), NINE_SLOTS, THREE_SLOTS,
				       IBX_EOPNOTSUPP };
struct fi_ops_collective ibx_no_collective = { sizeof(ibx_no_collective), NINE_SLOTS,
					       IBX_EOPNOTSUPP, IBX_EOPNOTSUPP };
struct fi_ops_cm ibx_no_cm = IBX_NAME_OPS(IBX_ENOSYS, IBX_ENOSYS);

void ibx_refuse_transfers(struct fid_ep *ep)
{
	ep->msg = &ibx_no_msg;
	ep->tagged = &ibx_no_tagged;
	ep->rma = &ibx_no_rma;
	ep->atomic = &ibx_no_atomic;
	ep->collective = &ibx_no_collective;
}
