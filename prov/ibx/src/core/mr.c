// SPDX-License-Identifier: BSD-2-Clause
#include "core/mr.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/gpu_mr.h"
#include "core/keys.h"
#include "core/rails.h"
#include "core/targets.h"
#include "log.h"
#include "unsupported.h"

#define LOCAL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE)
/* Some programs pass their capabilities too, which allow nothing by themselves. */
#define ACCESS_FLAGS (LOCAL_ACCESS | IBX_REMOTE_ACCESS | FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
/* The second only says where the memory came from. */
#define REGISTER_FLAGS (FI_RMA_EVENT | FI_HMEM_HOST_ALLOC)
#define GPU_FLAGS (FI_HMEM_DEVICE_ONLY | IBX_MR_DMABUF)

static unsigned int remote_access(const struct ibx_domain *domain, uint64_t access)
{
	unsigned int verbs = 0;

	if (access & FI_REMOTE_READ)
		verbs |= IBV_ACCESS_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		verbs |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	/* Only MSG endpoints use the device's atomics. */
	if (access & FI_REMOTE_WRITE && domain->caps & FI_ATOMIC && domain->type == FI_EP_MSG)
		verbs |= IBV_ACCESS_REMOTE_ATOMIC;
	return verbs;
}

static int mr_close(struct fid *fid)
{
	struct ibx_mr *mr = (struct ibx_mr *)fid;
	int ret;

	ibx_mr_withdraw(mr);
	ibx_mr_leave_gpu(mr);
	ibx_mr_close_siblings(mr);
	ret = mr->is_registered ? ibx_region_close(&mr->region) : 0;
	if (ret) {
		ibx_mr_publish(mr);
		return ret;
	}
	if (mr->counter) {
		ibx_lock(&mr->domain->lock);
		ibx_targets_remove_counter(mr->counter);
		ibx_unlock(&mr->domain->lock);
	}
	mr->domain->users--;
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ibx_counter *counter = (struct ibx_counter *)other;
	struct ibx_mr *mr = (struct ibx_mr *)fid;
	int ret;

	if (!other || other->fclass != FI_CLASS_CNTR || mr->counter)
		return ibx_fail(FI_EINVAL, MR, "only one counter can be bound to a region");
	if (counter->domain != mr->domain)
		return ibx_fail(FI_EDOMAIN, MR, "the counter belongs to another domain");
	if (flags != FI_REMOTE_WRITE)
		return ibx_fail(FI_EBADFLAGS, MR,
				"a region's counter is bound for FI_REMOTE_WRITE");
	if (!(mr->domain->caps & FI_RMA_EVENT))
		return ibx_fail(FI_EOPNOTSUPP, MR, "a region's counter needs FI_RMA_EVENT");
	ibx_lock_join(&mr->domain->lock, &counter->lock);
	ibx_lock(&mr->domain->lock);
	ret = ibx_targets_add_counter(counter);
	if (!ret)
		mr->counter = counter;
	ibx_unlock(&mr->domain->lock);
	return ret;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	switch (command) {
	/* A region is usable from the moment it is registered. */
	case FI_ENABLE:
		return 0;
	case FI_GET_RAW_MR:
		return ibx_mr_get_raw((struct ibx_mr *)fid, arg);
	default:
		return -FI_ENOSYS;
	}
}

static struct fi_ops fid_ops = IBX_FID_OPS(mr_close, mr_bind, mr_control);

static void describe_region(struct ibx_mr *mr, bool is_sparse)
{
	struct ibx_domain *domain = mr->domain;
	bool apart = domain->offsets && !domain->has_chosen_keys && mr->access & IBX_REMOTE_ACCESS;
	struct ibx_range bytes = mr->region.bytes;
	/* On a GPU at most 1 GiB, which leaves the key's top two bits for a mark. */
	size_t period = ibx_min(domain->device->iova_period, IBX_LONGEST_PERIOD >> mr->is_on_gpu);

	mr->region = (struct ibx_region){
		.bytes = bytes,
		.iova = apart ? bytes.start % period : bytes.start,
		.local_access = mr->access & (FI_RECV | FI_READ) ? IBV_ACCESS_LOCAL_WRITE : 0,
		.remote_access = remote_access(domain, mr->access),
		.is_local = !apart || mr->access & LOCAL_ACCESS,
		.is_lent = domain->type == FI_EP_RDM && mr->access & FI_SEND,
		.is_sparse = is_sparse,
	};
	mr->fid.key = apart ? mr->region.iova << IBX_KEY_BITS : 0;
}

