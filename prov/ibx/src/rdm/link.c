// SPDX-License-Identifier: BSD-2-Clause
/* The life of a link: its queues, its task, and the three ways in which it ends. */
#include "rdm/link.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/random.h>

#include "cache/cache.h"
#include "cache/memlock.h"
#include "clock.h"
#include "log.h"
#include "rdm/burst.h"
#include "rdm/completion.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"
#include "verbs/liveness.h"
#include "verbs/status.h"

enum {
	/* With the spare requests, one less than a power of two, which drivers round up to. */
	SEND_CAPACITY = 124,
	/* And where locked memory is short: a NIC pins up to this many bytes for each request. */
	SMALL_CAPACITY = 28,
	REQUEST_SIZE = 512,
	/* The most of the endpoint's credits that an idle link holds. */
	QUIET_LIMIT = 31,
	/* For an accepted link that cannot be probed. If its dialler is only busy, it dials again.
	 */
	FIRST_PACKET_TIMEOUT_MS = 10 * 60 * 1000,
};

/*
 * Without a shared queue nothing may be sent that has no buffer: a window of counted packets, as
 * many acknowledgements, and the one that leaves.
 */
static uint32_t inbox_size(const struct ibx_rdm *ep)
{
	return ep->srq ? 0 : 2 * ep->window + 1;
}

static bool has_parted(const struct ibx_link *link)
{
	return link->bye_sent && link->bye_received;
}

static bool is_idle(const struct ibx_link *link)
{
	return !link->active && (link->peer->link != link || !link->peer->request_count);
}

static void say_bye(struct ibx_link *link)
{
	link->bye_sent = true;
	ibx_link_reply_bare(link, IBX_PACKET_BYE, 0);
}

static void run_task(struct ibx_task *task)
{
	struct ibx_link *link = ibx_container(task, struct ibx_link, sq.task);

	if (link->first_parked)
		ibx_link_unpark(link);
	if (link->retiring && link->state == IBX_LINK_READY && is_idle(link)) {
		link->retiring = false;
		if (!link->bye_sent && !link->peer->base->places)
			say_bye(link);
	}
	ibx_link_pump(link);
	if (has_parted(link) && !link->sq.stopped) {
		/* Hanging up would lose whatever of ours has not arrived yet. */
		if (ibx_sq_has_unsignaled_tail(&link->sq))
			ibx_sq_probe(&link->sq);
		ibx_sq_end_allowance(&link->sq);
		link->stalled = true;
		if (!ibx_sq_used(&link->sq) && ibx_list_is_empty(&link->replies))
			ibx_link_break(link, FI_ECONNRESET);
	}
	link->stalled |= link->retiring;
	if (link->sq.stopped)
		ibx_link_end(link, FI_ECONNRESET);
}

/* Idle links together must not hold the half of the credits from which windows are opened. */
static void share_credits(struct ibx_link *link)
{
	const struct ibx_rdm *ep = link->ep;
	size_t share = ep->group.low_cqes * 3 / 4 / (ep->links.count + 1);

	link->sq.unsignaled_limit =
		ibx_max(ibx_min(share, ibx_min(link->sq.capacity / 2, QUIET_LIMIT)), 1);
}

/* No two links have the same, and no peer can tell another's. */
static int draw_stamp(const struct ibx_rdm *ep, uint32_t *stamp)
{
	do
		if (getentropy(stamp, sizeof(*stamp)))
			return ibx_errno("getentropy");
	while (!*stamp || ibx_hash_find(&ep->stamps, *stamp));
	return 0;
}

/* A NIC's queues count against locked memory, of which the cache may hold some idle. */
static int create_queue_pair(struct ibx_link *link, struct ibv_qp_init_attr *attr)
{
	const struct ibx_device *device = link->ep->base.domain->device;
	int ret = ibx_connection_create_qp(&link->connection, device, link->ep->queues.pd, attr);

	if (ret == -FI_ENOMEM && ibx_cache_yield())
		ret = ibx_connection_create_qp(&link->connection, device, link->ep->queues.pd,
					       attr);
	return ret;
}

/* The first links get full queues, out of an eighth of the limit on locked memory. */
static uint32_t send_capacity(const struct ibx_rdm *ep)
{
	bool scarce = ep->links.count >= ibx_lockable_size() / 8 / REQUEST_SIZE / SEND_CAPACITY;

	return ibx_min(scarce ? SMALL_CAPACITY : SEND_CAPACITY,
		       ep->base.domain->device->attr.max_qp_wr - IBX_SQ_SPARE);
}

