// SPDX-License-Identifier: BSD-2-Clause
/* Making links: the handshake, crossed and repeated requests, and dialling again. */

#include "clock.h"
#include "log.h"
#include "rdm/alias.h"
#include "rdm/receive.h"
#include "rdm/transmit.h"
#include "verbs/waiting.h"
#include "verbs/wildcard.h"

enum {
	/* For failures that are neither a refusal nor silence. */
	ATTEMPT_LIMIT = 8,
	/* How long the loser of a crossing waits for the winner's request before it dials again. */
	CROSSED_WAIT_MS = 100,
	/* InfiniBand's reason for refusing a queue pair number that is still in time-wait. */
	REJECT_STALE = 10,
	/* The kernel cuts this down to net.rdma_ucm.max_backlog. */
	BACKLOG = 65536,
};

static struct ibx_hello make_hello(struct ibx_rdm *ep, enum ibx_verdict verdict)
{
	struct ibx_flush_word flush = ibx_domain_flush_word(ep->base.domain);
	struct ibx_hello hello = {
		.magic = IBX_RDM_MAGIC,
		.version = IBX_RDM_VERSION,
		.verdict = verdict,
		.features = IBX_FEATURE_OFFERS_ONLY | (flush.address ? IBX_FEATURE_FLUSH_PAGE : 0) |
			    (ep->base.caps & FI_RMA_EVENT ? IBX_FEATURE_NOTICES : 0),
		.incarnation = ep->incarnation,
		.serial = ++ep->next_serial,
		.flush_key = flush.key,
		.payload_size = IBX_RDM_EAGER_SIZE,
		.window = ep->window,
		.port = ibx_address_port(&ep->name),
		.own_context = ep->context,
	};

	ibx_flush_page_write(hello.flush_page, flush.address);
	return hello;
}

static struct ibx_hello read_hello(const struct ibx_cm_event *event)
{
	struct ibx_hello hello;

	memcpy(&hello, event->hello, sizeof(hello));
	return hello;
}

/* Why we cannot work with the sender, or NULL. */
static const char *objection(const struct ibx_rdm *ep, const struct ibx_hello *hello)
{
	if (hello->magic != IBX_RDM_MAGIC)
		return "it is not an ibx RDM endpoint";
	if (!hello->version)
		return "it speaks no version of the protocol";
	if (hello->context != ep->context)
		return "it wants another context than the one at this port";
	if (hello->payload_size < IBX_RDM_EAGER_SIZE)
		return "its receive buffers are too small";
	if (hello->window < 2 || hello->window > IBX_WINDOW_LIMIT || !hello->port)
		return "its window or its port is out of range";
	return NULL;
}

static struct ibx_hello for_link(struct ibx_hello hello, const struct ibx_link *link)
{
	hello.context = link->peer->context;
	hello.stamp = link->by_stamp.key;
	return hello;
}

static void take_terms(struct ibx_link *link, const struct ibx_hello *hello)
{
	link->credits = link->window = ibx_min(link->ep->window, hello->window);
	link->sq.flush.key = hello->flush_key;
	if (hello->features & IBX_FEATURE_FLUSH_PAGE)
		link->sq.flush.address = ibx_flush_page_read(hello->flush_page);
	link->notifies = hello->features & IBX_FEATURE_NOTICES;
	link->hold.takes_rations = hello->features & IBX_FEATURE_OFFERS_ONLY;
	link->their_stamp = hello->stamp;
	link->peer_incarnation = hello->incarnation;
	link->peer_serial = hello->serial;
}

static void back_off(struct ibx_peer *peer, unsigned int *count)
{
	int64_t pause = ibx_waiting_pause((*count)++);

	peer->dial_at = ibx_now() + pause;
	peer->waited += pause;
}

static void give_up(struct ibx_rdm *ep, struct ibx_peer *peer, int error)
{
	ibx_warn(EP_CTRL, "cannot connect to %s: %s", ibx_address_text(&peer->address),
		 fi_strerror(error));
	peer->error = peer->request_count ? 0 : error;
	back_off(peer, &peer->failures);
	peer->waited = peer->busy_count = 0;
	ibx_peer_fail_requests(peer, error);
	if (!ibx_list_is_empty(&peer->lost))
		ibx_receive_fail_posted(ep, peer->sender, error);
}

