// SPDX-License-Identifier: BSD-2-Clause
#include "dgram/peer.h"

#include <inttypes.h>
#include <string.h>

#include "log.h"
#include "settings.h"
#include "verbs/wildcard.h"

/* Routes */

void ibx_dgram_free_routes(struct ibx_dgram *ep)
{
	IBX_LIST_FOREACH(at, &ep->retired_routes) {
		struct ibx_route *route = (struct ibx_route *)at;

		if (route->used_until > ep->sq.tail && ep->holder.id)
			continue;
		ibx_list_remove(at);
		ibx_result("ibv_destroy_ah", ibv_destroy_ah(route->handle));
		free(route);
	}
}

static void retire_route(struct ibx_dgram *ep, struct ibx_dgram_peer *peer)
{
	if (peer->route)
		ibx_list_append(&ep->retired_routes, &peer->route->list);
	peer->route = NULL;
	ibx_list_leave(&peer->ready);
}

static struct ibx_dgram_hello read_hello(const struct ibx_cm_event *event)
{
	struct ibx_dgram_hello hello;

	memcpy(&hello, event->hello, sizeof(hello));
	return hello;
}

static int take_route(struct ibx_dgram *ep, struct ibx_dgram_peer *peer,
		      const struct ibx_cm_event *answer)
{
	struct ibx_dgram_hello hello = read_hello(answer);
	struct ibv_ah_attr path = answer->route.ah_attr;
	struct ibx_route *route;
	int ret;

	if (hello.magic != IBX_DGRAM_MAGIC || hello.version != IBX_DGRAM_VERSION)
		return ibx_fail(FI_ECONNREFUSED, EP_CTRL,
				"%s is no datagram endpoint of ibx's, or speaks another version",
				ibx_address_text(&peer->address));
	route = malloc(sizeof(*route));
	if (!route)
		return -FI_ENOMEM;
	*route = (struct ibx_route){ .handle = ibv_create_ah(ep->base.domain->pd, &path),
				     .qp_number = answer->route.qp_num,
				     .qkey = answer->route.qkey,
				     .incarnation = hello.incarnation };
	if (!route->handle) {
		ret = ibx_errno("ibv_create_ah");
		free(route);
		return ret;
	}
	retire_route(ep, peer);
	peer->route = route;
	peer->inject_waits = false;
	if (peer->send_count)
		ibx_list_append(&ep->ready_peers, &peer->ready);
	return 0;
}

/* Sends that wait */

void ibx_dgram_release_send(struct ibx_dgram *ep, struct ibx_dgram_op *send)
{
	if (!--send->peer->send_count)
		ibx_list_leave(&send->peer->ready);
	ibx_list_remove(&send->list);
	ibx_hash_remove(&ep->sends_by_context, &send->by_context);
	free(send);
}

static void fail_send(struct ibx_dgram *ep, struct ibx_dgram_op *send, int error)
{
	if (error)
		ibx_endpoint_fail_work(&ep->base, send->context, send->flags, error, 0);
	ibx_dgram_release_send(ep, send);
}

static void fail_sends(struct ibx_dgram *ep, struct ibx_dgram_peer *peer, int error)
{
	IBX_LIST_FOREACH(at, &peer->sends)
		fail_send(ep, (struct ibx_dgram_op *)at, error);
}

void ibx_dgram_peers_cancel(struct ibx_dgram *ep, const void *context)
{
	struct ibx_hash_node *node = ibx_hash_find(&ep->sends_by_context, (uintptr_t)context);

	if (node)
		fail_send(ep, ibx_container(node, struct ibx_dgram_op, by_context), FI_ECANCELED);
}

/* Asking and answering */

static struct ibx_dgram_hello own_hello(const struct ibx_dgram *ep)
{
	return (struct ibx_dgram_hello){ IBX_DGRAM_MAGIC, IBX_DGRAM_VERSION, 0, ep->incarnation };
}

void ibx_dgram_answer(struct ibx_connection *listener, const struct ibx_cm_event *event)
{
	struct ibx_dgram *ep = ibx_dgram_of(listener->channel);
	struct ibx_dgram_hello theirs = read_hello(event);
	struct ibx_dgram_answer ours = { .hello = own_hello(ep) };
	const struct rdma_cm_id *own = ep->holder.id;

	if (ibx_wildcard_listens(listener))
		memcpy(ours.host, ibx_address_host(&ep->name), ibx_address_host_size(&ep->name));
	if (event->type != IBX_CM_REQUEST) {
		ep->poller.health.broken |= event->error == FI_ENODEV;
	} else if (theirs.magic != IBX_DGRAM_MAGIC || theirs.version < IBX_DGRAM_VERSION) {
		ibx_warn(EP_CTRL,
			 "refusing a request that is not from a datagram endpoint of ibx's");
		ibx_connection_refuse(event->id, NULL, 0);
	} else if (!ibx_wildcard_admits(listener, event->id)) {
		ibx_connection_refuse(event->id, NULL, 0);
	} else if (event->id->verbs != own->verbs || event->id->port_num != own->port_num) {
		ibx_connection_refuse(event->id, &ours, sizeof(ours));
	} else {
		ibx_connection_answer(&ep->holder, event->id, &ours, sizeof(ours));
	}
}

