// SPDX-License-Identifier: BSD-2-Clause
/*
 * An entry is *kept* while it is in the tree and in the list by age. One that has been retired
 * lives on until its last transfer ends or, if it had none, until dispose(). The mappings of a kept
 * entry were watched before its pages were pinned.
 *
 * All of it is under the keeper's lock. A hit takes that only as a reader, and writes only to its
 * entry, so threads with different buffers do not meet.
 */
#include "cache/cache.h"

#include <pthread.h>
#include <stdlib.h>

#include "apart.h"
#include "cache/keeper.h"
#include "cache/memlock.h"
#include "clock.h"
#include "log.h"
#include "settings.h"
#include "verbs/device.h"
#include "verbs/status.h"

enum {
	/* Copying this much takes about as long as registering and deregistering a small buffer. */
	WORTH_REGISTERING = 256 * 1024,
	TALLY_BITS = 10,
	/* Of cache/seams.h. A buffer that comes a second time may add as many again. */
	SEAM_LIMIT = 32,
	/* The entries that a new one looks at, to replace those that it contains. */
	NEIGHBOURS = 8,
	LONGEST_SLEEP_MS = 3600 * 1000,
	/* An entry in use goes to the young end of the list this often in its lifetime. */
	RENEWALS = 16,
};

struct entry {
	/* Its registration is NULL while it is being made. */
	struct ibx_pin pin;
	struct ibv_pd *pd;
	struct ibx_interval bytes;
	struct ibx_watched watched;
	/* Its transfers, and one more while it is kept. */
	atomic_uint references;
	bool kept;
	/* It has had a hit since it was last the youngest. */
	atomic_bool was_hit;
	unsigned int forks;
	int64_t expires;
	struct ibx_list list;
};

static struct cache {
	/* Held, before the keeper's lock, by whoever deregisters the garbage. */
	pthread_mutex_t disposal;
	/* Pages can be replaced unseen in this process, so nothing is kept. */
	atomic_bool off;
	struct ibx_intervals tree;
	struct ibx_list by_age, garbage;
	size_t count, size, size_limit;
	/* Rises whenever garbage has been deregistered. */
	atomic_uint disposals;
} cache;

/* How much has gone through some recent buffers that have no entry. */
static struct tally {
	uintptr_t address;
	size_t moved;
} tallies[1 << TALLY_BITS];

static size_t pinned_size(struct ibx_range bytes)
{
	struct ibx_range pages = ibx_range_pages(bytes);

	return pages.end - pages.start;
}

static struct entry *entry_at(struct ibx_list *list)
{
	return ibx_container(list, struct entry, list);
}

static struct entry *entry_of(struct ibx_interval *bytes)
{
	return ibx_container(bytes, struct entry, bytes);
}

/* Ending */

static void retire(struct entry *entry)
{
	ibx_watcher_remove(ibx_keeper_watcher(), &entry->watched);
	ibx_intervals_remove(&cache.tree, &entry->bytes);
	ibx_list_remove(&entry->list);
	cache.count--;
	cache.size -= pinned_size(entry->bytes.range);
	entry->kept = false;
	if (!--entry->references)
		ibx_list_append(&cache.garbage, &entry->list);
}

static void make_youngest(struct entry *entry)
{
	int64_t lifetime = ibx_settings.cache_lifetime;

	entry->expires = ibx_now() + lifetime + lifetime / RENEWALS;
	entry->was_hit = false;
	ibx_list_append(&cache.by_age, &entry->list);
}

static void renew(struct entry *entry)
{
	ibx_list_remove(&entry->list);
	make_youngest(entry);
}

/* An entry that has had a hit gets a second chance. The list must not be empty. */
static struct entry *find_oldest(void)
{
	while (entry_at(cache.by_age.next)->was_hit)
		renew(entry_at(cache.by_age.next));
	return entry_at(cache.by_age.next);
}

static void lose(struct ibx_watched *watched)
{
	retire(ibx_container(watched, struct entry, watched));
}

