/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain with any number of endpoints, for the benchmarks. They leave closing to their exit. */
#ifndef FT_HOST_H
#define FT_HOST_H

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>

#include "common/discover.h"
#include "common/report.h"

struct ft_host {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	/* Only for RDM endpoints. */
	struct fid_av *av;
};

struct ft_name {
	char bytes[FI_NAME_MAX];
};

void ft_host_open(struct ft_host *host, const struct fi_info *hints, const char *address);
struct fid_cq *ft_host_cq(struct ft_host *host, size_t size);

/* An enabled endpoint. The binding is the address vector or an event queue. */
struct fid_ep *ft_host_endpoint(struct ft_host *host, struct fi_info *info, struct fid *binding,
				struct fid_cq *cq, uint64_t cq_flags);

struct ft_name ft_name_of(struct fid_ep *ep);
fi_addr_t ft_host_insert(struct ft_host *host, const struct ft_name *name);

#endif