static void note_registered(struct ibx_mr *mr)
{
	mr->is_registered = true;
	mr->fid.key |= mr->region.rkey | (ibx_mr_needs_flush(mr) ? IBX_KEY_MARK : 0);
	if (!mr->region.is_local)
		mr->fid.mem_desc = NULL;
}

static int register_memory(struct ibx_mr *mr, bool is_sparse)
{
	int ret;

	describe_region(mr, is_sparse);
	ret = ibx_region_open(&mr->region, &mr->domain->registrar);
	if (!ret)
		note_registered(mr);
	return ret;
}

static void leave_to_packets(struct ibx_mr *mr)
{
	struct ibx_range bytes = mr->region.bytes;

	ibx_info(MR, "the device cannot have the %zu bytes at %#zx, so packets serve them",
		 ibx_mr_size(mr), (size_t)bytes.start);
	mr->region = (struct ibx_region){ .stale = true, .bytes = bytes };
	mr->fid.key = IBX_SOFT_KEY | mr->domain->soft_key_count++;
}

/* To pin memory is to give it pages, which its program may not have meant to use. */
static bool is_worth_pinning(const struct ibx_mr *mr)
{
	struct ibx_range bytes = mr->region.bytes;
	bool is_written = mr->access & (FI_RECV | FI_READ | FI_REMOTE_WRITE);

	return ibx_mr_size(mr) / getpagesize() <= (size_t)sysconf(_SC_PHYS_PAGES) / 2 &&
	       ibx_range_contains(ibx_maps_longest_run(bytes, is_written), bytes);
}

/* The device cannot page a GPU's memory, which a region that names its interface is meant for. */
static void register_if_possible(struct ibx_mr *mr)
{
	const struct ibx_domain *domain = mr->domain;

	if (is_worth_pinning(mr) && !register_memory(mr, false))
		return;
	mr->may_be_on_gpu = domain->has_gpu_driver;
	if (!domain->device->pages_on_demand || mr->region.bytes.end > PTRDIFF_MAX ||
	    mr->place.allocation.iface != FI_HMEM_SYSTEM || register_memory(mr, true))
		leave_to_packets(mr);
}

static int register_on_gpu(struct ibx_mr *mr, const struct ibx_dmabuf *dmabuf)
{
	int ret;

	describe_region(mr, false);
	ret = ibx_mr_register_on_gpu(mr, dmabuf);
	if (ret > 0)
		note_registered(mr);
	else if (!ret)
		leave_to_packets(mr);
	return ret < 0 ? ret : 0;
}

/* Without FI_HMEM, the interface is to be ignored. */
static int register_any(struct ibx_mr *mr, const struct fi_mr_attr *attr,
			const struct ibx_dmabuf *dmabuf)
{
	int ret = mr->domain->direct ? ibx_mr_identify(mr, attr, dmabuf) : 0;

	if (ret || !ibx_mr_size(mr))
		return ret;
	if (mr->is_on_gpu)
		return register_on_gpu(mr, dmabuf);
	if (!mr->domain->is_unallocated)
		return register_memory(mr, false);
	register_if_possible(mr);
	return 0;
}

