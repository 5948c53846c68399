// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/hold.h"

#include <inttypes.h>

#include "log.h"
#include "rdm/transmit.h"
#include "settings.h"

static uint64_t kept_bytes(const struct ibx_rdm *ep)
{
	return ep->base.statistics.unexpected_bytes + ibx_cq_excess_bytes(ibx_rdm_arrivals(ep));
}

static bool is_over_limit(const struct ibx_rdm *ep)
{
	return kept_bytes(ep) > ibx_settings.unexpected_limit;
}

static void hold_back(struct ibx_link *link)
{
	if (link->our_ack & IBX_ACK_HOLD) {
		/* It had a window of credit, and one request may have been waiting for more. */
		if (++link->started_while_held > link->window + 1U)
			ibx_link_disbelieve(link, "what it was told to hold back");
		return;
	}
	link->started_while_held = 0;
	ibx_info(EP_DATA,
		 "holding %s back: unexpected messages and unread entries take %" PRIu64 " bytes",
		 ibx_address_text(&link->peer->address), kept_bytes(link->ep));
	link->our_ack |= IBX_ACK_HOLD;
	ibx_list_append(&link->ep->held, &link->held);
}

void ibx_hold_weigh_message(struct ibx_link *link)
{
	if (is_over_limit(link->ep))
		hold_back(link);
}

void ibx_hold_weigh_entry(struct ibx_link *link)
{
	if (ibx_cq_excess_bytes(ibx_rdm_arrivals(link->ep)) && is_over_limit(link->ep))
		hold_back(link);
}

void ibx_hold_review(struct ibx_rdm *ep)
{
	if (ibx_list_is_empty(&ep->held) || is_over_limit(ep))
		return;
	IBX_LIST_FOREACH(at, &ep->held) {
		struct ibx_link *link = ibx_container(at, struct ibx_link, held);

		ibx_list_leave(at);
		link->our_ack &= ~IBX_ACK_HOLD;
		if (link->announced & IBX_ACK_HOLD)
			ibx_link_reply_bare(link, IBX_PACKET_PING, 0);
	}
}
