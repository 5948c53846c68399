// SPDX-License-Identifier: BSD-2-Clause
/*
 * Drives the endpoint: its completions on every poll, and its connections and timers once for each
 * tick of the kernel's coarse clock, which costs no system call to read.
 */

#include "clock.h"
#include "rdm/completion.h"
#include "rdm/hold.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"

enum {
	POLLS_BETWEEN_LOOKS = 4,
	/* Longer than a step of a handshake takes when both sides are polling. */
	ATTENTION_MS = 20,
};

static int64_t coarse_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

void ibx_rdm_attend(struct ibx_rdm *ep)
{
	ep->attentive_until = coarse_now() + ATTENTION_MS;
	ep->polls_left = 1;
}

static void sweep_link(struct ibx_hash_node *node, void *unused)
{
	ibx_link_sweep(ibx_link_by_qp(node));
}

static void sweep(struct ibx_rdm *ep)
{
	ibx_pool_sweep(&ep->pool);
	ibx_rdm_replenish(ep);
	ibx_rdm_feed_starved(ep);
	ibx_hash_visit(&ep->links, sweep_link, NULL);
	ibx_rdm_dial_lost(ep);
	if (!ep->poller.health.broken)
		return;
	ibx_receive_fail_posted(ep, NULL, FI_EIO);
	ibx_endpoint_report_failure(&ep->base);
}

static void look_around(struct ibx_rdm *ep)
{
	struct ibx_alarm *alarm = &ep->poller.alarm;
	int64_t now = ibx_now();
	bool due = ibx_alarm_take(alarm, now);

	ibx_resident_note_driver(&ep->base.resident, ep->base.domain);
	ibx_alarm_set(alarm, ibx_channel_progress(&ep->channel));
	if (ep->view.stale)
		ibx_peers_refresh(ep);
	ibx_alarm_set(alarm, ibx_hold_review(ep, now));
	if (!due)
		return;
	if (ibx_poller_is_sweep_due(&ep->poller, now))
		sweep(ep);
	ibx_alarm_set(alarm, ibx_rdm_dial_due(ep, now));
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

static void progress(struct ibx_engine *engine)
{
	struct ibx_rdm *ep = ibx_container(engine, struct ibx_rdm, engine);

	poll_batch(ep);
	if (unlikely(!--ep->polls_left))
		tick(ep);
	if (unlikely(ibx_poller_has_tasks(&ep->poller)))
		ibx_poller_run_tasks(&ep->poller);
}

void ibx_rdm_progress(struct ibx_rdm *ep)
{
	progress(&ep->engine);
}

static int arm(struct ibx_engine *engine)
{
	struct ibx_rdm *ep = ibx_container(engine, struct ibx_rdm, engine);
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

void ibx_rdm_init_engine(struct ibx_rdm *ep)
{
	ep->polls_left = 1;
	ep->engine = (struct ibx_engine){ progress,
					  arm,
					  3,
					  { ep->poller.channel->fd, ep->poller.alarm.fd,
					    ep->channel.events->fd } };
}