static bool is_final(const struct ibx_peer *peer, const struct ibx_cm_event *event)
{
	struct ibx_hello hello = read_hello(event);

	if (event->status == -ETIMEDOUT)
		return true;
	if (event->error == FI_ECONNREFUSED && event->status != REJECT_STALE &&
	    (hello.magic != IBX_RDM_MAGIC || hello.verdict != IBX_VERDICT_BUSY))
		return true;
	return event->error == FI_EHOSTUNREACH || event->error == FI_ENODEV ||
	       peer->failures >= ATTEMPT_LIMIT;
}

static bool follows_detour(struct ibx_peer *peer, const struct ibx_cm_event *event)
{
	struct ibx_wire_detour detour;

	memcpy(&detour, event->hello, sizeof(detour));
	return detour.magic == IBX_RDM_MAGIC && detour.verdict == IBX_VERDICT_ELSEWHERE &&
	       peer->failures < ATTEMPT_LIMIT && ibx_alias_take_detour(peer, detour.host);
}

/* Unless it gives up, the peer's requests dial again at the time that this sets. */
static void dial_failed(struct ibx_link *link, const struct ibx_cm_event *event)
{
	struct ibx_hello hello = read_hello(event);
	struct ibx_peer *peer = link->peer;
	struct ibx_rdm *ep = link->ep;

	peer->waited = link->connection.waited;
	if (hello.magic == IBX_RDM_MAGIC && hello.verdict == IBX_VERDICT_CROSSED)
		peer->dial_at = ibx_now() + CROSSED_WAIT_MS;
	else if (ibx_waiting_may_be_busy(&link->connection, ep->base.domain->device, event))
		back_off(peer, &peer->busy_count);
	else if (!follows_detour(peer, event) && is_final(peer, event))
		give_up(ep, peer, event->error);
	else
		back_off(peer, &peer->failures);
}

static void end_attempt(struct ibx_link *link, const struct ibx_cm_event *event)
{
	if (link->state == IBX_LINK_DIALLING && link->peer->link == link)
		dial_failed(link, event);
	ibx_link_end(link, event->error);
}

static void establish(struct ibx_link *link, const struct ibx_cm_event *event)
{
	struct ibx_hello hello = read_hello(event);
	const char *why = objection(link->ep, &hello);

	if (!why && hello.version > IBX_RDM_VERSION)
		why = "it chose a version that we did not offer";
	if (why) {
		ibx_warn(EP_CTRL, "leaving %s: %s", ibx_address_text(&link->peer->address), why);
		end_attempt(link, &(struct ibx_cm_event){ IBX_CM_ENDED, .error = FI_ECONNREFUSED });
		return;
	}
	take_terms(link, &hello);
	ibx_link_make_ready(link);

	ibx_link_reply_bare(link, IBX_PACKET_PING, IBX_PACKET_ACK_NOW);
}

static void handle_link_event(struct ibx_connection *connection, const struct ibx_cm_event *event)
{
	struct ibx_link *link = ibx_container(connection, struct ibx_link, connection);

	ibx_rdm_attend(link->ep);
	link->sq.peer_closed |= event->error == FI_ECONNRESET;
	if (event->type == IBX_CM_ENDED)
		end_attempt(link, event);
	else if (link->state == IBX_LINK_DIALLING && link->peer->link == link)
		establish(link, event);
	else if (link->state == IBX_LINK_DIALLING)
		ibx_link_end(link, FI_ECONNRESET);
}

/*
 * A host has some 28,000 ports to hand out, and its ranks may have more connections than that.
 * iWARP's are TCP's, which cannot use the same two ports again at once.
 */
static int bind_origin(struct ibx_rdm *ep, struct ibx_connection *connection,
		       union ibx_address source)
{
	int ret;

	connection->shares_port = !ep->base.domain->device->iwarp;
	ibx_address_set_port(&source, connection->shares_port && ep->links.count ? ep->origin : 0);
	ret = ibx_connection_bind(connection, &ep->channel, &source);
	if (ret == -FI_EADDRINUSE) {
		ibx_address_set_port(&source, 0);
		ret = ibx_connection_bind(connection, &ep->channel, &source);
	}
	if (ret)
		return ret;
	source = ibx_connection_name(connection);
	ep->origin = ibx_address_port(&source);
	return 0;
}

static union ibx_address address_of_context(union ibx_address name, uint8_t context)
{
	ibx_address_set_port(&name, ibx_address_port(&name) + context);
	return name;
}