static int create_queues(struct ibx_link *link)
{
	struct ibx_rdm *ep = link->ep;
	struct ibx_domain *domain = ep->base.domain;
	uint32_t capacity = send_capacity(ep);
	struct ibv_qp_init_attr attr = {
		.qp_context = &link->events,
		.send_cq = ep->poller.cq,
		.recv_cq = ep->poller.cq,
		.srq = ep->srq,
		.cap = { .max_send_wr = capacity + IBX_SQ_SPARE,
			 .max_recv_wr = inbox_size(ep),
			 .max_send_sge = ibx_min(domain->device->max_sge, IBX_LINK_SGE_LIMIT),
			 .max_recv_sge = !ep->srq,
			 .max_inline_data = domain->device->max_inline },
	};
	struct ibv_recv_wr *refused;
	int ret;

	if (ep->poller.health.broken)
		return -FI_EIO;
	if (!ep->srq && ep->group.free_cqes - inbox_size(ep) < ep->group.low_cqes / 2)
		return ibx_fail(FI_ENOSPC, EP_CTRL,
				"the completion queue has no room for another peer");
	if ((!ep->srq && (ret = ibx_slab_create(&link->inbox, &ep->base, inbox_size(ep)))) ||
	    (ret = create_queue_pair(link, &attr)) ||
	    (ret = ibx_sq_open(&link->sq, &ep->group, link->connection.id->qp, capacity, run_task)))
		return ret;
	share_credits(link);
	if (ep->srq)
		return 0;
	for (uint32_t i = 0; i < link->inbox->count; i++)
		link->inbox->buffers[i].link = link;
	return ibx_result("ibv_post_recv",
			  ibv_post_recv(link->sq.qp, &link->inbox->buffers->request, &refused));
}

int ibx_link_create(struct ibx_link **created, struct ibx_rdm *ep, struct ibx_peer *peer,
		    struct ibx_connection *connection)
{
	struct ibx_link *link;
	uint32_t stamp;
	int ret = draw_stamp(ep, &stamp);

	if (ret)
		return ret;
	link = calloc(1, sizeof(*link));
	if (!link)
		return -FI_ENOMEM;
	link->ep = ep;
	link->peer = peer;
	link->sender = peer->sender;
	link->connection.handle = connection->handle;
	link->connection.type_of_service = ep->base.type_of_service;
	ibx_connection_move(&link->connection, connection);
	ret = create_queues(link);
	if (ret) {
		ibx_connection_destroy_qp(&link->connection);
		ibx_connection_move(connection, &link->connection);
		ibx_sq_close(&link->sq);
		ibx_slab_destroy(link->inbox);
		free(link);
		return ret;
	}
	ibx_list_init(&link->replies);
	ibx_list_init(&link->unacked);
	ibx_list_init(&link->offers);
	ibx_list_init(&link->pulls);
	ibx_list_init(&link->atomics);
	ibx_list_init(&link->kept_offers);
	ibx_list_init(&link->starved);
	ibx_list_init(&link->held);
	link->plain = IBX_NOTHING_PLAIN;
	link->users = 1;
	peer->users++;
	ep->group.free_cqes -= inbox_size(ep);
	ibx_hash_add(&ep->links, &link->by_qp, link->sq.qp->qp_num);
	ibx_hash_add(&ep->stamps, &link->by_stamp, stamp);
	*created = link;
	return 0;
}

void ibx_link_put(struct ibx_link *link)
{
	if (--link->users)
		return;
	ibx_peer_put(link->peer);
	free(link);
}

void ibx_link_make_ready(struct ibx_link *link)
{
	link->state = IBX_LINK_READY;
	link->ep->base.statistics.connections_made++;
	link->patience = link->window / 2;
	/* With a place in the vector, its removal will close the link even if we never send. */
	ibx_peer_index(link->peer->base);
	link->peer->failures = link->peer->busy_count = 0;
	link->peer->waited = 0;
	link->peer->error = 0;
	ibx_list_leave(&link->peer->base->lost);
	ibx_link_schedule(link);
}

