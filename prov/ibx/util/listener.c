// SPDX-License-Identifier: BSD-2-Clause
#include "listener.h"

#include <string.h>

#include "protocol.h"
#include "qualify/relay.h"

static uint64_t exposed[LARGEST_TRANSFER / sizeof(uint64_t)];
static uint64_t request[LARGEST_TRANSFER / sizeof(uint64_t)];

bool listener_open(struct node *node, const char *host, const char *port, union ibx_address *name)
{
	return node_open(node, host, port, FI_SOURCE) && node_name(node, name) &&
	       node_expose(node, exposed, sizeof(exposed));
}

static bool take_request(struct node *node)
{
	return node_receive(node, request, sizeof(request)) && node_wait(node);
}

static bool answer(struct node *node, const void *bytes, size_t size)
{
	return node_send(node, node->received_tag, bytes, size) && node_wait(node);
}

static bool greet(struct node *node, union ibx_address *client)
{
	struct target target = { (uintptr_t)exposed, fi_mr_key(node->region) };
	int timeout = node->timeout;

	node->timeout = -1;
	if (!take_request(node))
		return false;
	node->timeout = timeout;
	if (node->received_tag != REQUEST_HELLO ||
	    ibx_address_set(client, request, node->received_size))
		return node_fail(node, "the first message is not from ibx_info --check");
	adopt_scope(client, node->info->src_addr);
	return node_meet(node, client) && answer(node, &target, sizeof(target));
}

static bool serve_request(struct node *node)
{
	size_t size = node->received_size;

	switch (node->received_tag) {
	case REQUEST_ECHO:
		return answer(node, request, size);
	case REQUEST_FILL:
		memcpy(exposed, request, size);
		return answer(node, NULL, 0);
	case REQUEST_SHOW:
		if (size == sizeof(*request) && *request <= sizeof(exposed))
			return answer(node, exposed, *request);
		break;
	case REQUEST_GOODBYE:
		return answer(node, NULL, 0);
	}
	return node_fail(node, "the client sent a request that makes no sense");
}

bool listener_serve(struct node *node, union ibx_address *client)
{
	if (!greet(node, client))
		return false;
	while (node->received_tag != REQUEST_GOODBYE) {
		if (!take_request(node))
			return false;
		if (node->received_tag == REQUEST_QUALIFY)
			return relay_serve(node, request, node->received_size);
		if (!serve_request(node))
			return false;
	}
	return true;
}
