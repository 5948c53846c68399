// SPDX-License-Identifier: BSD-2-Clause
#include "core/background.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "clock.h"
#include "log.h"
#include "thread.h"

enum {
	/* From one review to the next, so an engine is adopted after one to two of these. */
	REVIEW_MS = 60,
	/*
	 * Once the thread has unblocked something, it is *alert* to that engine for a time, and
	 * reviews it more often. Its application is likely to compute again soon.
	 */
	ALERT_MS = 200,
	ALERT_REVIEW_MS = 1,
	/* After it has found a call under way. */
	RETRY_MS = 1,
	/* exit() may have interrupted a call that the thread is waiting for. */
	EXIT_WAIT_S = 1,
	BATCH = 64,
};

/* In the order in which they are taken. The engines' locks come before the last. */
static pthread_mutex_t claims_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t awake_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lists_lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned int generation = 1;
static size_t claims;
static atomic_bool is_exiting;
static __thread bool is_the_thread;

static struct background {
	pthread_t thread;
	/* An epoll set of the bell, and of the adopted engines' descriptors. */
	int set, bell;
	bool is_stopping;
	/* Each engine is in one of the first two. */
	struct ibx_list watched, adopted, due;
	/* The first of any watched engine, or IBX_NEVER. */
	int64_t review_at;
} background;

/* The thread. It has lists_lock, except while it drives an engine or sleeps. */

static struct ibx_engine *engine_at(struct ibx_list *member)
{
	return ibx_container(member, struct ibx_engine, among_engines);
}

static void make_due(struct ibx_engine *engine)
{
	ibx_list_move(&background.due, &engine->among_due);
}

static void hear_events(void)
{
	struct epoll_event events[BATCH];
	int count = epoll_wait(background.set, events, BATCH, 0);
	eventfd_t rings;

	while (count-- > 0) {
		if (events[count].data.ptr)
			make_due(events[count].data.ptr);
		else
			eventfd_read(background.bell, &rings);
	}
}

static bool has_events(const struct ibx_engine *engine)
{
	struct pollfd fds[IBX_ENGINE_FDS];

	ibx_engine_list_fds(engine, fds);
	return poll(fds, engine->fd_count, 0);
}

/* A sleeper gets the time to wake. It would miss an event that this thread took first. */
static bool is_neglected(struct ibx_engine *engine, int64_t now)
{
	if (atomic_exchange(&engine->is_driven, false)) {
		engine->overdue_at = IBX_NEVER;
		return false;
	}
	if (engine->has_sleeper && engine->overdue_at == IBX_NEVER && has_events(engine))
		engine->overdue_at = now + REVIEW_MS / 2;
	return !engine->has_sleeper || now >= engine->overdue_at;
}

/* All engines at the same times, so that the thread wakes once for them. */
static void plan_review(struct ibx_engine *engine, int64_t now)
{
	int period = now < engine->alert_until ? ALERT_REVIEW_MS : REVIEW_MS;

	engine->review_at = now - now % period + period;
}

/* Without memory for its descriptors it fails, and the engine is driven at its reviews. */
static bool adopt(struct ibx_engine *engine)
{
	make_due(engine);
	/* Edges, since the descriptors of a device that has gone stay ready for ever. */
	if (ibx_engine_watch(engine, background.set, EPOLLIN | EPOLLET))
		return false;
	engine->is_adopted = true;
	ibx_list_move(&background.adopted, &engine->among_engines);
	return true;
}

static void review(int64_t now)
{
	background.review_at = IBX_NEVER;
	IBX_LIST_FOREACH(at, &background.watched) {
		struct ibx_engine *engine = engine_at(at);

		if (now >= engine->review_at) {
			if (is_neglected(engine, now) && adopt(engine))
				continue;
			plan_review(engine, now);
		}
		background.review_at = ibx_min(background.review_at, engine->review_at);
	}
}

/* Returns the time until the engine is due again, or IBX_NEVER. */
static int64_t drive(struct ibx_engine *engine)
{
	bool has_more;

	if (!ibx_lock_try(engine->lock)) {
		make_due(engine);
		return RETRY_MS;
	}
	pthread_mutex_unlock(&lists_lock);
	engine->has_unblocked = false;
	has_more = engine->arm(engine) == -FI_EAGAIN;
	pthread_mutex_lock(&lists_lock);
	if (has_more)
		make_due(engine);
	if (engine->has_unblocked)
		engine->alert_until = ibx_now() + ALERT_MS;
	ibx_unlock(engine->lock);
	return has_more ? 0 : IBX_NEVER;
}

/* Returns the time for which the thread may sleep, or IBX_NEVER. */
static int64_t work(void)
{
	int64_t now = ibx_now(), pause = IBX_NEVER;
	struct ibx_list turn;

	hear_events();
	if (now >= background.review_at)
		review(now);
	ibx_list_init(&turn);
	ibx_list_splice(&turn, &background.due);
	while (!ibx_list_is_empty(&turn)) {
		struct ibx_list *first = ibx_list_pop(&turn);

		ibx_list_init(first);
		pause = ibx_min(pause, drive(ibx_container(first, struct ibx_engine, among_due)));
	}
	return background.review_at == IBX_NEVER ?
		       pause :
		       (int64_t)ibx_min(pause, background.review_at - now);
}