void ibx_link_break(struct ibx_link *link, int error)
{
	if (link->state == IBX_LINK_ENDED)
		return;
	if (!link->error)
		link->error = error;
	ibx_sq_halt(&link->sq);
}

void ibx_link_abandon(struct ibx_link *link, int error)
{
	link->deaf = true;
	link->plain = IBX_NOTHING_PLAIN;
	ibx_link_break(link, error);
}

void ibx_link_disbelieve(struct ibx_link *link, const char *what)
{
	ibx_warn(EP_DATA, "closing the connection to %s: it sent %s",
		 ibx_address_text(&link->peer->address), what);
	ibx_link_abandon(link, FI_ECONNRESET);
}

/* Some drivers discard the completions of a queue pair that is destroyed. */
static bool expects_completions(const struct ibx_link *link)
{
	bool may_have_flushed = link->state != IBX_LINK_DIALLING || link->connection.unanswered ||
				ibx_has_quirk(link->ep->base.domain->device, IBX_KEEPS_COMPLETIONS);

	return ibx_sq_is_draining(&link->sq) ||
	       (may_have_flushed && link->unposted < inbox_size(link->ep));
}

/* Whatever had arrived is delivered, and the device says which of our requests got through. */
static void settle_with_device(struct ibx_link *link)
{
	struct ibx_rdm *ep = link->ep;
	int64_t deadline =
		ibx_deadline(ep->poller.health.broken ? 0 : ep->base.domain->device->flush_timeout);

	/* ionic takes what has not been polled for flushed. */
	ibx_rdm_drain(ep);
	ibx_connection_hang_up(&link->connection);
	ibx_sq_stop(&link->sq);
	if (ep->srq && link->state != IBX_LINK_DIALLING)
		ibx_events_await_last_receive(link->sq.qp, &ep->drains_unheard);
	for (ibx_rdm_drain(ep); expects_completions(link) && ibx_now() < deadline;
	     ibx_rdm_drain(ep))
		sched_yield();
	if (!expects_completions(link))
		ibx_connection_reap_if_slow(&link->connection, ep->base.domain->device,
					    link->sq.timed_out);
	ibx_connection_close(&link->connection);
	link->sq.qp = NULL;
	ibx_rdm_drain(ep);
	ibx_link_return_buffers(link);
}

static void fail_waiting(struct ibx_list *list, int error)
{
	struct ibx_op *op;

	while ((op = ibx_op_first_waiting(list)))
		ibx_op_end_wait(op, error);
}

static void fail_work(struct ibx_link *link)
{
	ibx_sq_cancel(&link->sq, ibx_link_work_failed);
	ibx_burst_settle(link);
	if (link->injected_offers)
		ibx_link_note_loss(link, FI_SEND | FI_INJECT, link->error);
	IBX_LIST_FOREACH(at, &link->offers)
		ibx_hash_remove(&link->ep->offers,
				&ibx_container(at, struct ibx_op, waiting)->by_id);
	fail_waiting(&link->unacked, link->error);
	fail_waiting(&link->offers, link->error);
	fail_waiting(&link->pulls, link->error);
	fail_waiting(&link->atomics, link->error);
	ibx_link_fail_replies(link);
	ibx_receive_forget_link(link);
}

/* Requests that never started survive a link that never worked, or that closed by agreement. */
static void leave_peer(struct ibx_link *link, bool worked)
{
	struct ibx_peer *peer = link->peer;

	if (peer->link != link)
		return;
	peer->link = NULL;
	if (link->ep->closing)
		return;
	if (!worked || has_parted(link)) {
		if (peer->request_count)
			ibx_peer_dial_later(link->ep, peer);
		return;
	}
	ibx_peer_fail_requests(peer, ibx_link_unsent_error(link));
	if (link->peer_left)
		return;
	ibx_warn(EP_CTRL, "lost the connection to %s: %s", ibx_address_text(&peer->address),
		 fi_strerror(link->error));
	link->ep->base.statistics.connections_lost++;
	ibx_list_leave(&peer->base->lost);
	ibx_list_append(&link->ep->lost, &peer->base->lost);
	ibx_receive_fail_posted(link->ep, peer->sender, link->error);
}

