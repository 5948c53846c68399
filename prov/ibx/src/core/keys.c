// SPDX-License-Identifier: BSD-2-Clause
#include "core/keys.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/counter.h"
#include "log.h"

static bool is_soft(const struct ibx_mr *mr)
{
	return ibx_key_is_soft(mr->domain, mr->fid.key);
}

/* The device may give a dead key to another region. */
static struct ibx_mr *find(struct ibx_domain *domain, uint64_t key)
{
	const struct ibx_list *bucket = ibx_hash_bucket(&domain->regions, key);

	IBX_LIST_FOREACH(at, bucket) {
		struct ibx_mr *mr = ibx_container(at, struct ibx_mr, by_key.list);

		if (mr->by_key.key == key && (!mr->region.is_dead || is_soft(mr)))
			return mr;
	}
	return NULL;
}

/* What packets call its first byte. */
static uint64_t first_address(const struct ibx_mr *mr)
{
	if (!is_soft(mr))
		return mr->region.iova;
	return mr->domain->offsets ? 0 : mr->region.bytes.start;
}

const struct ibx_mr *ibx_mr_find_bytes(struct ibx_domain *domain, uint64_t key, uint64_t *address,
				       uint64_t size, uint64_t access)
{
	const struct ibx_mr *mr = find(domain, key);
	uint64_t offset;

	if (!mr || access & ~mr->access)
		return NULL;
	offset = *address - first_address(mr);
	if (offset > ibx_mr_size(mr) || size > ibx_mr_size(mr) - offset)
		return NULL;
	*address = mr->region.bytes.start + offset;
	return mr;
}

void *ibx_mr_reach(struct ibx_domain *domain, uint64_t key, uint64_t address, uint64_t size,
		   uint64_t access)
{
	const struct ibx_mr *mr = ibx_mr_find_bytes(domain, key, &address, size, access);
	struct ibx_range bytes = { address, address + size };

	if (!mr || mr->is_on_gpu)
		return NULL;
	/* The processor reaches whatever pages are there now, but has to find some. */
	if ((ibx_region_may_be_stale(&mr->region) || mr->region.is_sparse) &&
	    !ibx_range_contains(ibx_maps_longest_run(bytes, access & FI_REMOTE_WRITE), bytes))
		return NULL;
	return (void *)bytes.start;
}

void ibx_mr_count_write(struct ibx_domain *domain, const uint64_t *keys, size_t count)
{
	atomic_uint *readers = ibx_read_lock(&domain->regions_lock);

	for (size_t i = 0; i < count; i++) {
		struct ibx_mr *mr = find(domain, keys[i]);
		size_t first = 0;

		while (keys[first] != keys[i])
			first++;
		if (mr && mr->counter && first == i)
			ibx_counter_count(mr->counter, false);
	}
	ibx_read_unlock(readers);
}

int ibx_mr_decode(const struct ibx_domain *domain, uint64_t key, uint64_t *address)
{
	uint64_t start =
		(ibx_key_is_marked(domain, key) ? key & ~IBX_KEY_MARK : key) >> IBX_KEY_BITS;

	if (start >= ibx_key_start_limit(domain))
		return ibx_fail(FI_EINVAL, EP_DATA, "key %#" PRIx64 " is over %d bits long", key,
				domain->offsets ? 63 : 32);
	/* An offset that wrapped around would be inside the region again. */
	if (__builtin_add_overflow(*address, start, address))
		*address = UINT64_MAX;
	return 0;
}

static bool belongs_in_table(const struct ibx_mr *mr)
{
	return mr->access & IBX_REMOTE_ACCESS && (ibx_mr_size(mr) || is_soft(mr));
}

int ibx_mr_publish(struct ibx_mr *mr)
{
	struct ibx_domain *domain = mr->domain;
	bool is_taken;

	if (!belongs_in_table(mr))
		return 0;
	ibx_write_lock(&domain->regions_lock);
	is_taken = domain->has_chosen_keys && find(domain, mr->fid.key);
	if (!is_taken)
		ibx_hash_add(&domain->regions, &mr->by_key, ibx_key_on_wire(domain, mr->fid.key));
	ibx_write_unlock(&domain->regions_lock);
	mr->is_published = !is_taken;
	return is_taken ? ibx_fail(FI_ENOKEY, MR, "key %#" PRIx64 " is in use", mr->fid.key) : 0;
}