static void *run(void *unused)
{
	is_the_thread = true;
	pthread_mutex_lock(&awake_lock);
	while (!background.is_stopping && !is_exiting) {
		int64_t pause;

		pthread_mutex_lock(&lists_lock);
		pause = work();
		pthread_mutex_unlock(&lists_lock);
		pthread_mutex_unlock(&awake_lock);
		/* Not epoll_wait(), whose engines might be gone before the lists are locked. */
		poll(&(struct pollfd){ background.set, POLLIN, 0 }, 1,
		     pause == IBX_NEVER ? -1 : (int)pause);
		pthread_mutex_lock(&awake_lock);
	}
	pthread_mutex_unlock(&awake_lock);
	return NULL;
}

bool ibx_background_is_caller(void)
{
	return is_the_thread;
}

/* Engines */

static void watch(struct ibx_engine *engine)
{
	plan_review(engine, ibx_now());
	if (engine->review_at < background.review_at) {
		background.review_at = engine->review_at;
		eventfd_write(background.bell, 1);
	}
	ibx_engine_note_driven(engine);
	ibx_list_append(&background.watched, &engine->among_engines);
}

static void let_go(struct ibx_engine *engine)
{
	if (atomic_exchange(&engine->is_adopted, false))
		ibx_engine_unwatch(engine, background.set);
	ibx_list_remove(&engine->among_engines);
	ibx_list_leave(&engine->among_due);
}

void ibx_background_add(struct ibx_background_claim claim, struct ibx_engine *engine)
{
	if (claim.generation != generation)
		return;
	pthread_mutex_lock(&lists_lock);
	if (!engine->users++) {
		ibx_list_init(&engine->among_due);
		watch(engine);
	}
	pthread_mutex_unlock(&lists_lock);
}

void ibx_background_remove(struct ibx_background_claim claim, struct ibx_engine *engine)
{
	if (claim.generation != generation)
		return;
	pthread_mutex_lock(&lists_lock);
	if (!--engine->users)
		let_go(engine);
	pthread_mutex_unlock(&lists_lock);
}

void ibx_background_note_look(struct ibx_engine *engine)
{
	if (is_the_thread)
		return;
	ibx_engine_note_driven(engine);
	atomic_store_explicit(&engine->has_sleeper, false, memory_order_relaxed);
	if (likely(!engine->is_adopted))
		return;
	pthread_mutex_lock(&lists_lock);
	let_go(engine);
	watch(engine);
	pthread_mutex_unlock(&lists_lock);
}

/* Fork and exit */

/* So the child finds no lock held by a thread that it lacks. */
static void pause_for_fork(void)
{
	pthread_mutex_lock(&claims_lock);
	pthread_mutex_lock(&awake_lock);
	pthread_mutex_lock(&lists_lock);
}

static void go_on(void)
{
	pthread_mutex_unlock(&lists_lock);
	pthread_mutex_unlock(&awake_lock);
	pthread_mutex_unlock(&claims_lock);
}

static void close_descriptors(void)
{
	close(background.set);
	close(background.bell);
}

static void start_afresh_in_child(void)
{
	if (claims) {
		ibx_list_splice(&background.watched, &background.adopted);
		IBX_LIST_FOREACH(at, &background.watched) {
			engine_at(at)->is_adopted = false;
			engine_at(at)->users = 0;
		}
		close_descriptors();
	}
	claims = 0;
	generation++;
	go_on();
}

/* The buffers of posted receives are about to be destroyed, and so are the libraries' own. */
static void stop_for_exit(void)
{
	struct timespec until = { time(NULL) + 1 + EXIT_WAIT_S, 0 };

	is_exiting = true;
	if (!pthread_mutex_timedlock(&awake_lock, &until))
		pthread_mutex_unlock(&awake_lock);
}

/* Not as the plug-in loads: these must run before those of the libraries that the thread uses. */
static void watch_the_process(void)
{
	pthread_atfork(pause_for_fork, go_on, start_afresh_in_child);
	atexit(stop_for_exit);
}

/* Claims */

static int start(void)
{
	int ret;

	background =
		(struct background){ .set = epoll_create1(EPOLL_CLOEXEC), .review_at = IBX_NEVER };
	if (background.set < 0)
		return ibx_errno("epoll_create1");
	ibx_list_init(&background.watched);
	ibx_list_init(&background.adopted);
	ibx_list_init(&background.due);
	background.bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (background.bell < 0)
		ret = ibx_errno("eventfd");
	else if (epoll_ctl(background.set, EPOLL_CTL_ADD, background.bell,
			   &(struct epoll_event){ .events = EPOLLIN }))
		ret = ibx_errno("epoll_ctl");
	else
		ret = ibx_thread_start(&background.thread, "ibx-progress", run, NULL);
	if (ret)
		close_descriptors();
	return ret;
}

int ibx_background_claim(struct ibx_background_claim *claim)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	pthread_once(&once, watch_the_process);
	pthread_mutex_lock(&claims_lock);
	ret = claims ? 0 : start();
	if (!ret) {
		claims++;
		claim->generation = generation;
	}
	pthread_mutex_unlock(&claims_lock);
	return ret;
}

void ibx_background_release(struct ibx_background_claim claim)
{
	if (claim.generation != generation)
		return;
	pthread_mutex_lock(&claims_lock);
	if (!--claims) {
		/* Or it might silence the bell between looking at this and going to sleep. */
		pthread_mutex_lock(&awake_lock);
		background.is_stopping = true;
		pthread_mutex_unlock(&awake_lock);
		eventfd_write(background.bell, 1);
		pthread_join(background.thread, NULL);
		close_descriptors();
	}
	pthread_mutex_unlock(&claims_lock);
}
