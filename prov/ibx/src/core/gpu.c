// SPDX-License-Identifier: BSD-2-Clause
#include "core/gpu.h"

#include "core/arguments.h"
#include "core/keys.h"
#include "log.h"

/* The headers before libfabric 1.18 have no name for it. */
enum { OPT_CUDA_API_PERMITTED = FI_OPT_XPU_TRIGGER + 1 };

/*
 * Returns 1 for GPU memory, 0 for the host's, or an error. A region stands for the allocation that
 * it was made for. Memory that has since taken that one's place is as if it had no descriptor.
 */
static int locate(const struct ibx_spool *spool, uintptr_t address, const struct ibx_mr *named,
		  struct ibx_place *place)
{
	const struct ibx_mr *mr =
		ibx_mr_counts_as_gpu(named, spool->policy.forbids_driver) ? named : NULL;
	bool asks = (!mr || mr->place.allocation.driver) && !spool->policy.forbids_driver;
	int ret;

	if (!mr && !(asks && (named ? named->may_be_on_gpu : spool->policy.asks_driver)))
		return 0;
	*place = (struct ibx_place){ 0 };
	ret = asks ? ibx_gpu_identify(address, &place->allocation) : 1;
	if (mr && !ret)
		return ibx_fail(FI_EINVAL, EP_DATA, "the GPU memory at %#zx has been freed",
				(size_t)address);
	if (ret <= 0)
		return ret;
	if (!asks ||
	    (mr && !mr->spans_allocations && mr->place.allocation.id == place->allocation.id))
		*place = mr->place;
	if (ibx_place_is_reachable(place, spool->direct, spool->policy))
		return 1;
	return ibx_fail(FI_EOPNOTSUPP, EP_DATA,
			"the endpoint's options leave no way to the GPU memory at %#zx",
			(size_t)address);
}

static void init_spool(struct ibx_spool *spool, const struct ibx_endpoint *ep)
{
	*spool = (struct ibx_spool){ .direct = ep->domain->direct, .policy = ep->gpu };
}

static int add_buffer(struct ibx_spool *spool, struct ibx_segments *segments, struct iovec buffer,
		      const struct ibx_mr *mr)
{
	struct ibx_range bytes = { (uintptr_t)buffer.iov_base,
				   (uintptr_t)buffer.iov_base + buffer.iov_len };
	int ret = locate(spool, bytes.start, mr, &spool->places[segments->count]);

	if (ret < 0)
		return ret;
	/* A dma-buf that is not mapped starts at 0. */
	if (ret ? bytes.end < bytes.start || (mr && !ibx_range_contains(mr->region.bytes, bytes)) :
		  !bytes.start)
		return ibx_fail(FI_EINVAL, EP_DATA,
				"a buffer of %zu bytes is NULL, or is not within its region",
				buffer.iov_len);
	spool->on_gpu |= (unsigned int)ret << segments->count;
	ibx_segments_add(segments, bytes.start, buffer.iov_len, 0);
	return 0;
}

int ibx_gpu_segments(const struct ibx_endpoint *ep, struct ibx_spool *spool,
		     struct ibx_segments *segments, const struct fi_msg *msg, size_t iov_limit)
{
	int ret = ibx_check_iov(msg->msg_iov, msg->iov_count, iov_limit);

	if (!ep->domain->direct)
		return ibx_check_flags(FI_HMEM, 0);
	init_spool(spool, ep);
	ibx_segments_clear(segments);
	for (size_t i = 0; !ret && i < msg->iov_count; i++)
		if (msg->msg_iov[i].iov_len)
			ret = add_buffer(spool, segments, msg->msg_iov[i],
					 msg->desc ? msg->desc[i] : NULL);
	return ret;
}

