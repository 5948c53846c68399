// SPDX-License-Identifier: BSD-2-Clause
#include "core/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "apart.h"
#include "clock.h"
#include "log.h"

enum {
	/*
	 * How often a new holder takes the mutex before locks are opened to it. Shutting costs as
	 * much as some hundred takes, so threads that share a group do that rarely. A guest comes
	 * rarely by itself.
	 */
	TAKES_AFTER_THREAD = 4096,
	TAKES_AFTER_GUEST = 32,
	/* Before a thread sleeps on the mutex. */
	YIELDS = 16,
	/* A processor keeps a store to itself for some microseconds at most. */
	DRAIN_MS = 20,
	/* The holder for ibx_lock_try(), to which nothing is opened. */
	GUEST = IBX_ANY_THREAD + 1,
};

/* A tree, of which only the root is in use. Each lock keeps the leaf that it began with. */
struct ibx_lock_group {
	struct ibx_lock_group *_Atomic parent;
	/* Its lock, and its children. */
	atomic_size_t references;
	/* Asleep on the mutex. A guest that comes again and again would keep them from it. */
	atomic_int waiters;
	pthread_mutex_t mutex;

	unsigned int height;
	/* The last to take the mutex, and the locks that are open to it. */
	uintptr_t holder;
	struct ibx_list open;
	unsigned int takes_to_go;
};

__thread const struct ibx_lock *ibx_lock_held;

/* Without membarrier(2) no lock is opened. */
static atomic_bool has_barrier;

static bool ask_kernel(int command)
{
	has_barrier = !syscall(SYS_membarrier, command, 0, 0);
	if (!has_barrier)
		ibx_info(CORE, "every call will take a mutex: membarrier: %s", strerror(errno));
	return has_barrier;
}

