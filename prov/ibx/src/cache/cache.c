// SPDX-License-Identifier: BSD-2-Clause
/*
 * A pin is *kept* while it is in the tree and in the list by age. One that has been retired lives
 * on until its last transfer ends or, if it had none, until dispose().
 *
 * - The mappings of a kept pin were watched before its pages were pinned.
 * - No kept pin contains another of its kind, so those that contain a range can be searched for.
 * - Nothing is registered or deregistered under the lock: that takes too long.
 */
#include "cache/cache.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/memlock.h"
#include "cache/watch.h"
#include "clock.h"
#include "hash.h"
#include "log.h"
#include "settings.h"
#include "thread.h"
#include "verbs/device.h"

enum {
	/* Copying this much takes about as long as registering and deregistering a small buffer. */
	WORTH_REGISTERING = 256 * 1024,
	TALLY_BITS = 10,
};

struct ibx_pin {
	/* Its kind. */
	struct ibv_pd *pd;
	unsigned int access;
	struct ibx_range bytes;
	/* NULL while it is being registered. */
	struct ibv_mr *mr;
	unsigned int users;
	bool kept;
	/* The cache's count of forks when it was made. */
	unsigned int forks;
	int64_t expires;
	struct ibx_list link;
	struct ibx_pieces pieces;
};

/* The monitor, and the thread that unpins for it even if the application never calls again. */
struct keeper {
	struct ibx_watcher watcher;
	pthread_t thread;
};

static struct cache {
	/* The second is held, before the first, by whoever deregisters the garbage. */
	pthread_mutex_t lock, disposal;
	struct keeper *keeper;
	bool unavailable;
	void *tree;
	struct ibx_list by_age, garbage;
	size_t count, size, size_limit;
	/* Rises whenever garbage has been deregistered. */
	atomic_uint disposals;
	unsigned int forks;
	/* The parent's tree, which is not a child's to deregister, and may be half changed. */
	void *inherited;
} cache;

/* How much has been copied of some recent buffers that were not yet worth registering. */
static struct tally {
	uintptr_t address;
	size_t copied;
} tallies[1 << TALLY_BITS];

static void reset(void)
{
	cache = (struct cache){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.disposal = PTHREAD_MUTEX_INITIALIZER,
		.forks = cache.forks + 1,
		.inherited = cache.tree,
	};
	ibx_list_init(&cache.by_age);
	ibx_list_init(&cache.garbage);
}

/* A fork does not wait for our locks, whose holders may be waiting for the allocator's. */
static void start_afresh_in_child(void)
{
	if (cache.keeper)
		ibx_monitor_abandon(cache.keeper->watcher.monitor);
	free(cache.keeper);
	reset();
}

__attribute__((constructor)) static void load(void)
{
	reset();
	pthread_atfork(NULL, NULL, start_afresh_in_child);
}

static struct ibx_range pages_of(struct ibx_range bytes)
{
	uintptr_t mask = getpagesize() - 1;

	return (struct ibx_range){ bytes.start & ~mask, (bytes.end + mask) & ~mask };
}

static size_t pinned_size(const struct ibx_pin *pin)
{
	struct ibx_range pages = pages_of(pin->bytes);

	return pages.end - pages.start;
}

static bool is_same_kind(const struct ibx_pin *a, const struct ibx_pin *b)
{
	return a->pd == b->pd && a->access == b->access;
}

/* A kept pin is equal to whatever it can stand in for. */
static int compare(const void *wanted_pin, const void *kept_pin)
{
	const struct ibx_pin *wanted = wanted_pin, *kept = kept_pin;

	if (wanted->pd != kept->pd)
		return (uintptr_t)wanted->pd < (uintptr_t)kept->pd ? -1 : 1;
	if (wanted->access != kept->access)
		return wanted->access < kept->access ? -1 : 1;
	return wanted->bytes.start < kept->bytes.start ? -1 : wanted->bytes.end > kept->bytes.end;
}

static struct ibx_pin *pin_at(struct ibx_list *link)
{
	return ibx_container(link, struct ibx_pin, link);
}

static void retire(struct ibx_pin *pin)
{
	tdelete(pin, &cache.tree, compare);
	ibx_list_remove(&pin->link);
	cache.count--;
	cache.size -= pinned_size(pin);
	pin->kept = false;
	if (!pin->users)
		ibx_list_append(&cache.garbage, &pin->link);
}

static void retire_range(struct ibx_range range)
{
	IBX_LIST_FOREACH(at, &cache.by_age)
		if (ibx_ranges_overlap(pin_at(at)->bytes, range))
			retire(pin_at(at));
}

static void catch_up(void)
{
	if (cache.keeper)
		ibx_monitor_report(cache.keeper->watcher.monitor, retire_range);
}

static void destroy(struct ibx_pin *pin)
{
	if (pin->mr)
		ibx_result("ibv_dereg_mr", ibv_dereg_mr(pin->mr));
	free(pin->pieces.at);
	free(pin);
}

static struct ibx_pin *take_garbage(void)
{
	struct ibx_pin *pin = NULL;