/* Returns whether the answer or the reject gives the peer a name other than its address. */
static bool learn_name(struct ibx_dgram *ep, struct ibx_dgram_peer *peer,
		       const struct ibx_cm_event *event)
{
	union ibx_address name = peer->address;
	struct ibx_dgram_answer answer;

	memcpy(&answer, event->hello, sizeof(answer));
	if (answer.hello.magic != IBX_DGRAM_MAGIC)
		return false;
	memcpy(ibx_address_host(&name), answer.host, ibx_address_host_size(&name));
	peer->name = ibx_address_is_wildcard(&name) ? peer->address : name;
	ibx_hash_remove(&ep->peers_by_address, &peer->by_address);
	ibx_hash_add(&ep->peers_by_address, &peer->by_address, ibx_address_hash(&peer->name));
	return ibx_address_compare(&peer->name, &peer->address);
}

static int ask_at(struct ibx_dgram *ep, struct ibx_dgram_peer *peer, const union ibx_address *to);

static void give_up(struct ibx_dgram *ep, struct ibx_dgram_peer *peer, int error)
{
	ibx_warn(EP_CTRL, "cannot reach %s: %s", ibx_address_text(&peer->address),
		 fi_strerror(error));
	fail_sends(ep, peer, error);
	peer->error = peer->inject_waits ? error : 0;
	peer->inject_waits = false;
}

static void hear_answer(struct ibx_connection *question, const struct ibx_cm_event *event)
{
	struct ibx_dgram_peer *peer = ibx_container(question, struct ibx_dgram_peer, question);
	struct ibx_dgram *ep = ibx_dgram_of(question->channel);
	bool answered = event->type == IBX_CM_ESTABLISHED;
	int error = answered ? -take_route(ep, peer, event) : event->error;
	union ibx_address asked = ibx_connection_peer(question);

	ibx_connection_close(question);
	if (learn_name(ep, peer, event) && !answered &&
	    ibx_address_same_host(&asked, &peer->address) && !ask_at(ep, peer, &peer->name))
		return;
	peer->asked_at = ibx_now();
	/* Any other failure, a full backlog for one, leaves open that the old route is good. */
	if (error == FI_ECONNREFUSED && (answered || event->status == IBX_CM_NO_LISTENER))
		retire_route(ep, peer);
	if (!peer->route)
		give_up(ep, peer, error);
}

static int ask_at(struct ibx_dgram *ep, struct ibx_dgram_peer *peer, const union ibx_address *to)
{
	struct ibx_dgram_hello hello = own_hello(ep);
	union ibx_address from = ep->name;
	int ret;

	if (peer->question.id)
		return 0;
	ep->channel.crowd = ibx_av_size(ep->av);
	peer->used = false;
	peer->error = 0;
	peer->question = (struct ibx_connection){ .handle = hear_answer,
						  .datagram = true,
						  .type_of_service = ep->base.type_of_service };
	ibx_address_set_port(&from, 0);
	if ((ret = ibx_connection_bind(&peer->question, &ep->channel, &from)) ||
	    (ret = ibx_connection_dial(&peer->question, to, &hello, sizeof(hello))))
		ibx_connection_close(&peer->question);
	return ret;
}

int ibx_dgram_peer_ask(struct ibx_dgram *ep, struct ibx_dgram_peer *peer)
{
	return ask_at(ep, peer, &peer->address);
}

static void ask_if_due(struct ibx_hash_node *node, void *ep)
{
	struct ibx_dgram_peer *peer = (struct ibx_dgram_peer *)node;

	if (peer->route && peer->used &&
	    ibx_now() - peer->asked_at >= (int64_t)ibx_settings.peer_timeout / 2)
		ibx_dgram_peer_ask(ep, peer);
}

void ibx_dgram_peers_sweep(struct ibx_dgram *ep)
{
	ibx_hash_visit(&ep->peers_by_index, ask_if_due, ep);
}

/* The table */

static struct ibx_dgram_peer *peer_at(struct ibx_list *member, const union ibx_address *address)
{
	struct ibx_dgram_peer *peer = ibx_container(member, struct ibx_dgram_peer, by_address.list);