void ibx_link_end(struct ibx_link *link, int error)
{
	struct ibx_rdm *ep = link->ep;
	bool worked;

	ibx_link_break(link, error);
	settle_with_device(link);
	worked = link->state == IBX_LINK_READY && (link->sq.head || link->our_ack || link->deaf);
	link->state = IBX_LINK_ENDED;
	fail_work(link);
	ibx_sq_close(&link->sq);
	ibx_slab_destroy(link->inbox);
	ep->group.free_cqes += inbox_size(ep);
	ep->packets_sent += ibx_link_sent(link);
	ep->packets_received += link->our_ack / IBX_ACK_STEP;
	ibx_hash_remove(&ep->links, &link->by_qp);
	ibx_hash_remove(&ep->stamps, &link->by_stamp);
	ep->link_cache[link->by_qp.key % IBX_LINK_CACHE] = NULL;
	ibx_list_leave(&link->starved);
	ibx_list_leave(&link->held);
	if (ep->own_answer == link)
		ep->own_answer = NULL;
	if (ep->chained == link)
		ibx_rdm_unchain(ep);
	leave_peer(link, worked);
	ibx_rdm_feed_starved(ep);
	ibx_link_put(link);
}

void ibx_link_retire(struct ibx_link *link)
{
	link->retiring = true;
	ibx_link_schedule(link);
}

void ibx_link_hear_bye(struct ibx_link *link, bool agreed)
{
	if (agreed ? link->bye_received || link->owes_stay :
		     !link->bye_sent || link->bye_received) {
		ibx_link_disbelieve(link, "a farewell out of turn");
	} else if (!agreed) {
		/* The peer is busy, and may be waiting for us. A later sweep asks again. */
		link->bye_sent = false;
		link->asks_again = true;
	} else if (!link->bye_sent && !is_idle(link)) {
		link->owes_stay = true;
		ibx_link_reply_bare(link, IBX_PACKET_STAY, 0);
	} else {
		link->bye_received = true;
		if (!link->bye_sent)
			say_bye(link);
	}
	ibx_link_schedule(link);
}

/* On iWARP the side that dialled has to send first. */
static bool may_probe(const struct ibx_link *link)
{
	return link->state == IBX_LINK_READY ||
	       (link->connection.established && !link->ep->base.domain->device->iwarp);
}

static bool is_awaited(const struct ibx_link *link)
{
	return !is_idle(link) || link->stalled || link->bye_sent || link->arriving ||
	       link->incomplete || link->sender->directed || !ibx_list_is_empty(&link->pulls) ||
	       link->state == IBX_LINK_ACCEPTED;
}

/* A host that vanishes says nothing, and its idle links would stay for ever. */
static bool is_due_a_probe(const struct ibx_link *link)
{
	return is_awaited(link) ||
	       link->silence % ibx_settings.peer_timeout < (uint64_t)ibx_sweep_interval();
}

/* The empty write that probes a silent link also retires the unsignaled work of an idle one. */
void ibx_link_sweep(struct ibx_link *link)
{
	struct ibx_send_queue *sq = &link->sq;
	bool silent = link->swept_tail == sq->tail && link->swept_ack == link->our_ack;

	if (link->ep->poller.health.broken)
		ibx_link_break(link, FI_EIO);
	link->silence = silent ? link->silence + ibx_sweep_interval() : 0;
	/* Its dialler may have gone before it could be probed. */
	if (link->state == IBX_LINK_ACCEPTED &&
	    link->silence > ibx_min(ibx_settings.connect_timeout, FIRST_PACKET_TIMEOUT_MS))
		ibx_link_break(link, FI_ETIMEDOUT);
	if (sq->stopped || !may_probe(link))
		return;
	if (!ibx_sq_used(sq))
		ibx_burst_settle(link);
	if (link->asks_again)
		ibx_link_retire(link);
	link->asks_again = false;
	link->swept_tail = sq->tail;
	link->swept_ack = link->our_ack;
	share_credits(link);
	if (ibx_sq_has_unsignaled_tail(sq) ||
	    (silent && !ibx_sq_used(sq) && is_due_a_probe(link))) {
		ibx_sq_probe(sq);
		link->swept_tail = sq->head;
		/*
		 * That has opened the window, and only the link's task knows whether it may be
		 * open.
		 */
		ibx_sq_end_allowance(sq);
		ibx_link_schedule(link);
	}
	if (link->first_parked)
		ibx_link_schedule(link);
	if (sq->charged - sq->head > sq->unsignaled_limit)
		ibx_sq_end_allowance(sq);
}