static int dial(struct ibx_rdm *ep, struct ibx_peer *peer)
{
	struct ibx_connection connection = { .handle = handle_link_event };
	struct ibx_hello hello = make_hello(ep, IBX_VERDICT_NONE);
	union ibx_address from = ep->name, to = peer->address;
	struct ibx_link *link;
	int ret;

	ibx_alias_route(peer, &from, &to, &hello);
	to = address_of_context(to, peer->context);
	if ((ret = bind_origin(ep, &connection, from)) ||
	    (ret = ibx_link_create(&link, ep, peer, &connection))) {
		ibx_connection_close(&connection);
		return ret;
	}
	hello = for_link(hello, link);
	ep->channel.crowd = ibx_av_size(ep->av);
	link->connection.waited = peer->waited;
	ret = ibx_connection_dial(&link->connection, &to, &hello, sizeof(hello));
	if (ret) {
		ibx_link_end(link, -ret);
		return ret;
	}
	peer->link = link;
	ibx_rdm_attend(ep);
	return 0;
}

void ibx_peer_dial_later(struct ibx_rdm *ep, struct ibx_peer *peer)
{
	ibx_list_leave(&peer->dialling_later);
	ibx_list_append(&ep->dialling_later, &peer->dialling_later);
	ibx_alarm_set(&ep->poller.alarm, peer->dial_at);
}

void ibx_peer_dial(struct ibx_rdm *ep, struct ibx_peer *peer)
{
	int64_t now = ibx_now();
	int ret;

	if (peer->link || ep->closing)
		return;
	if (now < peer->dial_at) {
		ibx_peer_dial_later(ep, peer);
		return;
	}

	peer->users++;
	ret = dial(ep, peer);
	if (ret)
		give_up(ep, peer, -ret);
	ibx_peer_put(peer);
}

void ibx_rdm_dial_lost(struct ibx_rdm *ep)
{
	IBX_LIST_FOREACH(at, &ep->lost) {
		struct ibx_peer *peer = ibx_container(at, struct ibx_peer, lost);

		if (peer->sender->directed && !ibx_peer_has_link(peer))
			ibx_peer_dial_later(ep, peer);
	}
}

int64_t ibx_rdm_dial_due(struct ibx_rdm *ep, int64_t now)
{
	int64_t next = IBX_NEVER;
	struct ibx_list due;

	ibx_list_init(&due);
	IBX_LIST_FOREACH(at, &ep->dialling_later) {
		struct ibx_peer *peer = ibx_container(at, struct ibx_peer, dialling_later);

		if (peer->dial_at > now) {
			next = ibx_min(next, peer->dial_at);
			continue;
		}
		ibx_list_remove(at);
		ibx_list_append(&due, at);
	}
	while (!ibx_list_is_empty(&due)) {
		struct ibx_peer *peer = ibx_container(due.next, struct ibx_peer, dialling_later);

		ibx_list_leave(&peer->dialling_later);
		if (peer->request_count ||
		    (peer->sender->directed && !ibx_list_is_empty(&peer->lost)))
			ibx_peer_dial(ep, peer);
	}
	return next;
}

/* Both sides see the same order, whatever they know each other by, and the higher address wins. */
static bool wins_crossing(const struct ibx_rdm *ep, const struct ibx_connection *request,
			  const struct ibx_hello *hello)
{
	union ibx_address ours = ibx_connection_name(request),
			  theirs = ibx_connection_peer(request);
	int order;

	ibx_address_set_port(&ours, ibx_address_port(&ep->name));
	ibx_address_set_port(&theirs, hello->port);
	order = ibx_address_compare(&ours, &theirs);
	return (order ? order : ep->context - hello->own_context) > 0;
}

/* Decides between a request and the link that its sender already has with us. */
static enum ibx_verdict make_way(struct ibx_rdm *ep, struct ibx_peer *peer,
				 const struct ibx_connection *request,
				 const struct ibx_hello *hello)
{
	struct ibx_link *link = peer->link;

	if (!link)
		return IBX_VERDICT_NONE;
	if (link->state == IBX_LINK_DIALLING) {
		if (wins_crossing(ep, request, hello))
			return IBX_VERDICT_CROSSED;
		/* To withdraw a request on iWARP blocks until it is answered. So it is left to
		 * lose. */
		if (link->connection.dials_once && link->connection.step == IBX_DIAL_REQUEST) {
			peer->link = NULL;
			ibx_peer_dial_later(ep, peer);
			return IBX_VERDICT_NONE;
		}
	} else if (link->peer_incarnation == hello->incarnation &&
		   link->peer_serial > hello->serial) {
		/* The loser's request from such a crossing, arriving late. */
		return IBX_VERDICT_CROSSED;
	}
	/* Otherwise the peer has restarted, or lost its end of the link. */
	ibx_link_end(link, FI_ECONNRESET);
	return IBX_VERDICT_NONE;
}

