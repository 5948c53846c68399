/* SPDX-License-Identifier: BSD-2-Clause */
/* Protection, thread and parent domains, and address handles. None can be freed while in use. */
#include <endian.h>
#include <stdlib.h>

#include "device.h"
#include "memory.h"
#include "report.h"
#include "settings.h"

static _Atomic uint32_t last_domain;

static struct ibv_pd *initialize_pd(struct sv_pd *pd, struct ibv_context *context)
{
	if (!pd)
		return NULL;
	pd->domain = ++last_domain;
	pd->verbs = (struct ibv_pd){ .context = context, .handle = pd->domain };
	sv_context(context)->objects++;
	return &pd->verbs;
}

struct ibv_pd *sv_pd_create(struct ibv_context *context)
{
	return initialize_pd(calloc(1, sizeof(struct sv_pd)), context);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return initialize_pd(sv_object_allocate(sizeof(struct sv_pd), __func__), context);
}

struct ibv_pd *sv_parent_domain_allocate(struct ibv_context *context,
					 struct ibv_parent_domain_init_attr *attr)
{
	struct sv_pd *pd;

	/* Queues must lie in the segment, so the application cannot supply their memory. */
	if (!sv_has(SV_THREAD_DOMAINS) || attr->comp_mask & ~IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		return sv_null(EOPNOTSUPP);
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return sv_refuse(sv_null(EINVAL),
				 "ibv_alloc_parent_domain needs domains of its own context");
	pd = sv_object_allocate(sizeof(*pd), "ibv_alloc_parent_domain");
	if (!initialize_pd(pd, context))
		return NULL;
	pd->wrapped = sv_pd(attr->pd);
	pd->wrapped->users++;
	pd->domain = pd->wrapped->domain;
	pd->td = (struct sv_td *)attr->td;
	if (pd->td)
		pd->td->users++;
	return &pd->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *verbs)
{
	struct sv_pd *pd = sv_pd(verbs);

	if (pd->users)
		return sv_refuse(sv_errno(EBUSY), "ibv_dealloc_pd: %u objects still use the domain",
				 pd->users);
	if (pd->wrapped)
		pd->wrapped->users--;
	if (pd->td)
		pd->td->users--;
	sv_context(verbs->context)->objects--;
	free(pd);
	return 0;
}

struct ibv_td *sv_td_allocate(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct sv_td *td;

	if (!sv_has(SV_THREAD_DOMAINS) || attr->comp_mask)
		return sv_null(EOPNOTSUPP);
	td = sv_object_allocate(sizeof(*td), "ibv_alloc_td");
	if (!td)
		return NULL;
	td->verbs.context = context;
	sv_context(context)->objects++;
	return &td->verbs;
}

int sv_td_free(struct ibv_td *td)
{
	if (((struct sv_td *)td)->users)
		return sv_refuse(sv_errno(EBUSY), "ibv_dealloc_td: a parent domain still uses it");
	sv_context(td->context)->objects--;
	free(td);
	return 0;
}

bool sv_address_is_ours(const struct ibv_ah_attr *attr)
{
	union ibv_gid gid = sv_device_gid();

	return attr->dlid == SV_LID &&
	       (!attr->is_global || !memcmp(attr->grh.dgid.raw, gid.raw, sizeof(gid.raw)));
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct sv_ah *ah;

	if (!sv_has(SV_DATAGRAMS))
		return sv_null(EOPNOTSUPP);
	if (attr->port_num != SV_PORT || (attr->is_global && attr->grh.sgid_index))
		return sv_refuse(sv_null(EINVAL),
				 "ibv_create_ah: there is only port 1, with GID 0");
	ah = sv_object_allocate(sizeof(*ah), __func__);
	if (!ah)
		return NULL;
	ah->verbs = (struct ibv_ah){ .context = pd->context, .pd = pd };
	ah->attr = *attr;
	sv_pd(pd)->users++;
	return &ah->verbs;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
	sv_pd(ah->pd)->users--;
	free(ah);
	return 0;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port, struct ibv_wc *wc,
			struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	*attr = (struct ibv_ah_attr){ .dlid = wc->slid, .sl = wc->sl, .port_num = port };
	if (wc->wc_flags & IBV_WC_GRH) {
		uint32_t word = be32toh(grh->version_tclass_flow);

		attr->is_global = 1;
		attr->grh = (struct ibv_global_route){ .dgid = grh->sgid,
						       .flow_label = word & 0xfffff,
						       .hop_limit = UINT8_MAX,
						       .traffic_class = word >> 20 };
	}
	return 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
				     uint8_t port)
{
	struct ibv_ah_attr attr;

	ibv_init_ah_from_wc(pd->context, port, wc, grh, &attr);
	return ibv_create_ah(pd, &attr);
}
