// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/served.h"

#include <stdlib.h>

#include "rdm/hold.h"

struct early_entry {
	struct ibx_list list;
	struct fi_cq_tagged_entry entry;
	union ibx_address from;
};

static void keep_entry(struct ibx_link *link, const struct fi_cq_tagged_entry *entry)
{
	struct ibx_rdm *ep = ibx_rdm_of(link->session);
	struct early_entry *early = malloc(sizeof(*early));

	if (!early) {
		ibx_link_abandon(link, FI_ENOMEM);
		return;
	}
	*early =
		(struct early_entry){ .entry = *entry, link->session->inflow.sender->peer.address };
	ibx_list_append(&ep->early.entries, &early->list);
	ep->base.statistics.unexpected_bytes += sizeof(*early);
	ibx_hold_weigh_message(link, sizeof(*early));
}

void ibx_served_report(struct ibx_link *link, uint64_t kind, uint64_t size, uint64_t data)
{
	struct fi_cq_tagged_entry entry = { .flags = kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
					    .len = size,
					    .data = data };

	if (unlikely(ibx_rdm_of(link->session)->dormant & FI_RECV)) {
		keep_entry(link, &entry);
		return;
	}
	ibx_inflow_report(&link->session->inflow, &entry);
	ibx_hold_weigh_entry(link);
}

void ibx_served_count(struct ibx_rdm *ep, uint64_t kind)
{
	if (unlikely(ep->dormant & FI_RECV) && !(ep->base.counted & kind))
		++*(kind == FI_REMOTE_READ ? &ep->early.reads : &ep->early.writes);
	else
		ibx_endpoint_count(&ep->base, kind, false);
}

void ibx_served_release(struct ibx_rdm *ep)
{
	bool reports = !(ep->dormant & FI_RECV);
	struct ibx_av *av = ep->receiver.peers.av;

	IBX_LIST_FOREACH(at, &ep->early.entries) {
		struct early_entry *early = ibx_container(at, struct early_entry, list);

		if (reports)
			ibx_endpoint_report_from(&ep->base, &early->entry,
						 ep->base.caps & FI_SOURCE ?
							 ibx_av_find(av, &early->from) :
							 FI_ADDR_NOTAVAIL,
						 &early->from, av);
		ep->base.statistics.unexpected_bytes -= sizeof(*early);
		free(early);
	}
	ibx_list_init(&ep->early.entries);
	for (; reports && ep->early.reads; ep->early.reads--)
		ibx_served_count(ep, FI_REMOTE_READ);
	for (; reports && ep->early.writes; ep->early.writes--)
		ibx_served_count(ep, FI_REMOTE_WRITE);
}