void ibx_mr_withdraw(struct ibx_mr *mr)
{
	struct ibx_domain *domain = mr->domain;

	if (!mr->is_published)
		return;
	ibx_write_lock(&domain->regions_lock);
	ibx_hash_remove(&domain->regions, &mr->by_key);
	ibx_write_unlock(&domain->regions_lock);
	mr->is_published = false;
	if (!mr->grantors)
		return;
	pthread_mutex_lock(&domain->grantors_lock);
	IBX_LIST_FOREACH(at, &domain->grantors) {
		struct ibx_grantor *grantor = (struct ibx_grantor *)at;

		if (mr->grantors & grantor->bit)
			grantor->revoke(grantor, mr);
	}
	pthread_mutex_unlock(&domain->grantors_lock);
}

struct ibx_mr *ibx_mr_grant(struct ibx_domain *domain, uint64_t key,
			    const struct ibx_grantor *grantor, struct ibx_hard_key *hard)
{
	struct ibx_mr *mr = find(domain, key);

	if (!mr)
		return NULL;
	mr->grantors |= grantor->bit;
	*hard = (struct ibx_hard_key){ 0 };
	/* The device's key to a stale region is dead, or may reach only some of its pages. */
	if (mr->is_registered && !ibx_region_is_stale(&mr->region))
		*hard = (struct ibx_hard_key){ mr->region.iova - first_address(mr), mr->region.rkey,
					       ibx_mr_needs_flush(mr) ? IBX_MARKED_KEY :
									IBX_PLAIN_KEY };
	return mr;
}

void ibx_grantor_add(struct ibx_domain *domain, struct ibx_grantor *grantor)
{
	pthread_mutex_lock(&domain->grantors_lock);
	grantor->bit = UINT64_C(1) << domain->grantor_count++ % 64;
	ibx_list_append(&domain->grantors, &grantor->list);
	pthread_mutex_unlock(&domain->grantors_lock);
}

void ibx_grantor_remove(struct ibx_domain *domain, struct ibx_grantor *grantor)
{
	pthread_mutex_lock(&domain->grantors_lock);
	ibx_list_remove(&grantor->list);
	pthread_mutex_unlock(&domain->grantors_lock);
}

int ibx_tokens_open(struct ibx_tokens *tokens, struct ibx_domain *domain)
{
	void *bytes = aligned_alloc(getpagesize(), IBX_TOKEN_COUNT);
	int ret = bytes ? ibx_register(domain->pd, bytes, IBX_TOKEN_COUNT, (uintptr_t)bytes,
				       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
				       &tokens->mr) :
			  -FI_ENOMEM;

	if (ret) {
		free(bytes);
		return ret;
	}
	tokens->at = bytes;
	tokens->key = tokens->mr->rkey;
	return 0;
}

void ibx_tokens_close(struct ibx_tokens *tokens)
{
	if (tokens->at)
		ibv_dereg_mr(tokens->mr);
	free(tokens->at);
}

/* A raw key is the key, little-endian, in mr_key_size bytes. */
int ibx_mr_get_raw(const struct ibx_mr *mr, const struct fi_mr_raw_attr *attr)
{
	uint64_t key = htole64(mr->fid.key);
	size_t room;

	if (attr->flags)
		return ibx_fail(FI_EBADFLAGS, MR, "fi_mr_raw_attr takes no flags");
	if (!attr->key_size || !attr->base_addr || (*attr->key_size && !attr->raw_key))
		return ibx_fail(FI_EINVAL, MR, "fi_mr_raw_attr needs places for its results");
	room = *attr->key_size;
	*attr->key_size = mr->domain->key_size;
	if (room < *attr->key_size)
		return -FI_ETOOSMALL;
	memcpy(attr->raw_key, &key, *attr->key_size);
	*attr->base_addr = mr->domain->offsets ? 0 : mr->region.bytes.start;
	return 0;
}

static int map_raw(const struct fi_mr_map_raw *map)
{
	uint64_t key = 0;

	if (map->flags)
		return ibx_fail(FI_EBADFLAGS, MR, "fi_mr_map_raw takes no flags");
	if (!map->raw_key || !map->key || map->key_size < IBX_KEY_BITS / 8 ||
	    map->key_size > sizeof(key))
		return ibx_fail(FI_EINVAL, MR,
				"a raw key has 4 to 8 bytes, and needs a place to go");
	memcpy(&key, map->raw_key, map->key_size);
	*map->key = le64toh(key);
	return 0;
}

int ibx_mr_control_keys(struct fid *domain, int command, void *arg)
{
	return command == FI_MAP_RAW_MR ? map_raw(arg) : command == FI_UNMAP_KEY ? 0 : -FI_ENOSYS;
}
