// SPDX-License-Identifier: BSD-2-Clause
/* What fi_enable() gives a MSG endpoint, and fi_close() takes away. */
#include "log.h"
#include "msg/endpoint.h"

static int check_bindings(struct ibx_msg_endpoint *ep)
{
	struct ibx_domain *domain = ep->base.domain;

	if (!ep->base.eq && domain->eq)
		ibx_eq_bind(&ep->base.eq, domain->fabric, &domain->eq->fid.fid, 0);
	if (!ep->base.eq)
		return ibx_fail(FI_ENOEQ, EP_CTRL, "a MSG endpoint needs a bound event queue");
	return ibx_endpoint_check_queues(&ep->base, FI_TRANSMIT | FI_RECV);
}

static void leave_background(struct ibx_msg_endpoint *ep)
{
	struct ibx_fabric *fabric = ep->base.domain->fabric;

	IBX_HOLD(&fabric->lock);
	ibx_background_remove(ep->base.domain->background, &fabric->connections);
}

int ibx_msg_enable(struct ibx_msg_endpoint *ep)
{
	struct ibx_fabric *fabric = ep->base.domain->fabric;
	int ret;

	if (ep->state == IBX_MSG_ENDED)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL, "the endpoint's one connection has ended");
	if (ep->base.enabled)
		return 0;
	if ((ret = check_bindings(ep)) || (ret = ibx_lengths_open(ep)) ||
	    (ret = ibx_redial_open(ep)) ||
	    (ret = ibx_msg_poller_join(ep, FI_TRANSMIT, ibx_msg_send_depth(ep), &ep->tx_ticker)))
		return ret;
	ret = ibx_msg_poller_join(ep, FI_RECV, ep->base.receiver->rx.size, &ep->rx_ticker);
	if (ret)
		goto leave_tx;
	ibx_lock(&fabric->lock);
	ret = ibx_msg_open_queues(ep);
	ep->base.enabled = !ret;
	ep->allowed = ret || ep->state == IBX_MSG_ENDED || ep->redial.receives ?
			      0 :
			      ep->base.caps & FI_RECV;
	ibx_unlock(&fabric->lock);
	if (!ret) {
		ibx_background_add(ep->base.domain->background, &fabric->connections);
		return 0;
	}

	ibx_msg_poller_leave(ep, FI_RECV, ep->base.receiver->rx.size, ep->rx_ticker);
leave_tx:
	ibx_msg_poller_leave(ep, FI_TRANSMIT, ibx_msg_send_depth(ep), ep->tx_ticker);
	return ret;
}

void ibx_msg_disable(struct ibx_msg_endpoint *ep)
{
	ibx_msg_close_queues(ep);
	ibx_msg_forget_fences(ep);
	ibx_msg_poller_leave(ep, FI_RECV, ep->base.receiver->rx.size, ep->rx_ticker);
	ibx_msg_poller_leave(ep, FI_TRANSMIT, ibx_msg_send_depth(ep), ep->tx_ticker);
	leave_background(ep);
}