static void register_for_barriers(void)
{
	ask_kernel(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

/* A seccomp filter may have come since a lock was opened. Time then has to do. */
static void order_other_threads(void)
{
	if (!has_barrier || !ask_kernel(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		for (int64_t until = ibx_deadline(DRAIN_MS); ibx_now() < until;)
			usleep(1000);
}

/* Shutting and opening, all under the mutex */

static struct ibx_lock *lock_at(struct ibx_list *member)
{
	return ibx_container(member, struct ibx_lock, among_open);
}

static uintptr_t caller_of(const struct ibx_lock *lock)
{
	return lock->kind == IBX_LOCK_THREADED ? ibx_thread_id() : IBX_ANY_THREAD;
}

/* The holder's seat or else the first free one, which may be IBX_SEATS. */
static size_t seat_of(const struct ibx_lock *lock, uintptr_t holder)
{
	size_t seat = holder != IBX_ANY_THREAD;

	while (seat && seat < IBX_SEATS && lock->seated[seat] && lock->seated[seat] != holder)
		seat++;
	return seat;
}

static bool is_inside(struct ibx_lock *lock, uintptr_t holder)
{
	return atomic_load(&lock->inside.all) >> 8 * seat_of(lock, holder) & 1;
}

static bool is_anybody_inside(struct ibx_lock_group *group)
{
	IBX_LIST_FOREACH(at, &group->open)
		if (is_inside(lock_at(at), group->holder))
			return true;
	return false;
}

static void set_open(struct ibx_lock_group *group, bool is_open)
{
	IBX_LIST_FOREACH(at, &group->open)
		lock_at(at)->open_to =
			is_open ? group->holder + seat_of(lock_at(at), group->holder) : IBX_SHUT;
}

/* Returns false, with all as it was, if the holder is inside and the caller cannot wait. */
static bool shut(struct ibx_lock_group *group, bool can_wait)
{
	set_open(group, false);
	order_other_threads();
	for (; is_anybody_inside(group); sched_yield()) {
		if (!can_wait) {
			set_open(group, true);
			return false;
		}
	}
	ibx_list_init(&group->open);
	return true;
}

static bool become_holder(struct ibx_lock_group *group, uintptr_t holder)
{
	if (group->holder == holder)
		return true;
	if (!ibx_list_is_empty(&group->open) && !shut(group, holder != GUEST))
		return false;
	if (group->holder)
		group->takes_to_go =
			group->holder == GUEST ? TAKES_AFTER_GUEST : TAKES_AFTER_THREAD;
	group->holder = holder;
	return true;
}

static void open_if_earned(struct ibx_lock_group *group, struct ibx_lock *lock)
{
	size_t seat;

	if (group->takes_to_go) {
		group->takes_to_go--;
		return;
	}
	if (!has_barrier || lock->open_to != IBX_SHUT ||
	    (seat = seat_of(lock, group->holder)) == IBX_SEATS)
		return;
	lock->seated[seat] = group->holder;
	lock->open_to = group->holder + seat;
	ibx_list_append(&group->open, &lock->among_open);
}

/* Taking */

static struct ibx_lock_group *root_of(const struct ibx_lock *lock)
{
	struct ibx_lock_group *group = lock->group;

	while (group->parent)
		group = group->parent;
	return group;
}

/* A sleeper costs the holder a system call, which takes longer than most calls do. */
static void wait_for_mutex(struct ibx_lock_group *group)
{
	for (int yields = 0; yields < YIELDS; yields++) {
		sched_yield();
		if (!pthread_mutex_trylock(&group->mutex))
			return;
	}
	group->waiters++;
	pthread_mutex_lock(&group->mutex);
	group->waiters--;
}

static struct ibx_lock_group *take_mutex(const struct ibx_lock *lock)
{
	for (;;) {
		struct ibx_lock_group *group = root_of(lock);

		if (pthread_mutex_trylock(&group->mutex))
			wait_for_mutex(group);
		if (!group->parent)
			return group;
		pthread_mutex_unlock(&group->mutex);
	}
}

void ibx_lock_mutex(struct ibx_lock *lock)
{
	struct ibx_lock_group *group = take_mutex(lock);

	if (lock->kind != IBX_LOCK_RECURSIVE) {
		become_holder(group, caller_of(lock));
		open_if_earned(group, lock);
	}
	lock->depth++;
	ibx_lock_note(lock, true);
}

void ibx_unlock_mutex(struct ibx_lock *lock)
{
	ibx_lock_note(lock, false);
	lock->depth--;
	pthread_mutex_unlock(&root_of(lock)->mutex);
}

bool ibx_lock_try(struct ibx_lock *lock)
{
	struct ibx_lock_group *group = root_of(lock);

	if (group->waiters || pthread_mutex_trylock(&group->mutex))
		return false;
	if (group->parent || !become_holder(group, GUEST)) {
		pthread_mutex_unlock(&group->mutex);
		return false;
	}
	lock->depth++;
	ibx_lock_note(lock, true);
	return true;
}

/* Groups */

int ibx_lock_init(struct ibx_lock *lock, enum ibx_lock_kind kind)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct ibx_lock_group *group = ibx_allocate_apart(sizeof(*group));

	if (!group)
		return -FI_ENOMEM;
	group->references = 1;
	group->mutex = kind == IBX_LOCK_RECURSIVE ?
			       (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP :
			       (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	ibx_list_init(&group->open);
	*lock = (struct ibx_lock){ .kind = kind, .group = group };
	pthread_once(&once, register_for_barriers);
	return 0;
}

void ibx_lock_destroy(struct ibx_lock *lock)
{
	struct ibx_lock_group *group, *parent;

	if (!lock->group)
		return;
	group = take_mutex(lock);
	if (lock->open_to != IBX_SHUT)
		ibx_list_remove(&lock->among_open);
	pthread_mutex_unlock(&group->mutex);
	for (group = lock->group; group && !--group->references; group = parent) {
		parent = group->parent;
		pthread_mutex_destroy(&group->mutex);
		free(group);
	}
}

static void merge(struct ibx_lock_group *one, struct ibx_lock_group *other, uintptr_t caller)
{
	struct ibx_lock_group *root = one->height < other->height ? other : one;
	struct ibx_lock_group *child = root == one ? other : one;

	become_holder(root, caller);
	become_holder(child, caller);
	ibx_list_splice(&root->open, &child->open);
	root->height += root->height == child->height;
	root->references++;
	child->parent = root;
}

void ibx_lock_join(struct ibx_lock *lock, struct ibx_lock *other)
{
	for (;;) {
		struct ibx_lock_group *one = root_of(lock), *two = root_of(other);

		if (one == two)
			return;
		pthread_mutex_lock(&(one < two ? one : two)->mutex);
		pthread_mutex_lock(&(one < two ? two : one)->mutex);
		if (!one->parent && !two->parent)
			merge(one, two, caller_of(lock));
		pthread_mutex_unlock(&one->mutex);
		pthread_mutex_unlock(&two->mutex);
	}
}

bool ibx_locks_are_joined(const struct ibx_lock *lock, const struct ibx_lock *other)
{
	return root_of(lock) == root_of(other);
}
