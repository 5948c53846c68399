// SPDX-License-Identifier: BSD-2-Clause
#include "cache/pin.h"

#include <stdlib.h>

#include "compiler.h"
#include "verbs/status.h"

enum { LONGEST_PREFETCH = 1 << 30 };

#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)

void ibx_registrar_open(struct ibx_registrar *registrar, const struct ibx_interface *interface,
			struct ibv_pd *pd)
{
	*registrar = (struct ibx_registrar){ .device = interface->device, .pd = pd };
	ibx_binder_init(&registrar->binder, interface, pd);
	if (registrar->device->pages_everything)
		registrar->everything.mr = ibv_reg_mr_iova2(
			pd, NULL, SIZE_MAX, 0, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
}

void ibx_registrar_close(struct ibx_registrar *registrar)
{
	if (!registrar->pd)
		return;
	ibx_cache_flush(registrar->pd);
	ibx_binder_close(&registrar->binder);
	if (registrar->everything.mr)
		ibx_result("ibv_dereg_mr", ibv_dereg_mr(registrar->everything.mr));
}

struct ibx_pin *ibx_pin_cached(struct ibx_registrar *registrar, struct ibx_range bytes,
			       bool optional, bool *hit)
{
	unsigned int access =
		IBX_ACCESS_UNORDERED | (registrar->device->lends_mws ? IBV_ACCESS_MW_BIND : 0);

	return ibx_cache_acquire(
		(struct ibx_cache_request){ registrar->pd, access, bytes, optional }, hit);
}

/* It is only advice, and runs beside the transfer. */
void ibx_prefetch(struct ibv_mr *mr, uint64_t iova, size_t size, unsigned int access)
{
	struct ibv_sge sge = { iova, ibx_min(size, LONGEST_PREFETCH), mr->lkey };

	ibv_advise_mr(mr->pd,
		      access & IBV_ACCESS_LOCAL_WRITE ? IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE :
							IBV_ADVISE_MR_ADVICE_PREFETCH,
		      0, &sge, 1);
}

struct ibx_pin *ibx_pin_on_demand(struct ibx_registrar *registrar, struct ibx_range bytes,
				  unsigned int access)
{
	if (!registrar->everything.mr)
		return NULL;
	ibx_prefetch(registrar->everything.mr, bytes.start, bytes.end - bytes.start, access);
	return &registrar->everything;
}

static void release_once(struct ibx_pin *pin)
{
	ibx_result("ibv_dereg_mr", ibv_dereg_mr(pin->mr));
	free(pin);
}

struct ibx_pin *ibx_pin_once(struct ibx_registrar *registrar, struct ibx_range bytes,
			     unsigned int access)
{
	struct ibx_pin *pin = malloc(sizeof(*pin));
	size_t size = bytes.end - bytes.start;

	if (registrar->device->pages_on_demand)
		access |= IBV_ACCESS_ON_DEMAND;
	if (!pin || ibx_register(registrar->pd, (void *)bytes.start, size, bytes.start,
				 access | IBX_ACCESS_UNORDERED, &pin->mr)) {
		free(pin);
		return NULL;
	}
	if (access & IBV_ACCESS_ON_DEMAND)
		ibx_prefetch(pin->mr, bytes.start, size, access);
	pin->release = release_once;
	return pin;
}

struct ibx_pin *ibx_pin_somehow(struct ibx_registrar *registrar, struct ibx_range bytes,
				unsigned int access)
{
	struct ibx_pin *pin;
	bool hit;

	if (!(access & REMOTE_ACCESS) && ((pin = ibx_pin_cached(registrar, bytes, false, &hit)) ||
					  (pin = ibx_pin_on_demand(registrar, bytes, access))))
		return pin;
	return ibx_pin_once(registrar, bytes, access);
}