static void catch_up(void)
{
	if (ibx_keeper_watcher())
		ibx_watcher_catch_up(ibx_keeper_watcher());
}

static void destroy(struct entry *entry)
{
	if (entry->pin.mr)
		ibx_result("ibv_dereg_mr", ibv_dereg_mr(entry->pin.mr));
	free(entry);
}

static struct entry *take_garbage(void)
{
	struct entry *entry = NULL;

	ibx_keeper_lock();
	if (!ibx_list_is_empty(&cache.garbage)) {
		entry = entry_at(cache.garbage.next);
		ibx_list_remove(&entry->list);
	}
	ibx_keeper_unlock();
	return entry;
}

/* On return, all that was garbage at the call is gone, whichever thread took it. */
static void dispose(void)
{
	struct entry *entry;

	pthread_mutex_lock(&cache.disposal);
	while ((entry = take_garbage())) {
		destroy(entry);
		cache.disposals++;
	}
	pthread_mutex_unlock(&cache.disposal);
}

static void unlock_and_dispose(void)
{
	bool any = !ibx_list_is_empty(&cache.garbage);

	ibx_keeper_unlock();
	if (any)
		dispose();
}

static int keep_house(void)
{
	int64_t now = ibx_now();
	int timeout = -1;

	ibx_keeper_lock();
	catch_up();
	IBX_LIST_FOREACH(at, &cache.by_age) {
		if (entry_at(at)->expires > now) {
			timeout = ibx_min(entry_at(at)->expires - now, LONGEST_SLEEP_MS);
			break;
		}
		retire(entry_at(at));
	}
	unlock_and_dispose();
	return timeout;
}

static void start_afresh(void)
{
	cache = (struct cache){ .disposal = PTHREAD_MUTEX_INITIALIZER };
	ibx_list_init(&cache.by_age);
	ibx_list_init(&cache.garbage);
}

__attribute__((constructor)) static void load(void)
{
	static struct ibx_keeper_client client = { keep_house, start_afresh, NULL };

	ibx_keeper_add_client(&client);
}

void ibx_cache_flush(struct ibv_pd *pd)
{
	ibx_keeper_lock();
	IBX_LIST_FOREACH(at, &cache.by_age)
		if (entry_at(at)->pd == pd)
			retire(entry_at(at));
	ibx_keeper_unlock();
	dispose();
	ibx_keeper_stop_if_idle();
}

/* Room for other registrations */

static void make_room(size_t size)
{
	size_t before;

	ibx_keeper_lock();
	before = cache.size;
	catch_up();
	IBX_LIST_FOREACH(at, &cache.by_age) {
		if (before - cache.size >= size)
			break;
		if (entry_at(at)->references == 1)
			retire(entry_at(at));
	}
	ibx_keeper_unlock();
	dispose();
}

size_t ibx_cache_size(void)
{
	size_t size;

	ibx_keeper_lock();
	size = cache.size;
	ibx_keeper_unlock();
	return size;
}

bool ibx_cache_yield(void)
{
	unsigned int disposals = cache.disposals;

	make_room(SIZE_MAX);
	return disposals != cache.disposals;
}

int ibx_register(struct ibv_pd *pd, const void *buffer, size_t size, uint64_t iova,
		 unsigned int access, struct ibv_mr **mr)
{
	unsigned int disposals = cache.disposals;
	int ret = ibx_device_register(pd, buffer, size, iova, access, mr);

	/* No room would be enough for more than the limit. */
	if (ret != -FI_ENOMEM || size > ibx_lockable_size())
		return ret;
	make_room(size);
	if (disposals != cache.disposals)
		ret = ibx_device_register(pd, buffer, size, iova, access, mr);
	if (ret == -FI_ENOMEM && ibx_cache_yield())
		ret = ibx_device_register(pd, buffer, size, iova, access, mr);
	return ret;
}

/* Finding and admitting */

/* Part of libibverbs' stable interface, but declared only for its drivers. */
int ibv_dontfork_range(void *base, size_t size);

