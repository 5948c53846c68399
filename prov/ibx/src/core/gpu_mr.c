// SPDX-License-Identifier: BSD-2-Clause
#include "core/gpu_mr.h"

#include "log.h"
#include "verbs/status.h"

int ibx_mr_identify(struct ibx_mr *mr, const struct fi_mr_attr *attr,
		    const struct ibx_dmabuf *dmabuf)
{
	struct ibx_allocation *allocation = &mr->place.allocation, last;
	bool has_address = !dmabuf || dmabuf->base_addr;
	int ret;

	if (attr->iface != FI_HMEM_SYSTEM && !dmabuf && !ibx_gpu_serves(attr->iface))
		return ibx_fail(
			FI_ENOSYS, MR,
			"iface: asked %d, offered host memory, a dma-buf, and CUDA's where its driver is there",
			attr->iface);
	if (!ibx_mr_size(mr))
		return 0;
	ret = has_address ? ibx_gpu_identify(mr->region.bytes.start, allocation) : 0;
	if (ret < 0)
		return ret;
	mr->spans_allocations = ret && (ibx_gpu_identify(mr->region.bytes.end - 1, &last) <= 0 ||
					last.id != allocation->id);
	if (!ret)
		*allocation = (struct ibx_allocation){ .iface = attr->iface,
						       .gpu = attr->iface ? attr->device.cuda : 0 };
	mr->may_be_on_gpu = mr->is_on_gpu = ret || dmabuf;
	mr->place.region = mr;
	return 0;
}

static struct ibv_mr *register_at(struct ibx_mr *mr, const struct ibx_dmabuf *dmabuf, uint64_t iova,
				  unsigned int access)
{
	struct ibx_direct *direct = mr->domain->direct;
	struct ibv_mr *verbs;

	if (!dmabuf || !direct->takes_dmabufs)
		return ibx_direct_register(direct, &mr->place.allocation, mr->region.bytes, iova,
					   access);
	verbs = ibv_reg_dmabuf_mr(direct->pd, dmabuf->offset, dmabuf->len, iova, dmabuf->fd,
				  access);
	if (!verbs)
		ibx_errno("ibv_reg_dmabuf_mr");
	return verbs;
}

static bool register_both(struct ibx_mr *mr, const struct ibx_dmabuf *dmabuf)
{
	struct ibx_region *region = &mr->region;
	bool shares = region->iova == region->bytes.start;
	/* A peer's packets are written with the local key. */
	unsigned int local =
		region->local_access | (region->remote_access & IBV_ACCESS_LOCAL_WRITE);

	region->local = register_at(mr, dmabuf, region->bytes.start,
				    local | (shares ? region->remote_access : 0));
	region->remote = shares || !region->local ?
				 region->local :
				 register_at(mr, dmabuf, region->iova, region->remote_access);
	if (region->local && !region->remote) {
		ibv_dereg_mr(region->local);
		region->local = NULL;
	}
	return region->local;
}

int ibx_mr_register_on_gpu(struct ibx_mr *mr, const struct ibx_dmabuf *dmabuf)
{
	struct ibx_direct *direct = mr->domain->direct;
	struct ibx_region *region = &mr->region;
	struct ibx_place *place = &mr->place;
	const struct ibx_gpu_driver *driver = place->allocation.driver;

	if (!driver && !ibx_direct_can_copy(direct))
		return ibx_fail(FI_EOPNOTSUPP, MR,
				"neither the device nor a GPU's driver can reach this dma-buf");
	if (!register_both(mr, dmabuf))
		return driver ? 0 : -FI_EINVAL;
	region->is_local = true;
	region->lkey = region->local->lkey;
	region->rkey = region->remote->rkey;
	place->local = region->local;
	place->readable = mr->access & FI_REMOTE_READ ? region->remote : NULL;
	place->shift = region->iova - region->bytes.start;
	place->needs_flush = !driver || !driver->orders_writes(&place->allocation);
	if (ibx_mr_needs_flush(mr)) {
		mr->as_target =
			(struct ibx_gpu_target){ .place = place, .address = region->bytes.start };
		ibx_direct_add_target(direct, &mr->as_target);
	}
	return 1;
}

void ibx_mr_leave_gpu(struct ibx_mr *mr)
{
	if (mr->as_target.place)
		ibx_direct_remove_target(mr->domain->direct, &mr->as_target);
	mr->as_target.place = NULL;
}