	return ibx_address_compare(&peer->name, address) ? NULL : peer;
}

static struct ibx_list *bucket_of(const struct ibx_dgram *ep, const union ibx_address *address)
{
	return ibx_hash_bucket(&ep->peers_by_address, ibx_address_hash(address));
}

void ibx_dgram_peers_hear(struct ibx_dgram *ep, const union ibx_address *address,
			  uint32_t incarnation)
{
	struct ibx_list *bucket = bucket_of(ep, address);

	IBX_LIST_FOREACH(at, bucket) {
		struct ibx_dgram_peer *peer = peer_at(at, address);
		int ret;

		if (!peer)
			continue;
		peer->error = 0;
		if (likely(!peer->route || peer->route->incarnation == incarnation))
			continue;
		retire_route(ep, peer);
		/* An answer that is on its way may be the earlier endpoint's. */
		ibx_connection_close(&peer->question);
		if (peer->send_count && (ret = ibx_dgram_peer_ask(ep, peer)))
			give_up(ep, peer, -ret);
	}
}

static void forget(struct ibx_dgram *ep, struct ibx_dgram_peer *peer, int error)
{
	fail_sends(ep, peer, error);
	retire_route(ep, peer);
	ibx_connection_close(&peer->question);
	ibx_hash_remove(&ep->peers_by_index, &peer->by_index);
	ibx_hash_remove(&ep->peers_by_address, &peer->by_address);
	free(peer);
}

/* An address that is inserted again is a new peer: that is how to say that it has restarted. */
static void forget_if_removed(struct ibx_hash_node *node, void *arg)
{
	struct ibx_dgram_peer *peer = (struct ibx_dgram_peer *)node;
	struct ibx_dgram *ep = arg;
	union ibx_address address;

	if (ibx_av_get_serial(ep->av, node->key, &address) != peer->serial)
		forget(ep, peer, FI_ECANCELED);
}

void ibx_dgram_peers_refresh(struct ibx_dgram *ep)
{
	struct ibx_hash_node *node;
	fi_addr_t index;

	while (unlikely(ep->view.stale) && ibx_av_next_removed(ep->av, &ep->view, &index)) {
		if (index == FI_ADDR_UNSPEC)
			ibx_hash_visit(&ep->peers_by_index, forget_if_removed, ep);
		else if ((node = ibx_hash_find(&ep->peers_by_index, index)))
			forget_if_removed(node, ep);
	}
}

struct ending {
	struct ibx_dgram *ep;
	int error;
};

static void forget_any(struct ibx_hash_node *node, void *arg)
{
	const struct ending *ending = arg;

	forget(ending->ep, (struct ibx_dgram_peer *)node, ending->error);
}

void ibx_dgram_peers_forget(struct ibx_dgram *ep, int error)
{
	ibx_hash_visit(&ep->peers_by_index, forget_any, &(struct ending){ ep, error });
}

int ibx_dgram_peer_look_up(struct ibx_dgram *ep, fi_addr_t index, struct ibx_dgram_peer **found)
{
	struct ibx_dgram_peer *peer;
	union ibx_address address;
	uint32_t serial;

	ibx_dgram_peers_refresh(ep);
	*found = (struct ibx_dgram_peer *)ibx_hash_find(&ep->peers_by_index, index);
	if (likely(*found))
		return 0;
	serial = ibx_av_get_serial(ep->av, index, &address);
	if (!serial)
		return ibx_fail(FI_EINVAL, EP_DATA, "address %" PRIu64 " is not in the vector",
				index);
	*found = peer = malloc(sizeof(*peer));
	if (!peer)
		return -FI_ENOMEM;
	*peer = (struct ibx_dgram_peer){ .serial = serial, .address = address, .name = address };
	ibx_list_init(&peer->sends);
	ibx_list_init(&peer->ready);
	ibx_hash_add(&ep->peers_by_index, &peer->by_index, index);
	ibx_hash_add(&ep->peers_by_address, &peer->by_address, ibx_address_hash(&address));
	return 0;
}

fi_addr_t ibx_dgram_peers_index(struct ibx_dgram *ep, const union ibx_address *address)
{
	struct ibx_dgram_peer *peer;
	struct ibx_list *bucket;
	fi_addr_t index;

	ibx_dgram_peers_refresh(ep);
	bucket = bucket_of(ep, address);
	IBX_LIST_FOREACH(at, bucket)
		if ((peer = peer_at(at, address)))
			return peer->by_index.key;
	index = ibx_av_find(ep->av, address);
	/* With a peer, the next datagram needs no look at the vector, which takes a lock. */
	if (index != FI_ADDR_NOTAVAIL)
		ibx_dgram_peer_look_up(ep, index, &peer);
	return index;
}
