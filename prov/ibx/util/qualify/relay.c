// SPDX-License-Identifier: BSD-2-Clause
#include "relay.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "../protocol.h"
#include "courier.h"
#include "host.h"
#include "keeper.h"
#include "waiting.h"

static bool introduce_host(struct node *node, const union ibx_address *own)
{
	json_t *host = host_describe(node->info, own);
	char *description = json_dumps(host, JSON_COMPACT);
	bool sent = description ?
			    courier_send(node, REQUEST_QUALIFY, description, strlen(description)) :
			    fail("out of memory");

	free(description);
	json_decref(host);
	return sent;
}

static bool pass_order(struct delivery *delivery, const union ibx_address *own)
{
	struct order *order = &delivery->order;

	if (delivery->tag != REQUEST_ORDER || delivery->size != sizeof(*order))
		return fail("the client sent a request that makes no sense");
	if (order->command == ORDER_OPEN)
		order->plan.host = *own;
	return send(keeper.socket, order, sizeof(*order), MSG_NOSIGNAL) > 0 ||
	       fail("the listener has no process for --qualify");
}

static bool pass_answer(struct node *node)
{
	static struct answer answer;
	ssize_t size = recv(keeper.socket, &answer, sizeof(answer), MSG_DONTWAIT);

	return size < 0 || (size ? courier_send(node, REQUEST_ORDER, &answer, size) :
				   fail("the listener's process for --qualify has ended"));
}

static bool relay(struct node *node, const union ibx_address *own, int longest_silence)
{
	struct waiting silence = { .limit = longest_silence };
	struct delivery delivery;

	while (courier_poll(node, &delivery) && pass_answer(node)) {
		if (delivery.tag == REQUEST_GOODBYE)
			return courier_send(node, REQUEST_GOODBYE, NULL, 0);
		if (delivery.tag)
			silence = (struct waiting){ .limit = longest_silence };
		if (delivery.tag ? !pass_order(&delivery, own) :
				   !keep_dozing(&silence, keeper.socket, "order"))
			break;
	}
	return false;
}

/* Another version is still told of this host, so that it can name the difference. */
static bool serve(struct node *node, const struct introduction *client, size_t size)
{
	union ibx_address own;

	if (!node_did(node, node_name(node, &own)) || !courier_start(node) ||
	    !introduce_host(node, &own))
		return false;
	if (size != sizeof(*client) ||
	    strncmp(client->version, PACKAGE_VERSION, sizeof(client->version)) != 0)
		return fail("the client is another version of ibx_info");
	return relay(node, &own, client->longest_silence);
}

bool relay_serve(struct node *node, const void *request, size_t size)
{
	return serve(node, request, size) || node_fail(node, "%s", outcome.reason);
}
