// SPDX-License-Identifier: BSD-2-Clause
/*
 * Closing without loss. A peer is *owed* the transmits that were promised (ibx_rdm_is_promise()),
 * and the answers that its own operations wait for. Those are waited for as long as it lives.
 * Anything else gets a short time of grace.
 */
#include <poll.h>

#include "clock.h"
#include "log.h"
#include "rdm/receive.h"
#include "rdm/rendezvous.h"
#include "rdm/transmit.h"
#include "settings.h"

enum {
	NAP_MS = 1,
	/* For the LEAVE, without which the peer takes the link for lost. */
	GRACE_MS = 250,
	/* For the operations of a context, which otherwise take their link with them. */
	DIRECTION_GRACE_MS = 1000,
};

/* What one look at all links has found. */
struct survey {
	/* The wait has lasted longer than the peer timeout. */
	bool is_long;
	size_t owing, unfinished;
};

void ibx_link_note_loss(struct ibx_link *link, uint32_t flags, int error)
{
	struct ibx_rdm *ep = link->ep;

	if ((ep->closing || ep->dormant & FI_SEND) && ibx_rdm_is_promise(ep, flags) &&
	    !link->peer_left && !ep->broken_promise)
		ep->broken_promise = error == FI_ECANCELED ? FI_ETIMEDOUT : error;
}

static int take_verdict(struct ibx_rdm *ep)
{
	int error = ep->broken_promise;

	ep->broken_promise = 0;
	return error ? ibx_fail(error, EP_CTRL, "closing with data that a peer has not taken: %s",
				fi_strerror(error)) :
		       0;
}

static bool is_working(const struct ibx_link *link)
{
	return link->state == IBX_LINK_READY && !link->sq.stopped;
}

static bool carries_promise(const struct ibx_link *link)
{
	const struct ibx_send_queue *sq = &link->sq;

	for (uint64_t index = sq->tail; index != sq->head; index++)
		if (ibx_rdm_is_promise(link->ep, ibx_work_flags(&sq->slots[index & sq->mask].work)))
			return true;
	return false;
}

static void count_link(struct survey *survey, const struct ibx_link *link, bool owes,
		       bool unfinished)
{
	survey->owing +=
		owes && !(survey->is_long && ibx_resident_needs_caller(link->peer_incarnation));
	survey->unfinished += unfinished;
}

/* The peers' operations wait for our answers; the rest of the replies were for our own receives. */
static void keep_answers(struct ibx_hash_node *node, void *unused)
{
	struct ibx_link *link = ibx_link_by_qp(node);

	link->plain = IBX_NOTHING_PLAIN;
	IBX_LIST_FOREACH(at, &link->replies) {
		struct ibx_op *op = ibx_container(at, struct ibx_op, queued);

		if (op->header.type != IBX_PACKET_DONE && op->header.type != IBX_PACKET_RESULT) {
			ibx_list_remove(at);
			ibx_op_release(op, FI_ECANCELED, 0);
		}
	}
	ibx_offers_fill(link);
	ibx_link_pump(link);
	link->lingers = !ibx_list_is_empty(&link->replies);
}

static void drop_requests(struct ibx_peer *peer, void *unused)
{
	ibx_peer_fail_requests(peer, FI_ECANCELED);
	ibx_peer_free_if_unused(peer);
}

/* The direction of the application's call that an operation serves, or 0 for an answer. */
static uint32_t direction_of_op(const struct ibx_op *op)
{
	if (op->active)
		return FI_TRANSMIT;
	return op->finish == ibx_op_finish_transmit ? 0 : FI_RECV;
}

static uint32_t direction_of_work(const struct ibx_work *work)
{
	const struct ibx_op *op = ibx_work_op(work);

	if (op)
		return direction_of_op(op);
	return work->kind == IBX_WORK_NONE ? 0 : FI_TRANSMIT;
}

/* The other direction's work does not count: it may never let up. */
static bool has_orphans(const struct ibx_link *link)
{
	const struct ibx_send_queue *sq = &link->sq;
	uint32_t busy = link->active ? FI_TRANSMIT : 0;

	if (link->arriving || !ibx_list_is_empty(&link->pulls))
		busy |= FI_RECV;
	IBX_LIST_FOREACH(at, &link->replies)
		busy |= direction_of_op(ibx_container(at, struct ibx_op, queued));
	for (uint64_t index = sq->tail; index != sq->head; index++)
		busy |= direction_of_work(&sq->slots[index & sq->mask].work);
	return busy & link->ep->dormant;
}