/*
 * rdma-core 44 obeys ibv_fork_init() even where ibv_is_fork_initialized() says that it is not
 * needed, so this tries a page that is never mapped.
 */
bool ibx_registration_hides_pages(void)
{
	return ibv_dontfork_range((void *)(uintptr_t)getpagesize(), 1);
}

static struct ibx_watcher *turn_off(const char *reason)
{
	ibx_warn(MR, "registrations are not cached: %s", reason);
	cache.off = true;
	return NULL;
}

static struct ibx_watcher *start(void)
{
	struct ibx_watcher *watcher;

	if (cache.count)
		return ibx_keeper_watcher();
	/* A child would lack every page that is kept, though the allocator has long reused it. */
	if (ibx_registration_hides_pages())
		return turn_off("ibv_fork_init() is in effect");
	watcher = ibx_keeper_start();
	if (!watcher)
		return NULL;
	if (!ibx_monitor_sees_all(watcher->monitor))
		return turn_off("this kernel does not tell of MADV_GUARD_INSTALL");
	/* Queues and other libraries lock memory too, and cannot ask for room. */
	cache.size_limit = ibx_min(ibx_settings.cache_size, ibx_lockable_size() / 2);
	return watcher;
}

static struct entry *find(const struct ibx_cache_request *request)
{
	IBX_INTERVALS_FOREACH(at, &cache.tree, ibx_intervals_around(request->bytes))
		if (entry_of(at)->pd == request->pd)
			return entry_of(at);
	return NULL;
}

/*
 * Returns false, and may retire it, unless the entry still has the pages that are at its address.
 */
static bool is_sound(struct entry *entry)
{
	enum ibx_watch_state state = ibx_watch_probe(ibx_keeper_watcher(), &entry->watched);

	if (state == IBX_UNWATCHED)
		retire(entry);
	if (state != IBX_WATCHED)
		return false;
	catch_up();
	return entry->kept && entry->pin.mr;
}

/* Returns how much had gone through the buffer before. */
static size_t tally_up(struct ibx_range bytes)
{
	struct tally *tally =
		&tallies[bytes.start * UINT64_C(0x9e3779b97f4a7c15) >> (64 - TALLY_BITS)];
	size_t before = tally->address == bytes.start ? tally->moved : 0;

	/* So a buffer whose entry never lasts is not registered for each transfer either. */
	*tally =
		(struct tally){ bytes.start,
				before < WORTH_REGISTERING ? before + bytes.end - bytes.start : 1 };
	return before;
}

static void make_way(const struct entry *entry)
{
	struct ibx_interval before = { .range.start = entry->bytes.range.start - 1 };
	struct ibx_interval *at = ibx_intervals_next(&cache.tree, entry->bytes.range, &before),
			    *next;

	for (int i = 0; at && i < NEIGHBOURS; i++, at = next) {
		next = ibx_intervals_next(&cache.tree, entry->bytes.range, at);
		if (entry_of(at)->pd == entry->pd &&
		    ibx_range_contains(entry->bytes.range, at->range))
			retire(entry_of(at));
	}
	while (cache.count >= ibx_settings.cache_entries ||
	       cache.size + pinned_size(entry->bytes.range) > cache.size_limit)
		retire(find_oldest());
}

static void let_go(struct ibx_pin *pin)
{
	struct entry *entry = (struct entry *)pin;

	if (entry->forks != ibx_keeper_forks() || --entry->references)
		return;
	/* Whoever retired it may look at it for as long as they hold the lock. */
	ibx_keeper_lock();
	ibx_keeper_unlock();
	destroy(entry);
}

/* Returns a kept entry that is still to be registered, or NULL. */
static struct entry *admit(const struct ibx_cache_request *request)
{
	size_t moved = tally_up(request->bytes);
	struct ibx_watch_terms terms = { true, moved ? 2 * SEAM_LIMIT : SEAM_LIMIT };
	struct ibx_watcher *watcher;
	struct entry *entry;

