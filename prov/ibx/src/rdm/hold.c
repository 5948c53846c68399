// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/hold.h"

#include <inttypes.h>

#include "clock.h"
#include "log.h"
#include "rdm/transmit.h"
#include "verbs/liveness.h"

enum {
	/* Some 4,000 offers. */
	RATION = 512 * 1024,
	/* For a peer from which a message is wanted. Any other waits for as long as a sweep takes.
	 */
	STUCK_MS = 10,
};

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
		if (++link->hold.started > link->window + 1U)
			ibx_link_disbelieve(link, "what it was told to hold back");
		return;
	}
	link->hold.started = 0;
	link->hold.stuck_since = 0;
	ibx_info(EP_DATA,
		 "holding %s back: unexpected messages and unread entries take %" PRIu64 " bytes",
		 ibx_address_text(&link->peer->address), kept_bytes(link->ep));
	link->our_ack |= IBX_ACK_HOLD;
	if (ibx_list_is_empty(&link->held))
		ibx_list_append(&link->ep->held, &link->held);
}

void ibx_hold_weigh_message(struct ibx_link *link, size_t size)
{
	if (!is_over_limit(link->ep))
		return;
	link->hold.ration -= ibx_min(size, link->hold.ration);
	if (!link->hold.ration)
		hold_back(link);
}

void ibx_hold_weigh_entry(struct ibx_link *link)
{
	if (ibx_cq_excess_bytes(ibx_rdm_arrivals(link->ep)) && is_over_limit(link->ep))
		hold_back(link);
}

static void release_all(struct ibx_rdm *ep)
{
	IBX_LIST_FOREACH(at, &ep->held) {
		struct ibx_link *link = ibx_container(at, struct ibx_link, held);

		ibx_list_leave(at);
		link->our_ack &= ~IBX_ACK_HOLD;
		if (link->announced & IBX_ACK_HOLD || link->hold.rationed)
			ibx_link_reply_bare(link, IBX_PACKET_PING,
					    link->hold.rationed ? IBX_PACKET_ANY_PROTOCOL : 0);
		link->hold.rationed = false;
		link->hold.ration = 0;
	}
}

void ibx_hold_note_taken(struct ibx_link *link)
{
	link->hold.stuck_since = 0;
	link->hold.ration = 0;
	if (!is_over_limit(link->ep))
		release_all(link->ep);
}

static bool is_wanted(const struct ibx_link *link)
{
	const struct ibx_rdm *receiver = ibx_rdm_receiver(link->ep);

	return link->sender->directed || receiver->peek_missed ||
	       ibx_matcher_takes_any_sender(&receiver->tagged) ||
	       ibx_matcher_takes_any_sender(&receiver->untagged);
}

/* Returns when it is due, unless that is now. */
static int64_t give_ration_if_due(struct ibx_link *link, int64_t now)
{
	int64_t due;

	if (!link->hold.stuck_since)
		link->hold.stuck_since = now;
	due = link->hold.stuck_since + (is_wanted(link) ? STUCK_MS : ibx_sweep_interval());
	if (now < due)
		return due;
	link->hold.rationed = true;
	link->hold.ration = RATION;
	link->our_ack &= ~IBX_ACK_HOLD;
	ibx_rdm_receiver(link->ep)->peek_missed = false;
	ibx_link_reply_bare(link, IBX_PACKET_PING, IBX_PACKET_OFFERS_ONLY);
	return IBX_NEVER;
}

int64_t ibx_hold_review(struct ibx_rdm *ep, int64_t now)
{
	int64_t next = IBX_NEVER;

	if (ibx_list_is_empty(&ep->held) || ep->closing)
		return next;
	if (!is_over_limit(ep))
		release_all(ep);
	/* An application that waits for anything reads its queue first. */
	if (ibx_cq_excess_bytes(ibx_rdm_arrivals(ep)))
		return next;
	IBX_LIST_FOREACH(at, &ep->held) {
		struct ibx_link *link = ibx_container(at, struct ibx_link, held);

		if (link->our_ack & IBX_ACK_HOLD && link->hold.takes_rations)
			next = ibx_min(next, give_ration_if_due(link, now));
	}
	return next;
}