	pthread_mutex_lock(&cache.lock);
	if (!ibx_list_is_empty(&cache.garbage)) {
		pin = pin_at(cache.garbage.next);
		ibx_list_remove(&pin->link);
	}
	pthread_mutex_unlock(&cache.lock);
	return pin;
}

/* On return, all that was garbage at the call is gone, whichever thread took it. */
static void dispose(void)
{
	struct ibx_pin *pin;

	pthread_mutex_lock(&cache.disposal);
	while ((pin = take_garbage())) {
		destroy(pin);
		cache.disposals++;
	}
	pthread_mutex_unlock(&cache.disposal);
}

static void unlock_and_dispose(void)
{
	bool any = !ibx_list_is_empty(&cache.garbage);

	pthread_mutex_unlock(&cache.lock);
	if (any)
		dispose();
}

/* Returns the time until the next one expires, or -1. */
static int retire_expired(void)
{
	int64_t now = ibx_now();

	IBX_LIST_FOREACH(at, &cache.by_age) {
		if (pin_at(at)->expires > now)
			return pin_at(at)->expires - now;
		retire(pin_at(at));
	}
	return -1;
}

static void *keep_house(void *arg)
{
	struct keeper *keeper = arg;

	pthread_mutex_lock(&cache.lock);
	while (cache.keeper == keeper) {
		int timeout;

		catch_up();
		timeout = retire_expired();
		unlock_and_dispose();
		ibx_monitor_wait(keeper->watcher.monitor, timeout);
		pthread_mutex_lock(&cache.lock);
	}
	pthread_mutex_unlock(&cache.lock);
	return NULL;
}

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

static struct keeper *start_keeper(void)
{
	struct keeper *keeper;

	/* A child would lack every page that is kept, though the allocator has long reused it. */
	if (ibx_registration_hides_pages()) {
		ibx_warn(MR, "registrations are not cached: ibv_fork_init() is in effect");
		return NULL;
	}
	keeper = malloc(sizeof(*keeper));
	if (!keeper)
		return NULL;
	keeper->watcher = (struct ibx_watcher){ ibx_monitor_start(), .changed = retire_range };
	if (keeper->watcher.monitor &&
	    !ibx_thread_start(&keeper->thread, "ibx-cache", keep_house, keeper))
		return keeper;
	if (keeper->watcher.monitor)
		ibx_monitor_stop(keeper->watcher.monitor);
	free(keeper);
	return NULL;
}

static bool is_running(void)
{
	if (cache.keeper || cache.unavailable || !ibx_settings.cache_size ||
	    !ibx_settings.cache_entries)
		return cache.keeper;
	/* Queues and other libraries lock memory too, and cannot ask for room. */
	cache.size_limit = ibx_min(ibx_settings.cache_size, ibx_lockable_size() / 2);
	cache.keeper = start_keeper();
	cache.unavailable = !cache.keeper;
	return cache.keeper;
}

/* Takes a keeper that is no longer the cache's. */
static void stop_keeper(struct keeper *keeper)
{
	ibx_monitor_wake(keeper->watcher.monitor);
	pthread_join(keeper->thread, NULL);
	ibx_monitor_stop(keeper->watcher.monitor);
	free(keeper);
}

void ibx_cache_flush(struct ibv_pd *pd)
{
	struct keeper *idle = NULL;

	pthread_mutex_lock(&cache.lock);
	IBX_LIST_FOREACH(at, &cache.by_age)
		if (pin_at(at)->pd == pd)
			retire(pin_at(at));
	if (!cache.count) {
		idle = cache.keeper;
		cache.keeper = NULL;
		cache.unavailable = false;
	}
	pthread_mutex_unlock(&cache.lock);
	dispose();
	if (idle)
		stop_keeper(idle);
}

static void make_room(size_t size)
{
	size_t before;

	pthread_mutex_lock(&cache.lock);
	before = cache.size;
	catch_up();
	IBX_LIST_FOREACH(at, &cache.by_age)
		if (!pin_at(at)->users && before - cache.size < size)
			retire(pin_at(at));
	pthread_mutex_unlock(&cache.lock);
	dispose();
}