static enum ibx_verdict admit(struct ibx_rdm *ep, struct ibx_peer *peer,
			      struct ibx_connection *connection, const struct ibx_hello *theirs)
{
	/* Through an alias, the two ends belong to different peers. */
	bool self = theirs->incarnation == ep->incarnation && !peer->side &&
		    !(peer->base->alias && peer->base->alias->side) &&
		    !ibx_address_compare(&peer->address, &ep->name);
	enum ibx_verdict verdict = self ? IBX_VERDICT_NONE : make_way(ep, peer, connection, theirs);
	struct ibx_link *link;
	struct ibx_hello ours;

	if (verdict)
		return verdict;
	/* Only the end of the old one makes sure that the writes which it took are in memory. */
	if (self && ep->own_answer)
		ibx_link_end(ep->own_answer, FI_ECONNRESET);
	if (ibx_link_create(&link, ep, peer, connection))
		return IBX_VERDICT_BUSY;
	link->state = IBX_LINK_ACCEPTED;
	take_terms(link, theirs);
	*(self ? &ep->own_answer : &peer->link) = link;
	ours = for_link(make_hello(ep, IBX_VERDICT_NONE), link);
	if (ibx_connection_accept(&link->connection, &ours, sizeof(ours)))
		ibx_link_end(link, FI_ECONNRESET);
	return IBX_VERDICT_NONE;
}

static void send_elsewhere(const struct ibx_rdm *ep, struct rdma_cm_id *request)
{
	struct ibx_wire_detour detour = {
		IBX_RDM_MAGIC, IBX_RDM_VERSION, IBX_VERDICT_ELSEWHERE, 0, { 0 }
	};

	memcpy(detour.host, ibx_address_host(&ep->name), ibx_address_host_size(&ep->name));
	ibx_connection_refuse(request, &detour, sizeof(detour));
}

static void handle_request(struct ibx_connection *listener, const struct ibx_cm_event *event)
{
	struct ibx_rdm *ep = ibx_container(listener, struct ibx_rdm, listener);
	struct ibx_connection connection = { .handle = handle_link_event };
	struct ibx_hello hello = read_hello(event);
	enum ibx_verdict verdict = IBX_VERDICT_BUSY;
	const char *why = objection(ep, &hello);
	union ibx_address address;
	struct ibx_peer *peer;

	if (event->type != IBX_CM_REQUEST) {
		ibx_warn(EP_CTRL, "the endpoint has stopped listening: %s",
			 fi_strerror(event->error));
		ep->poller.health.broken |= event->error == FI_ENODEV;
		return;
	}
	ibx_rdm_attend(ep);
	ibx_connection_adopt(&connection, event);
	address = ibx_connection_peer(&connection);
	ibx_address_set_port(&address, hello.port);
	if (why) {
		ibx_warn(EP_CTRL, "refusing %s: %s", ibx_address_text(&address), why);
		verdict = IBX_VERDICT_INCOMPATIBLE;
	} else if (!ibx_wildcard_admits(listener, event->id)) {
		verdict = IBX_VERDICT_INCOMPATIBLE;
	} else if (event->id->verbs != ep->base.domain->device->cm_context &&
		   ibx_wildcard_listens(listener)) {
		send_elsewhere(ep, event->id);
		return;
	} else if ((peer = ibx_alias_get_caller(ep, &connection, &hello))) {
		verdict = admit(ep, peer, &connection, &hello);
		ibx_peer_put(peer);
	}
	if (verdict) {
		hello = make_hello(ep, verdict);
		ibx_connection_refuse(connection.id, &hello, sizeof(hello));
	}
}

int ibx_rdm_bind(struct ibx_rdm *ep, const union ibx_address *listening)
{
	union ibx_address own = address_of_context(*listening, ep->context);
	int ret;

	ep->listener.handle = handle_request;
	ep->listener.listens = ep->listener.one_family = true;
	if (ibx_rdm_listens(ep) && (ret = ibx_connection_rebind(&ep->listener, &ep->channel, &own)))
		return ret;
	own = ep->context ? *listening : ibx_connection_name(&ep->listener);
	return ibx_endpoint_source(ep->base.domain, &own, sizeof(own), &ep->name);
}

int ibx_rdm_listen(struct ibx_rdm *ep)
{
	return ibx_rdm_listens(ep) ? ibx_connection_listen(&ep->listener, BACKLOG) : 0;
}
