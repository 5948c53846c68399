// SPDX-License-Identifier: BSD-2-Clause
#include "bench/member.h"

enum { BATCH = 32 };

struct fi_info *ft_member_hints(const char *provider)
{
	struct fi_info *hints = ft_hints(provider, FI_EP_RDM, FI_TAGGED | FI_DIRECTED_RECV);

	hints->mode = 0;
	hints->domain_attr->mr_mode &= ~FI_MR_LOCAL;
	hints->domain_attr->av_type = FI_AV_TABLE;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	return hints;
}

void ft_member_open(struct ft_member *member, struct ft_host *host)
{
	struct ft_name name;

	member->cq = ft_host_cq(host, 0);
	member->ep = ft_host_endpoint(host, host->info, &host->av->fid, member->cq, 0);
	name = ft_name_of(member->ep);
	member->address = ft_host_insert(host, &name);
}

void ft_members_open(struct ft_member *near, struct ft_member *far, struct ft_host *host)
{
	struct fi_cq_tagged_entry entry;
	uint64_t first;

	ft_member_open(near, host);
	ft_member_open(far, host);
	FT_TRY(fi_trecv(far->ep, &first, sizeof(first), NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	ft_member_send(near, far->address, 0, far->cq);
	while (!ft_poll(far->cq, &entry, 1))
		fi_cq_read(near->cq, NULL, 0);
}

void ft_couple_open(struct ft_couple *couple, const struct fi_info *hints, const char *address)
{
	ft_host_open(&couple->host, hints, address);
	ft_members_open(&couple->near, &couple->far, &couple->host);
}

void ft_member_reap(struct ft_member *member, long count)
{
	struct fi_cq_tagged_entry entries[BATCH];

	while (count > 0)
		count -= ft_poll(member->cq, entries, BATCH);
}
