/* SPDX-License-Identifier: BSD-2-Clause */
/* Domains, address handles and memory regions, and the check of a key against them. */
#ifndef SV_MEMORY_H
#define SV_MEMORY_H

#include "segment.h"

struct sv_td {
	struct ibv_td verbs;
	_Atomic uint32_t users;
};

/* A parent domain shares the number of the protection domain that it wraps. */
struct sv_pd {
	struct ibv_pd verbs;
	uint32_t domain;
	_Atomic uint32_t users;
	struct sv_pd *wrapped;
	struct sv_td *td;
};

struct sv_ah {
	struct ibv_ah verbs;
	struct ibv_ah_attr attr;
};

static inline struct sv_pd *sv_pd(struct ibv_pd *pd)
{
	return (struct sv_pd *)pd;
}

/* One use of a key. */
struct sv_access {
	/* An lkey; or an rkey with SV_REMOTE_KEY flipped, which gives the lkey if it is right. */
	uint32_t key;
	uint32_t domain;
	uint32_t rights;
	uint64_t iova;
	uint64_t length;
};

static inline struct sv_region *sv_region_of(struct sv_segment *segment, uint32_t key)
{
	return &segment->regions[key % SV_MAX_MR];
}

/* Returns NULL and the virtual address if the access is allowed, and else the rule it breaks. */
static inline const char *sv_region_check(struct sv_region *region, struct sv_access access,
					  uint64_t *address)
{
	uint64_t offset;

	if (!access.key || sv_acquire(&region->key) != access.key)
		return "names no registered region";
	if (region->domain != access.domain)
		return "belongs to another protection domain";
	if (access.rights & ~region->access)
		return "was not registered with the access right that this needs";
	offset = access.iova - region->iova;
	if (offset > region->length || access.length > region->length - offset)
		return "does not cover these addresses";
	*address = region->address + offset;
	return NULL;
}

/* Whether a packet with this address would arrive. */
bool sv_address_is_ours(const struct ibv_ah_attr *attr);

/* Meets no planted fault, and takes no lock. */
struct ibv_pd *sv_pd_create(struct ibv_context *context);

struct ibv_td *sv_td_allocate(struct ibv_context *context, struct ibv_td_init_attr *attr);
int sv_td_free(struct ibv_td *td);
struct ibv_pd *sv_parent_domain_allocate(struct ibv_context *context,
					 struct ibv_parent_domain_init_attr *attr);

int sv_memory_advise(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *list, uint32_t count);

/* These keep the account of locked memory, and need the device lock. The first returns an errno. */
int sv_memory_lock(size_t bytes, const char *call);
void sv_memory_unlock(size_t bytes);

void sv_memory_forget_all(void);

#endif
