// SPDX-License-Identifier: BSD-2-Clause
#include "core/mr.h"

#include <inttypes.h>
#include <stdlib.h>

#include "cache/cache.h"
#include "core/unsupported.h"
#include "log.h"
#include "verbs/status.h"

#define ACCESS_FLAGS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static unsigned int verbs_access(const struct ibx_domain *domain, uint64_t access)
{
	unsigned int verbs = 0;

	if (access & FI_RECV)
		verbs |= IBV_ACCESS_LOCAL_WRITE;
	if (access & FI_READ)
		verbs |= ibx_domain_read_access(domain);
	if (access & FI_REMOTE_READ)
		verbs |= IBV_ACCESS_REMOTE_READ;
	if (access & FI_REMOTE_WRITE)
		verbs |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;
	/* Only MSG endpoints use the device's atomics. */
	if (access & FI_REMOTE_WRITE && domain->caps & FI_ATOMIC && domain->type == FI_EP_MSG)
		verbs |= IBV_ACCESS_REMOTE_ATOMIC;
	return verbs;
}

void *ibx_mr_reach(struct ibx_domain *domain, uint32_t key, uint64_t address, uint64_t size,
		   uint64_t access)
{
	struct ibx_hash_node *node = ibx_hash_find(&domain->regions, key);
	const struct ibx_mr *mr = node ? ibx_container(node, struct ibx_mr, by_key) : NULL;
	uint64_t offset;

	if (!mr || access & ~mr->access)
		return NULL;
	offset = address - (uintptr_t)mr->verbs->addr;
	if (offset > mr->verbs->length || size > mr->verbs->length - offset)
		return NULL;
	return (char *)mr->verbs->addr + offset;
}

static void set_reachable(struct ibx_mr *mr, bool reachable)
{
	struct ibx_domain *domain = mr->domain;

	if (!mr->verbs || !(mr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		return;
	ibx_lock(domain->regions_lock);
	if (reachable)
		ibx_hash_add(&domain->regions, &mr->by_key, mr->verbs->rkey);
	else
		ibx_hash_remove(&domain->regions, &mr->by_key);
	ibx_unlock(domain->regions_lock);
}

static int mr_close(struct fid *fid)
{
	struct ibx_mr *mr = (struct ibx_mr *)fid;
	int ret;

	set_reachable(mr, false);
	ret = mr->verbs ? ibx_result("ibv_dereg_mr", ibv_dereg_mr(mr->verbs)) : 0;
	if (ret) {
		set_reachable(mr, true);
		return ret;
	}
	mr->domain->users--;
	free(mr);
	return 0;
}

/* A region is usable from the moment it is registered. */
static int mr_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? 0 : -FI_ENOSYS;
}

static struct fi_ops fid_ops = IBX_FID_OPS(mr_close, IBX_ENOSYS, mr_control);

static int mr_reg(struct fid *fid, const void *buffer, size_t size, uint64_t access,
		  uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
		  void *context)
{
	struct ibx_domain *domain = (struct ibx_domain *)fid;
	const struct ibv_mr *keys = domain->sink;
	struct ibx_mr *mr;
	int ret;

	if (flags)
		return ibx_fail(FI_EBADFLAGS, MR, "flags: asked %#" PRIx64 ", offered none", flags);
	if (access & ~ACCESS_FLAGS)
		return ibx_fail(FI_EINVAL, MR, "access: %#llx is unknown", access & ~ACCESS_FLAGS);
	if (offset || (size && !buffer))
		return ibx_fail(FI_EINVAL, MR, "a region needs a buffer, and an offset of 0");
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	/* Devices refuse an empty region. It borrows a key that leads to none of the application's.
	 */
	if (size) {
		ret = ibx_register(domain->pd, buffer, size, (uintptr_t)buffer,
				   verbs_access(domain, access), &mr->verbs);
		if (ret) {
			free(mr);
			return ret;
		}
		keys = mr->verbs;
	}
	mr->fid = (struct fid_mr){ { FI_CLASS_MR, context, &fid_ops }, mr, keys->rkey };
	mr->lkey = keys->lkey;
	mr->domain = domain;
	mr->access = access;
	set_reachable(mr, true);
	domain->users++;
	*opened = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **mr,
		   void *context)
{
	if (count != 1 || !iov)
		return ibx_fail(FI_EINVAL, MR, "mr_iov_limit: asked %zu, offered 1", count);
	return mr_reg(fid, iov->iov_base, iov->iov_len, access, offset, requested_key, flags, mr,
		      context);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **mr)
{
	struct ibx_domain *domain = (struct ibx_domain *)fid;

	if (!attr)
		return -FI_EINVAL;
	/* In a program built for an API before 1.10 the structure ends before iface. */
	if (FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(1, 10)) &&
	    attr->iface != FI_HMEM_SYSTEM)
		return ibx_fail(FI_ENOSYS, MR, "iface: asked %d, offered FI_HMEM_SYSTEM",
				attr->iface);
	return mr_regv(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
		       attr->requested_key, flags, mr, attr->context);
}

struct fi_ops_mr ibx_mr_ops = { sizeof(ibx_mr_ops), mr_reg, mr_regv, mr_regattr };
