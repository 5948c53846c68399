// SPDX-License-Identifier: BSD-2-Clause
#include "courier.h"

#include "waiting.h"

static struct delivery inbox;

bool courier_start(struct node *node)
{
	memset(&inbox, 0, sizeof(inbox));
	node->received_tag = 0;
	return node_did(node, node_receive(node, &inbox.answer, sizeof(inbox.answer)));
}

static bool is_sending(const struct node *node)
{
	return node->pending > !node->received_tag;
}

bool courier_send(struct node *node, uint64_t tag, const void *bytes, size_t size)
{
	struct waiting waiting = { .limit = node->timeout };

	if (!node_did(node, node_send(node, tag, bytes, size)))
		return false;
	while (is_sending(node))
		if (!keep_waiting(&waiting, "acknowledgement") || !node_did(node, node_poll(node)))
			return false;
	return true;
}

bool courier_poll(struct node *node, struct delivery *delivery)
{
	delivery->tag = 0;
	if (!node_did(node, node_poll(node)))
		return false;
	if (!node->received_tag)
		return true;
	*delivery = inbox;
	delivery->tag = node->received_tag;
	delivery->size = node->received_size;
	return courier_start(node);
}