static int check_attributes(const struct ibx_domain *domain, const struct fi_mr_attr *attr,
			    uint64_t flags)
{
	uint64_t access = attr->access;

	if (attr->iov_count != 1 || !attr->mr_iov)
		return ibx_fail(FI_EINVAL, MR, "mr_iov_limit: asked %zu, offered 1",
				attr->iov_count);
	if (flags & ~(REGISTER_FLAGS | (domain->direct ? GPU_FLAGS : 0)))
		return ibx_fail(FI_EBADFLAGS, MR,
				"flags: asked %#" PRIx64
				", offered FI_RMA_EVENT, and with FI_HMEM FI_MR_DMABUF",
				flags);
	if (access & ~ACCESS_FLAGS)
		return ibx_fail(FI_EINVAL, MR, "access: %#llx is unknown", access & ~ACCESS_FLAGS);
	if (attr->offset || (!(flags & IBX_MR_DMABUF) && attr->mr_iov->iov_len &&
			     !attr->mr_iov->iov_base && !domain->is_unallocated))
		return ibx_fail(FI_EINVAL, MR, "a region needs a buffer, and an offset of 0");
	if (domain->has_chosen_keys && access & IBX_REMOTE_ACCESS &&
	    attr->requested_key == FI_KEY_NOTAVAIL)
		return ibx_fail(FI_EKEYREJECTED, MR, "FI_KEY_NOTAVAIL is no key");
	return 0;
}

static int take_bytes(struct ibx_range *bytes, const struct iovec *iov,
		      const struct ibx_dmabuf *dmabuf)
{
	if (__builtin_add_overflow((uintptr_t)(dmabuf ? dmabuf->base_addr : iov->iov_base),
				   dmabuf ? dmabuf->offset : 0, &bytes->start) ||
	    __builtin_add_overflow(bytes->start, dmabuf ? dmabuf->len : iov->iov_len, &bytes->end))
		return ibx_fail(FI_EINVAL, MR, "the region reaches past the end of memory");
	return 0;
}

static int open_region(struct ibx_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		       struct fid_mr **opened)
{
	const struct ibx_dmabuf *dmabuf = flags & IBX_MR_DMABUF ? (void *)attr->mr_iov : NULL;
	struct ibx_range bytes;
	struct ibx_mr *mr;
	int ret;

	if ((ret = check_attributes(domain, attr, flags)) ||
	    (ret = take_bytes(&bytes, attr->mr_iov, dmabuf)))
		return ret;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	/* Devices refuse an empty region. It borrows keys that lead to nothing of the caller's. */
	mr->fid =
		(struct fid_mr){ { FI_CLASS_MR, attr->context, &fid_ops }, mr, domain->sink->rkey };
	mr->region.bytes = bytes;
	mr->region.lkey = domain->sink->lkey;
	mr->domain = domain;
	mr->access = attr->access;
	domain->users++;
	ret = register_any(mr, attr, dmabuf);
	if (domain->has_chosen_keys)
		mr->fid.key = attr->requested_key;
	if (ret || (ret = ibx_mr_add_siblings(mr, attr, flags)) || (ret = ibx_mr_publish(mr))) {
		mr_close(&mr->fid.fid);
		return ret;
	}
	*opened = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
		   void *context)
{
	if (flags & IBX_MR_DMABUF)
		return ibx_fail(FI_EBADFLAGS, MR, "FI_MR_DMABUF needs fi_mr_regattr");
	return open_region((struct ibx_domain *)fid,
			   &(struct fi_mr_attr){ .mr_iov = iov,
						 .iov_count = count,
						 .access = access,
						 .offset = offset,
						 .requested_key = requested_key,
						 .context = context },
			   flags, mr);
}

static int mr_reg(struct fid *fid, const void *buffer, size_t size, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
		  void *context)
{
	return mr_regv(fid, &(struct iovec){ (void *)buffer, size }, 1, access, offset,
		       requested_key, flags, mr, context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	struct ibx_domain *domain = (struct ibx_domain *)fid;

	if (!attr)
		return -FI_EINVAL;
	/* Before API 1.5 the structure ends here. */
	if (FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(1, 5)) && attr->auth_key_size)
		return ibx_fail(FI_EINVAL, MR, "auth_key_size: asked %zu, offered 0",
				attr->auth_key_size);
	return open_region(domain, attr, flags, mr);
}

struct fi_ops_mr ibx_mr_ops = { sizeof(ibx_mr_ops), mr_reg, mr_regv, mr_regattr };
