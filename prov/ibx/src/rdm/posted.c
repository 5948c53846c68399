// SPDX-License-Identifier: BSD-2-Clause
/*
 * Finds posted receives by context and by sender, to end them without a message.
 *
 * The fast path keeps no such record. So a receive is either *listed* here, and then stays off the
 * fast path, or *loose*: unused, or posted since the last search. A search first lists the loose
 * ones, and so costs what has been posted since the one before it.
 */
#include <stdlib.h>

#include "rdm/receive.h"

/* Receives beyond this many are listed as they are made, so that no search has much to do. */
enum { MOST_MADE_LOOSE = 256 };

static struct ibx_receive *receive_at(struct ibx_list *by_context)
{
	return ibx_container(by_context, struct ibx_receive, by_context.list);
}

static void list(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	receive->flags |= IBX_RECEIVE_LISTED;
	ibx_hash_add(&ep->listed_receives, &receive->by_context, (uintptr_t)receive->context);
	if (receive->pattern.peer)
		ibx_list_append(&receive->pattern.peer->listed_receives, &receive->by_sender);
}

struct ibx_receive *ibx_receive_create(struct ibx_rdm *ep)
{
	struct ibx_receive *receive = ep->unused_receives;

	ep->made_receive = !receive;
	if (receive) {
		ep->unused_receives = receive->next_unused;
		ibx_list_remove(&receive->by_context.list);
		return receive;
	}
	receive = malloc(sizeof(*receive));
	ep->receive_count += !!receive;
	/* The tables grow with the number of receives, which spares the fast path that check. */
	ibx_matcher_expect(&ep->tagged, ep->receive_count);
	if (ep->untagged.directed.count)
		ibx_matcher_expect(&ep->untagged, ep->receive_count);
	return receive;
}

void ibx_receive_release(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	ibx_list_append(&ep->loose_receives, &receive->by_context.list);
	ibx_receive_recycle(ep, receive);
}

void ibx_receive_post(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	if (receive->pattern.peer)
		receive->pattern.peer->directed++;
	ibx_matcher_add_receive(ibx_rdm_matcher(ep, receive->flags & FI_TAGGED), &receive->pattern);
	if (ep->made_receive && ep->receive_count > MOST_MADE_LOOSE)
		list(ep, receive);
	else
		ibx_list_append(&ep->loose_receives, &receive->by_context.list);
}

void ibx_receive_withdraw(struct ibx_rdm *ep, struct ibx_receive *receive)
{
	struct ibx_rdm *receiver = ibx_rdm_receiver(ep);
	struct ibx_peer *peer = receive->pattern.peer;

	ibx_matcher_remove_receive(ibx_rdm_matcher(receiver, receive->flags & FI_TAGGED),
				   &receive->pattern);
	if (receive->flags & IBX_RECEIVE_LISTED)
		ibx_hash_remove(&receiver->listed_receives, &receive->by_context);
	else
		ibx_list_remove(&receive->by_context.list);
	if (!peer)
		return;
	if (receive->flags & IBX_RECEIVE_LISTED)
		ibx_list_remove(&receive->by_sender);
	peer->directed--;
	ibx_peer_free_if_unused(peer);
}

static void free_unused(struct ibx_rdm *ep)
{
	struct ibx_receive *receive;

	while ((receive = ep->unused_receives)) {
		ep->unused_receives = receive->next_unused;
		ibx_list_remove(&receive->by_context.list);
		ep->receive_count--;
		free(receive);
	}
}

/* Returns what holds the endpoint's receives, all of which are then listed. */
static struct ibx_rdm *list_all(struct ibx_rdm *ep)
{
	struct ibx_rdm *receiver = ibx_rdm_receiver(ep);

	free_unused(receiver);
	IBX_LIST_FOREACH(at, &receiver->loose_receives) {
		ibx_list_remove(at);
		list(receiver, receive_at(at));
	}
	return receiver;
}

static void end(struct ibx_rdm *ep, struct ibx_receive *receive, int error)
{
	ibx_receive_withdraw(ep, receive);
	ibx_receive_end(ep, receive, error);
}

bool ibx_receive_cancel(struct ibx_rdm *ep, void *context)
{
	struct ibx_hash_node *node =
		ibx_hash_find(&list_all(ep)->listed_receives, (uintptr_t)context);

	if (node)
		end(ep, receive_at(&node->list), FI_ECANCELED);
	return node;
}

struct ending {
	struct ibx_rdm *ep;
	int error;
};

static void end_any(struct ibx_hash_node *node, void *arg)
{
	const struct ending *ending = arg;

	end(ending->ep, receive_at(&node->list), ending->error);
}

void ibx_receive_fail_posted(struct ibx_rdm *ep, struct ibx_peer *peer, int error)
{
	if (!peer) {
		ibx_hash_visit(&list_all(ep)->listed_receives, end_any,
			       &(struct ending){ ep, error });
	} else if (peer->directed) {
		list_all(ep);
		peer->users++;
		IBX_LIST_FOREACH(at, &peer->listed_receives)
			end(ep, ibx_container(at, struct ibx_receive, by_sender), error);
		ibx_peer_put(peer);
	}
}

void ibx_receives_free(struct ibx_rdm *ep)
{
	if (!ibx_shares_receives(&ep->base) && ep->receive_count)
		ibx_receive_fail_posted(ep, NULL, 0);
	free_unused(ep);
}