static void drain(struct ibx_hash_node *node, void *arg)
{
	struct ibx_link *link = ibx_link_by_qp(node);
	struct survey *survey = arg;

	if (!is_working(link) || !has_orphans(link))
		return;
	if (link->ep->dormant & FI_SEND)
		ibx_offers_fill(link);
	if (ibx_sq_has_unsignaled_tail(&link->sq))
		ibx_sq_probe(&link->sq);
	ibx_link_pump(link);
	count_link(survey, link,
		   link->ep->dormant & FI_SEND && (carries_promise(link) || link->injected_offers),
		   ibx_sq_used(&link->sq));
}

/* The last packet says that we leave. */
static void leave(struct ibx_hash_node *node, void *survey)
{
	struct ibx_link *link = ibx_link_by_qp(node);
	struct ibx_send_queue *sq = &link->sq;
	bool has_more;

	if (!is_working(link))
		return;
	ibx_link_pump(link);
	has_more = !link->left && !ibx_list_is_empty(&link->replies);
	if (link->left)
		ibx_sq_service(sq);
	else if (!has_more)
		link->left = !ibx_link_send_uncounted(link, IBX_PACKET_LEAVE);
	if (link->left && link->ack_awaited) {
		link->ack_awaited = false;
		link->answered = sq->head;
	}
	if (ibx_sq_has_unsignaled_tail(sq))
		ibx_sq_probe(sq);
	count_link(survey, link,
		   has_more || link->ack_awaited || sq->tail < link->answered ||
			   carries_promise(link),
		   !link->left || ibx_sq_used(sq));
}

static void flush(struct ibx_rdm *ep, void (*step)(struct ibx_hash_node *node, void *survey),
		  int grace)
{
	int64_t began = ibx_now(), deadline = began + grace;
	struct pollfd events[IBX_ENGINE_FDS];
	bool was_owing = false;

	for (int i = 0; i < ep->engine.fd_count; i++)
		events[i] = (struct pollfd){ .fd = ep->engine.fds[i], .events = POLLIN };
	for (;;) {
		bool may_sleep = !ep->engine.arm(&ep->engine);
		int64_t now = ibx_now();
		struct survey survey = { .is_long =
						 now - began > (int64_t)ibx_settings.peer_timeout };
		int nap;

		ibx_hash_visit(&ep->links, step, &survey);
		if (survey.owing || was_owing)
			deadline = now + grace;
		was_owing = survey.owing;
		if (!survey.owing && (!survey.unfinished || now >= deadline))
			return;
		/* A thread that drives the context's partner may take the event first. */
		nap = ep->closing ? deadline - now : NAP_MS;
		/* Other endpoints of the domain may be the peers, driven by other threads. */
		ibx_unlock(ep->base.lock);
		poll(events, ep->engine.fd_count, may_sleep ? nap : 0);
		ibx_lock(ep->base.lock);
	}
}

static void end_link(struct ibx_hash_node *node, void *unused)
{
	ibx_link_end(ibx_link_by_qp(node), FI_ECANCELED);
}

int ibx_rdm_close_links(struct ibx_rdm *ep)
{
	ibx_peers_visit(ep, drop_requests, NULL);
	ibx_hash_visit(&ep->links, keep_answers, NULL);
	flush(ep, leave, GRACE_MS);
	ibx_hash_visit(&ep->links, end_link, NULL);
	return take_verdict(ep);
}

/* Nothing but the end of its link takes an operation back from the peer. */
static void end_if_busy(struct ibx_hash_node *node, void *unused)
{
	struct ibx_link *link = ibx_link_by_qp(node);

	if (has_orphans(link))
		ibx_link_end(link, FI_ECONNRESET);
}

int ibx_rdm_close_direction(struct ibx_rdm *ep, uint64_t direction)
{
	uint32_t calls = ibx_rdm_calls_in(direction);
	bool was_enabled = !(ep->dormant & calls);

	if (was_enabled)
		ibx_endpoint_detach(&ep->base, &ep->engine, direction);
	ibx_endpoint_unbind(&ep->base, direction);
	ep->dormant |= calls;
	ibx_peers_reopen(ep);
	if (!was_enabled)
		return 0;
	if (direction == FI_RECV) {
		ibx_receives_free(ep);
		ibx_claims_free(ep);
	}
	flush(ep, drain, DIRECTION_GRACE_MS);
	ibx_hash_visit(&ep->links, end_if_busy, NULL);
	/* A multi-receive buffer may have ended only now, and would open the fast path. */
	if (direction == FI_RECV)
		ibx_receives_free(ep);
	else
		ibx_peers_visit(ep, drop_requests, NULL);
	return take_verdict(ep);
}
