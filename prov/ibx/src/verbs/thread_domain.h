// SPDX-License-Identifier: BSD-2-Clause
/*
 * A promise to the driver that one thread at a time uses a group of queues. A driver that takes
 * it drops their locks, and mlx5 gives them a doorbell of their own.
 */
#pragma once

#include <infiniband/verbs.h>

#include "verbs/reaper.h"

struct ibx_thread_domain {
	/* For creating the queues: a parent domain, or else the plain protection domain. */
	struct ibv_pd *pd;
	struct ibv_td *td;
};

/* Leaves the plain domain in place if the driver has no thread domain, or no more of them. */
static inline void ibx_thread_domain_open(struct ibx_thread_domain *domain, struct ibv_pd *plain)
{
	struct ibv_td *td = ibv_alloc_td(plain->context, &(struct ibv_td_init_attr){ 0 });
	struct ibv_parent_domain_init_attr attr = { .pd = plain, .td = td };
	struct ibv_pd *parent = td ? ibv_alloc_parent_domain(plain->context, &attr) : NULL;

	if (td && !parent)
		ibv_dealloc_td(td);
	*domain = (struct ibx_thread_domain){ parent ? parent : plain, parent ? td : NULL };
}

static inline void ibx_thread_domain_close(struct ibx_thread_domain *domain)
{
	if (!domain->td)
		return;
	ibx_destroy(IBX_OBJECT_PD, domain->pd);
	ibx_destroy(IBX_OBJECT_TD, domain->td);
	domain->td = NULL;
}