bool ibx_gpu_serve(const struct ibx_endpoint *ep, uint64_t key, uint64_t address, void *host,
		   size_t size, enum ibx_way way)
{
	const struct ibx_mr *mr =
		ibx_mr_find_bytes(ep->domain, key, &address, size,
				  way == IBX_TO_GPU ? FI_REMOTE_WRITE : FI_REMOTE_READ);
	struct ibx_segments segments;
	struct ibx_spool spool;

	if (!mr || !mr->may_be_on_gpu)
		return false;
	init_spool(&spool, ep);
	/* The option binds only local buffers. For a peer it says which way comes first. */
	if (ep->gpu.p2p == FI_HMEM_P2P_REQUIRED)
		spool.policy.p2p = FI_HMEM_P2P_PREFERRED;
	else if (ep->gpu.p2p == FI_HMEM_P2P_DISABLED)
		spool.policy.p2p = FI_HMEM_P2P_ENABLED;
	ibx_segments_clear(&segments);
	return !add_buffer(&spool, &segments, (struct iovec){ (void *)address, size }, mr) &&
	       spool.on_gpu && !ibx_spool_copy(&spool, &segments, host, size, way);
}

/* Options */

int ibx_gpu_getopt(struct ibx_gpu_policy policy, int level, int name, void *value, size_t *size)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_FI_HMEM_P2P)
		return -FI_ENOPROTOOPT;
	return ibx_give_option(&policy.p2p, sizeof(policy.p2p), value, size);
}

static int check_policy(const struct ibx_direct *direct, struct ibx_gpu_policy policy)
{
	if (policy.forbids_driver && policy.asks_driver)
		return ibx_fail(FI_EOPNOTSUPP, EP_CTRL,
				"without FI_MR_HMEM, only CUDA can say where a buffer lies");
	if (policy.forbids_driver && policy.p2p == FI_HMEM_P2P_DISABLED)
		return ibx_fail(FI_EOPNOTSUPP, EP_CTRL,
				"neither CUDA nor the device would be left to move GPU memory");
	if ((policy.forbids_driver || policy.p2p == FI_HMEM_P2P_REQUIRED) &&
	    !ibx_direct_can_copy(direct))
		return ibx_fail(FI_EOPNOTSUPP, EP_CTRL,
				"the device cannot move GPU memory without CUDA");
	return 0;
}

static int take_option(struct ibx_gpu_policy *policy, int name, const void *value, size_t size)
{
	if (name == OPT_CUDA_API_PERMITTED) {
		if (!value || size != sizeof(bool))
			return ibx_fail(FI_EINVAL, EP_CTRL, "FI_OPT_CUDA_API_PERMITTED is a bool");
		policy->forbids_driver = !*(const uint8_t *)value;
		return 0;
	}
	if (value && size == sizeof(policy->p2p))
		memcpy(&policy->p2p, value, size);
	if (!value || size != sizeof(policy->p2p) ||
	    (unsigned int)policy->p2p > FI_HMEM_P2P_DISABLED)
		return ibx_fail(FI_EINVAL, EP_CTRL, "FI_OPT_FI_HMEM_P2P is an int, from 0 to 3");
	return 0;
}

/* Without FI_HMEM there is no GPU memory, so any policy holds. */
int ibx_gpu_setopt(const struct ibx_domain *domain, struct ibx_gpu_policy *policy, bool is_too_late,
		   int level, int name, const void *value, size_t size)
{
	struct ibx_gpu_policy asked = *policy;
	int ret;

	if (level != FI_OPT_ENDPOINT ||
	    (name != FI_OPT_FI_HMEM_P2P && name != OPT_CUDA_API_PERMITTED))
		return -FI_ENOPROTOOPT;
	if (is_too_late)
		return ibx_fail(FI_EOPBADSTATE, EP_CTRL,
				"options for GPU memory come before fi_enable, and any context");
	if (domain->direct && name == OPT_CUDA_API_PERMITTED && !ibx_gpu_serves(FI_HMEM_CUDA))
		return ibx_fail(FI_EINVAL, EP_CTRL, "CUDA's driver library is not there");
	if ((ret = take_option(&asked, name, value, size)) ||
	    (domain->direct && (ret = check_policy(domain->direct, asked))))
		return ret;
	*policy = asked;
	if (domain->direct && asked.forbids_driver)
		domain->direct->spares_driver = true;
	return 0;
}
