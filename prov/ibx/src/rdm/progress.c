// SPDX-License-Identifier: BSD-2-Clause
/*
 * Drives the endpoint: its completions on every poll, and its connections and timers once for each
 * tick of the kernel's coarse clock, which costs no system call to read.
 */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "clock.h"
#include "rdm/completion.h"
#include "rdm/transmit.h"
#include "verbs/status.h"

enum {
	POLLS_BETWEEN_LOOKS = 4,
	/* Longer than a step of a handshake takes when both sides are polling. */
	ATTENTION_MS = 20,
	/* Two of these and the device's retries make the time in which a dead peer is noticed. */
	SWEEP_INTERVAL_MS = 2000,
};

static int64_t coarse_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

static void set_timer(struct ibx_rdm *ep)
{
	struct itimerspec when = { 0 };

	if (ep->alarm != IBX_NEVER)
		when.it_value = (struct timespec){ ep->alarm / 1000, ep->alarm % 1000 * 1000000 };
	timerfd_settime(ep->timer, TFD_TIMER_ABSTIME, &when, NULL);
}

void ibx_rdm_wake_at(struct ibx_rdm *ep, int64_t time)
{
	if (time >= ep->alarm)
		return;
	ep->alarm = time;
	set_timer(ep);
}

void ibx_rdm_need_sweep(struct ibx_rdm *ep)
{
	if (likely(ep->next_sweep != IBX_NEVER))
		return;
	ep->next_sweep = ibx_now() + SWEEP_INTERVAL_MS;
	ibx_rdm_wake_at(ep, ep->next_sweep);
}

void ibx_rdm_attend(struct ibx_rdm *ep)
{
	ep->attentive_until = coarse_now() + ATTENTION_MS;
	ep->polls_left = 1;
}

static void sweep_link(struct ibx_hash_node *node, void *ep)
{
	/* A receive can come to depend on a link without anything being sent. */
	if (ibx_link_sweep((struct ibx_link *)node) || !((struct ibx_rdm *)ep)->any_source)
		ibx_rdm_need_sweep(ep);
}

static void run_timers(struct ibx_rdm *ep)
{
	int64_t now = ibx_now(), next;

	if (now < ep->alarm)
		return;
	ep->alarm = IBX_NEVER;
	set_timer(ep);
	if (now >= ep->next_sweep) {
		ep->next_sweep = IBX_NEVER;
		ibx_pool_allow_growth(&ep->pool);
		ibx_rdm_replenish(ep);
		ibx_rdm_feed_starved(ep);
		ibx_hash_visit(&ep->links, sweep_link, ep);
	}
	next = ibx_rdm_dial_due(ep, now);
	ibx_rdm_wake_at(ep, ibx_min(next, ep->next_sweep));
}

static void look_around(struct ibx_rdm *ep)
{
	ibx_channel_progress(ep->channel);
	if (ep->view.stale)
		ibx_peers_refresh(ep);
	run_timers(ep);
}

static IBX_NOINLINE void tick(struct ibx_rdm *ep)
{
	int64_t now = coarse_now();
	bool attentive = now < ep->attentive_until;

	ep->polls_left = attentive ? 1 : POLLS_BETWEEN_LOOKS;
	if (now == ep->looked_at && !attentive)
		return;
	ep->looked_at = now;
	look_around(ep);
}

static bool poll_batch(struct ibx_rdm *ep)
{
	return ibx_poller_start(&ep->poller) && ibx_rdm_consume(ep);
}

void ibx_rdm_drain(struct ibx_rdm *ep)
{
	for (int left = ep->poller.size; left > 0 && poll_batch(ep);)
		left -= IBX_POLL_BATCH;
}

static void progress(struct ibx_source *source)
{
	struct ibx_rdm *ep = ibx_container(source, struct ibx_rdm, source);

	poll_batch(ep);
	if (unlikely(!--ep->polls_left))
		tick(ep);
	if (unlikely(ibx_poller_has_tasks(&ep->poller)))
		ibx_poller_run_tasks(&ep->poller);
}

void ibx_rdm_progress(struct ibx_rdm *ep)
{
	progress(&ep->source);
}

static int arm(struct ibx_source *source)
{
	struct ibx_rdm *ep = ibx_container(source, struct ibx_rdm, source);
	int ret = ibx_poller_arm(&ep->poller);
	bool more;

	look_around(ep);
	more = poll_batch(ep);
	ibx_poller_run_tasks(&ep->poller);
	/* Whatever ends the sleep is to be seen by the first poll after it. */
	ep->polls_left = 1;
	ep->looked_at = 0;
	return ret || !more ? ret : -FI_EAGAIN;
}

int ibx_rdm_open_source(struct ibx_rdm *ep)
{
	struct epoll_event readable = { .events = EPOLLIN };
	int set;

	ep->alarm = ep->next_sweep = IBX_NEVER;
	ep->polls_left = 1;
	ep->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (ep->timer < 0)
		return ibx_errno("timerfd_create");
	set = epoll_create1(EPOLL_CLOEXEC);
	ep->source = (struct ibx_source){ progress, arm, set };
	if (set < 0 || epoll_ctl(set, EPOLL_CTL_ADD, ep->timer, &readable) ||
	    epoll_ctl(set, EPOLL_CTL_ADD, ep->channel->fd, &readable) ||
	    epoll_ctl(set, EPOLL_CTL_ADD, ep->poller.channel->fd, &readable)) {
		int ret = ibx_errno("epoll");

		ibx_rdm_close_source(ep);
		return ret;
	}
	return 0;
}

void ibx_rdm_close_source(struct ibx_rdm *ep)
{
	close(ep->timer);
	if (ep->source.fd >= 0)
		close(ep->source.fd);
}
