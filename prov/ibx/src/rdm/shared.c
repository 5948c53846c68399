// SPDX-License-Identifier: BSD-2-Clause
/*
 * A shared receive context: the matchers of several endpoints. Each keeps its own buffers in the
 * device, since one that is not being driven would otherwise hold those of all the others.
 */
#include <stdlib.h>

#include "log.h"
#include "rdm/peer.h"
#include "rdm/rdm.h"
#include "unsupported.h"

int ibx_rdm_join_shared(struct ibx_rdm *ep)
{
	struct ibx_rdm *srx = ibx_rdm_receiver(ep);

	if (srx->av && srx->av != ep->av)
		return ibx_fail(
			FI_EINVAL, EP_CTRL,
			"endpoints that share a receive context share their address vector too");
	return srx->av ? 0 : ibx_av_bind(&srx->av, srx->base.domain, &ep->av->fid.fid, &srx->view);
}

/* The last one takes the vector with it, which may be closed before the context. */
void ibx_rdm_leave_shared(struct ibx_rdm *ep)
{
	struct ibx_rdm *srx = ibx_rdm_receiver(ep);

	if (srx == ep || !srx->av)
		return;
	IBX_LIST_FOREACH(at, &srx->base.sharers)
		if (ibx_sharer_at(at) != &ep->base && ibx_sharer_at(at)->enabled)
			return;
	ibx_av_unbind(srx->av, &srx->view);
	ibx_peers_forget(srx);
	srx->av = NULL;
}

static int shared_close(struct fid *fid)
{
	struct ibx_rdm *srx = (struct ibx_rdm *)fid;
	int ret = ibx_srx_check_unused(&srx->base);

	if (!ret)
		ibx_rdm_destroy(srx);
	return ret;
}

static int shared_control(struct fid *fid, int command, void *arg)
{
	return ibx_rdm_control((struct ibx_rdm *)fid, FI_RECV, command, arg);
}

static struct fi_ops fid_ops = IBX_FID_OPS(shared_close, IBX_ENOSYS, shared_control);

int ibx_rdm_open_shared(struct ibx_domain *domain, struct fi_rx_attr *attr, struct fid_ep **opened,
			void *context)
{
	struct ibx_rdm *srx = calloc(1, sizeof(*srx));
	int ret = srx ? ibx_srx_init(&srx->base, domain, attr, &fid_ops, context) : -FI_ENOMEM;

	if (ret) {
		free(srx);
		return ret;
	}
	ibx_rdm_derive_receive_flags(srx);
	ret = ibx_rdm_open_matching(srx);
	if (ret)
		ibx_rdm_destroy(srx);
	else
		*opened = &srx->base.fid;
	return ret;
}
