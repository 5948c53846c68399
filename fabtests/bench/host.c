// SPDX-License-Identifier: BSD-2-Clause
#include "bench/host.h"

void ft_host_open(struct ft_host *host, const struct fi_info *hints, const char *address)
{
	struct fi_av_attr attr = { .type = hints->domain_attr->av_type };

	host->info = ft_find(hints, address, NULL, FI_SOURCE);
	FT_TRY(fi_fabric(host->info->fabric_attr, &host->fabric, NULL));
	FT_TRY(fi_domain(host->fabric, host->info, &host->domain, NULL));
	if (host->info->ep_attr->type == FI_EP_RDM)
		FT_TRY(fi_av_open(host->domain, &attr, &host->av, NULL));
}

struct fid_cq *ft_host_cq(struct ft_host *host, size_t size)
{
	struct fi_cq_attr attr = { .format = host->av ? FI_CQ_FORMAT_TAGGED : FI_CQ_FORMAT_DATA,
				   .size = size };
	struct fid_cq *cq;

	FT_TRY(fi_cq_open(host->domain, &attr, &cq, NULL));
	return cq;
}

struct fid_ep *ft_host_endpoint(struct ft_host *host, struct fi_info *info, struct fid *binding,
				struct fid_cq *cq, uint64_t cq_flags)
{
	struct fid_ep *ep;

	FT_TRY(fi_endpoint(host->domain, info, &ep, NULL));
	FT_TRY(fi_ep_bind(ep, binding, 0));
	FT_TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV | cq_flags));
	FT_TRY(fi_enable(ep));
	return ep;
}

struct ft_name ft_name_of(struct fid_ep *ep)
{
	struct ft_name name = { { 0 } };
	size_t size = sizeof(name);

	FT_TRY(fi_getname(&ep->fid, &name, &size));
	return name;
}

fi_addr_t ft_host_insert(struct ft_host *host, const struct ft_name *name)
{
	fi_addr_t address;

	if (fi_av_insert(host->av, name, 1, &address, 0, NULL) != 1)
		ft_fail("cannot insert an address");
	return address;
}