size_t ibx_cache_size(void)
{
	size_t size;

	pthread_mutex_lock(&cache.lock);
	size = cache.size;
	pthread_mutex_unlock(&cache.lock);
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

static struct ibx_pin *find(const struct ibx_pin *wanted)
{
	struct ibx_pin **found = tfind(wanted, &cache.tree, compare);

	return found ? *found : NULL;
}

/* Returns false, and may retire it, unless the pin still has the pages that are at its address. */
static bool is_sound(struct ibx_pin *pin)
{
	enum ibx_watch_state state = ibx_watch_probe(&cache.keeper->watcher, &pin->pieces);

	if (state == IBX_UNWATCHED)
		retire(pin);
	if (state != IBX_WATCHED)
		return false;
	catch_up();
	return pin->kept && pin->mr;
}

static void make_youngest(struct ibx_pin *pin)
{
	pin->expires = ibx_now() + ibx_settings.cache_lifetime;
	ibx_list_append(&cache.by_age, &pin->link);
}

/* The use of a part does not prolong a key to the whole, whose rest may hold anything by now. */
static struct ibx_pin *use(struct ibx_pin *pin, const struct ibx_pin *wanted)
{
	pin->users++;
	if (ibx_range_contains(wanted->bytes, pin->bytes)) {
		ibx_list_remove(&pin->link);
		make_youngest(pin);
	}
	return pin;
}

/* So a buffer that is used once is never registered, and no other costs twice what it had to. */
static bool has_earned_registration(struct ibx_range bytes)
{
	struct tally *tally =
		&tallies[bytes.start * UINT64_C(0x9e3779b97f4a7c15) >> (64 - TALLY_BITS)];

	if (tally->address != bytes.start)
		*tally = (struct tally){ bytes.start, 0 };
	if (tally->copied < WORTH_REGISTERING) {
		tally->copied += bytes.end - bytes.start;
		return false;
	}
	tally->copied = 0;
	return true;
}

/* Keeps a pin that is about to be registered, if it can be kept. */
static void admit(struct ibx_pin *pin)
{
	size_t size = pinned_size(pin);

	if (!is_running() || size > cache.size_limit ||
	    !ibx_watch(&cache.keeper->watcher, pages_of(pin->bytes), &pin->pieces))
		return;
	/* Or an old event would retire it. */
	catch_up();
	IBX_LIST_FOREACH(at, &cache.by_age)
		if (is_same_kind(pin, pin_at(at)) &&
		    ibx_range_contains(pin->bytes, pin_at(at)->bytes))
			retire(pin_at(at));
	IBX_LIST_FOREACH(at, &cache.by_age) {
		if (cache.count < ibx_settings.cache_entries &&
		    cache.size + size <= cache.size_limit)
			break;
		retire(pin_at(at));
	}
	if (!tsearch(pin, &cache.tree, compare))
		return;
	/* The keeper sleeps without a timeout while there is nothing to expire. */
	if (!cache.count++)
		ibx_monitor_wake(cache.keeper->watcher.monitor);
	cache.size += size;
	pin->kept = true;
	make_youngest(pin);
}

/*
 * What is kept is pinned for writing, which gives a peer nothing. The pages are then the process's
 * own: not the zero page, nor shared with a fork, either of which a later store would replace.
 */
static unsigned int access_to_keep(unsigned int access)
{
	return access | IBV_ACCESS_LOCAL_WRITE;
}

/* Returns a hit, a new pin that is still to be registered, or NULL. */
static struct ibx_pin *choose(const struct ibx_pin *wanted, bool optional)
{
	struct ibx_pin *pin;
	bool blocked = false;

	/* Several may contain it, and a new pin is admitted only when none does. */
	while (!blocked && (pin = find(wanted))) {
		if (is_sound(pin))
			return use(pin, wanted);
		/* While a mapping is changing, a kept pin can be neither trusted nor replaced. */
		blocked = pin->kept;
	}
	if (optional && (blocked || !has_earned_registration(wanted->bytes)))
		return NULL;
	pin = malloc(sizeof(*pin));
	if (!pin)
		return NULL;
	*pin = *wanted;
	pin->users = 1;
	pin->forks = cache.forks;
	if (!blocked)
		admit(pin);
	if (pin->kept || !optional)
		return pin;
	destroy(pin);
	return NULL;
}

static void let_go(struct ibx_pin *pin, bool keep)
{
	bool last;

	pthread_mutex_lock(&cache.lock);
	if (pin->kept && !keep)
		retire(pin);
	last = !--pin->users && !pin->kept;
	pthread_mutex_unlock(&cache.lock);
	if (last)
		destroy(pin);
}

struct ibx_pin *ibx_cache_acquire(struct ibv_pd *pd, uintptr_t address, size_t size,
				  unsigned int access, bool optional, bool *hit)
{
	struct ibx_pin wanted = { pd, access_to_keep(access),
				  .bytes = { address, address + size } };
	struct ibx_pin *pin;
	struct ibv_mr *mr;

	/* No memory is that high, and rounding to pages would wrap around. */
	if (size > PTRDIFF_MAX || address > PTRDIFF_MAX - size)
		return NULL;
	pthread_mutex_lock(&cache.lock);
	pin = choose(&wanted, optional);
	if (pin && pin->kept)
		access = pin->access;
	unlock_and_dispose();
	*hit = pin && pin->mr;
	if (!pin || pin->mr)
		return pin;
	if (ibx_register(pd, (void *)address, size, address, access | IBX_ACCESS_UNORDERED, &mr)) {
		let_go(pin, false);
		return NULL;
	}
	pthread_mutex_lock(&cache.lock);
	pin->mr = mr;
	pthread_mutex_unlock(&cache.lock);
	return pin;
}

void ibx_cache_release(struct ibx_pin *pin, bool keep)
{
	if (pin->forks == cache.forks)
		let_go(pin, keep);
}

const struct ibv_mr *ibx_pin_mr(const struct ibx_pin *pin)
{
	return pin->mr;
}
