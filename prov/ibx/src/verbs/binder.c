// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/binder.h"

#include "log.h"
#include "verbs/loopback.h"

void ibx_binder_init(struct ibx_binder *binder, const struct ibx_interface *interface,
		     struct ibv_pd *pd)
{
	*binder = (struct ibx_binder){ interface, pd, .hopeless = !interface->device->has_mws };
}

void ibx_binder_close(struct ibx_binder *binder)
{
	if (binder->qp)
		ibx_loopback_close(binder->qp);
	binder->qp = NULL;
}

bool ibx_binder_bind(struct ibx_binder *binder, struct ibv_mw *mw, struct ibv_mw_bind_info to)
{
	struct ibv_send_wr request = { .opcode = IBV_WR_BIND_MW,
				       .send_flags = IBV_SEND_SIGNALED,
				       .bind_mw = { mw, mw->rkey, to } };
	struct ibv_wc completion;

	if (!binder->qp)
		binder->qp = ibx_loopback_open(binder->pd, binder->interface->port_number);
	if (binder->qp && ibx_loopback_run(binder->qp, &request, &completion))
		return binder->worked = true;
	ibx_warn(MR, "device %s did not bind a memory window", binder->interface->device->name);
	/* mlx5 binds no more than 2 GiB, so that says nothing of smaller windows. */
	binder->hopeless = !binder->worked && to.length <= INT32_MAX;
	ibx_binder_close(binder);
	return false;
}