	if ((request->optional && moved < WORTH_REGISTERING) || !(watcher = start()) ||
	    pinned_size(request->bytes) > cache.size_limit ||
	    !(entry = ibx_allocate_apart(sizeof(*entry))))
		return NULL;
	*entry = (struct entry){ .pin.release = let_go,
				 .pd = request->pd,
				 .bytes.range = request->bytes,
				 .watched = { .bytes.range = request->bytes, .lose = lose },
				 .references = 2,
				 .forks = ibx_keeper_forks() };
	if (!ibx_watcher_add(watcher, &entry->watched, terms) ||
	    ibx_watcher_doubts(watcher, request->bytes)) {
		ibx_watcher_remove(watcher, &entry->watched);
		free(entry);
		return NULL;
	}
	make_way(entry);
	ibx_intervals_add(&cache.tree, &entry->bytes);
	/* The keeper sleeps without a timeout while there is nothing to expire. */
	if (!cache.count++)
		ibx_monitor_wake(watcher->monitor);
	cache.size += pinned_size(request->bytes);
	entry->kept = true;
	make_youngest(entry);
	return entry;
}

static struct entry *choose(const struct ibx_cache_request *request)
{
	struct entry *entry;

	while ((entry = find(request))) {
		if (is_sound(entry)) {
			entry->references++;
			renew(entry);
			return entry;
		}
		/* While a mapping is changing, a kept entry can be neither trusted nor replaced. */
		if (entry->kept)
			return NULL;
	}
	return cache.off ? NULL : admit(request);
}

static bool has_a_lifetime_left(const struct entry *entry)
{
	return entry->expires - ibx_now() >= (int64_t)ibx_settings.cache_lifetime;
}

/* The commonest case of choose(), in which nothing needs changing. */
static struct entry *choose_as_reader(const struct ibx_cache_request *request)
{
	atomic_uint *readers = ibx_keeper_read_lock();
	struct ibx_watcher *watcher = ibx_keeper_watcher();
	struct entry *entry = find(request);

	if (entry && entry->pin.mr && has_a_lifetime_left(entry) &&
	    ibx_watch_probe(watcher, &entry->watched) == IBX_WATCHED &&
	    ibx_monitor_is_quiet(watcher->monitor)) {
		entry->references++;
		atomic_store_explicit(&entry->was_hit, true, memory_order_relaxed);
	} else {
		entry = NULL;
	}
	ibx_read_unlock(readers);
	return entry;
}

/*
 * Pinned for writing, the pages are the process's own: not the zero page, nor shared with a fork,
 * either of which a later store would replace.
 */
static struct ibx_pin *pin_pages(struct entry *entry, const struct ibx_cache_request *request)
{
	struct ibv_mr *mr;
	int ret = ibx_register(request->pd, (void *)request->bytes.start,
			       request->bytes.end - request->bytes.start, request->bytes.start,
			       request->access | IBV_ACCESS_LOCAL_WRITE, &mr);

	ibx_keeper_lock();
	if (!ret)
		entry->pin.mr = mr;
	else if (entry->kept)
		retire(entry);
	ibx_keeper_unlock();
	if (ret)
		let_go(&entry->pin);
	return ret ? NULL : &entry->pin;
}

struct ibx_pin *ibx_cache_acquire(struct ibx_cache_request request, bool *hit)
{
	struct entry *entry;

	*hit = false;
	/* No memory is that high, and rounding to pages would wrap around. */
	if (cache.off || !ibx_settings.cache_size || !ibx_settings.cache_entries ||
	    request.bytes.end > PTRDIFF_MAX || request.bytes.end <= request.bytes.start)
		return NULL;
	entry = choose_as_reader(&request);
	*hit = entry;
	if (entry)
		return &entry->pin;
	ibx_keeper_lock();
	entry = choose(&request);
	*hit = entry && entry->pin.mr;
	unlock_and_dispose();
	if (!entry && cache.off)
		ibx_keeper_stop_if_idle();
	return !entry ? NULL : *hit ? &entry->pin : pin_pages(entry, &request);
}
