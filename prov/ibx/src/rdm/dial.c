// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/dial.h"

#include "log.h"
#include "rdm/alias.h"
#include "rdm/queue.h"
#include "rdm/route.h"
#include "settings.h"

enum {
	/* For failures that are neither a refusal nor silence. */
	ATTEMPT_LIMIT = 8,
	/* How long the loser of a crossing waits for the winner's request before it dials again. */
	CROSSED_WAIT_MS = 100,
};

static void back_off(struct ibx_dialling *dialling, unsigned int *count)
{
	int64_t pause = ibx_backoff((*count)++);

	dialling->at = ibx_now() + pause;
	dialling->waited += pause;
}

/* Whether receives name the peer and it has been lost, so that they depend on its return. */
static bool is_missed(const struct ibx_session *session)
{
	return session == &ibx_peer_of(session)->first && session->inflow.sender->directed &&
	       !ibx_list_is_empty(&ibx_peer_of(session)->lost);
}

static void give_up(struct ibx_session *session, int error)
{
	struct ibx_dialling *dialling = &session->dialling;

	if (session->is_shm && ibx_route_fall_back(session, error)) {
		ibx_session_dial_soon(session->twin);
		return;
	}
	ibx_warn(EP_CTRL, "cannot connect to %s: %s",
		 ibx_address_text(&session->inflow.peer->address), fi_strerror(error));
	dialling->error = session->request_count ? 0 : error;
	back_off(dialling, &dialling->failures);
	dialling->waited = dialling->busy_count = 0;
	ibx_requests_fail(session, error);
	if (!session->is_shm) {
		ibx_route_fail_followers(session, error);
		ibx_route_forget(session);
	}
	if (is_missed(session))
		ibx_receives_fail(session->inflow.ep, session->inflow.sender, error);
}

static bool may_pass(struct ibx_session *session, const struct ibx_link *link)
{
	struct ibx_wire_detour detour;

	if (session->dialling.failures >= ATTEMPT_LIMIT)
		return false;
	memcpy(&detour, &link->hello, sizeof(detour));
	return link->dial_failure == IBX_DIAL_MAY_PASS ||
	       (link->dial_failure == IBX_DIAL_ELSEWHERE &&
		ibx_alias_take_detour(session, detour.host));
}

void ibx_session_note_failed_dial(struct ibx_session *session, const struct ibx_link *link)
{
	struct ibx_dialling *dialling = &session->dialling;

	dialling->waited = link->waited;
	if (link->dial_failure == IBX_DIAL_CROSSED)
		dialling->at = ibx_now() + CROSSED_WAIT_MS;
	else if (link->dial_failure == IBX_DIAL_PEER_BUSY)
		back_off(dialling, &dialling->busy_count);
	else if (may_pass(session, link))
		back_off(dialling, &dialling->failures);
	else
		give_up(session, link->dial_error);
}

bool ibx_rdm_may_reach(const union ibx_address *address)
{
	if (ibx_settings_allow(IBX_TRANSPORT_RC) || ibx_address_is_local(address))
		return true;
	ibx_warn(EP_CTRL, "%s is on another host, and FI_IBX_TRANSPORTS leaves out rc",
		 ibx_address_text(address));
	return false;
}

int ibx_session_start_link(struct ibx_session *session, uint32_t features)
{
	struct ibx_rdm *ep = ibx_rdm_of(session);
	struct ibx_transport *transport = session->is_shm ? &ep->shm.transport : &ep->rc.transport;
	struct ibx_dial dial = { transport->name,
				 session->inflow.peer->address,
				 { .context = session->context, .features = features },
				 session->dialling.waited,
				 ibx_av_size(ep->receiver.peers.av) };
	struct ibx_link *link;
	int ret;

	if (!ibx_rdm_may_reach(&dial.to))
		return -FI_EHOSTUNREACH;
	ibx_alias_route(session, &dial);
	ibx_address_set_port(&dial.to, ibx_address_port(&dial.to) + session->context);
	ret = transport->ops->dial(transport, &dial, &link);
	if (ret)
		return ret;
	ibx_session_attach(session, link);
	/* The address may have been removed while its requests were in the twin's queue. */
	if (session->twin && !session->inflow.peer->places)
		ibx_link_retire(link);
	return 0;
}

void ibx_session_dial_later(struct ibx_session *session)
{
	struct ibx_rdm *ep = ibx_rdm_of(session);

	ibx_list_move(&ep->dialling_later, &session->dialling.later);
	ep->next_dial = ibx_min(ep->next_dial, session->dialling.at);
	ibx_alarm_set(&ep->rc.ticker.alarm, ep->next_dial);
}

void ibx_session_dial_soon(struct ibx_session *session)
{
	if (session->link || !session->request_count)
		return;
	ibx_session_dial_later(session);
	ibx_ticker_attend(&ibx_rdm_of(session)->rc.ticker);
}

void ibx_session_dial(struct ibx_session *session)
{
	int ret;

	if (session->link || ibx_rdm_is_closing(ibx_rdm_of(session)))
		return;
	if (ibx_now() < session->dialling.at) {
		ibx_session_dial_later(session);
		return;
	}
	session->inflow.peer->users++;
	ret = ibx_session_start_link(session, 0);
	if (ret)
		give_up(session, -ret);
	ibx_peer_put(session->inflow.peer);
}

void ibx_rdm_dial_lost(struct ibx_rdm *ep)
{
	IBX_LIST_FOREACH(at, &ep->lost) {
		struct ibx_rdm_peer *peer = ibx_container(at, struct ibx_rdm_peer, lost);

		if (is_missed(&peer->first) && !ibx_peer_has_link(peer))
			ibx_session_dial_later(&peer->first);
	}
}

int64_t ibx_rdm_dial_due(struct ibx_rdm *ep, int64_t now)
{
	struct ibx_session *session;
	struct ibx_list all;

	if (now < ep->next_dial)
		return ep->next_dial;
	ep->next_dial = IBX_NEVER;
	ibx_list_init(&all);
	ibx_list_splice(&all, &ep->dialling_later);
	while ((session = ibx_list_first(&all, struct ibx_session, dialling.later))) {
		ibx_list_leave(&session->dialling.later);
		if (session->dialling.at > now)
			ibx_session_dial_later(session);
		else if (session->request_count || is_missed(session))
			ibx_session_dial(session);
	}
	return ep->next_dial;
}
