// SPDX-License-Identifier: BSD-2-Clause
#include "peer.h"

#include <errno.h>
#include <sys/socket.h>

#include "../client.h"
#include "../protocol.h"
#include "../report.h"
#include "courier.h"
#include "keeper.h"
#include "supervisor.h"
#include "waiting.h"

enum { POLLS_PER_DOZE = 32 };

/* NULL on one host. */
static struct node *listener;
static struct order last_order;
static bool lost;

static bool introduce(struct node *node, json_t **host)
{
	static struct introduction introduction = { .version = PACKAGE_VERSION };
	static char description[LARGEST_TRANSFER];

	introduction.longest_silence = supervisor_longest_silence();
	if (!node_did(node, node_receive(node, description, sizeof(description)) &&
				    node_send(node, REQUEST_QUALIFY, &introduction,
					      sizeof(introduction)) &&
				    node_wait(node)))
		return failed_at("the listener may be too old for --qualify");
	*host = json_loadb(description, node->received_size, 0, NULL);
	return !strcmp(string_at(*host, "version"), PACKAGE_VERSION) ||
	       fail("the listener is version \"%s\" of ibx_info, and both have to be the same",
		    string_at(*host, "version"));
}

bool peer_use_listener(struct node *node, const union ibx_address *address, json_t **host)
{
	if (!node_did(node, client_greet(node, address)))
		return failed_at("no ibx_info --listen answers at that address and port");
	if (!introduce(node, host) || !courier_start(node))
		return false;
	listener = node;
	return true;
}

void peer_leave(void)
{
	struct waiting waiting = { .limit = wait_limit };
	struct delivery delivery;

	if (!listener || lost || !courier_send(listener, REQUEST_GOODBYE, NULL, 0))
		return;
	while (courier_poll(listener, &delivery) && delivery.tag != REQUEST_GOODBYE &&
	       keep_dozing(&waiting, -1, "goodbye"))
		;
}

bool peer_is_lost(void)
{
	return lost;
}

static bool lose(void)
{
	lost = true;
	return failed_at("the peer is lost");
}

bool peer_start(struct order order)
{
	supervisor_note_life();
	if (lost)
		return fail("the peer is lost");
	order.serial = last_order.serial + 1;
	order.wait_limit = wait_limit;
	last_order = order;
	if (listener)
		return courier_send(listener, REQUEST_ORDER, &last_order, sizeof(order)) || lose();
	return send(keeper.socket, &order, sizeof(order), MSG_NOSIGNAL) > 0 ||
	       fail_with_errno("send") || lose();
}

static bool poll_answer(struct delivery *delivery)
{
	ssize_t size;

	memset(delivery, 0, sizeof(*delivery));
	if (listener)
		return courier_poll(listener, delivery);
	size = recv(keeper.socket, &delivery->answer, sizeof(delivery->answer), MSG_DONTWAIT);
	return size > 0 || (size < 0 && errno == EAGAIN) || fail("its keeper has ended");
}

static bool adopt(const struct answer *from, struct answer *answer)
{
	if (answer)
		*answer = *from;
	if (from->outcome.result == RESULT_PASSED)
		return true;
	outcome = from->outcome;
	outcome.reason[sizeof(outcome.reason) - 1] = '\0';
	if (outcome.result != RESULT_NOT_OFFERED)
		outcome.result = RESULT_FAILED;
	return failed_at("at the peer");
}

/* It outwaits the worker, which knows better what has not come. The keeper is never busy. */
bool peer_finish(struct answer *answer)
{
	struct waiting waiting = { .limit = 2 * wait_limit };
	struct delivery delivery;

	do {
		if (!poll_answer(&delivery))
			return lose();
		if (delivery.answer.serial == last_order.serial)
			return adopt(&delivery.answer, answer);
		for (int i = 0; i < POLLS_PER_DOZE; i++)
			link_progress();
	} while (keep_dozing(&waiting, keeper.socket, "answer from the peer"));
	return last_order.command == ORDER_KILL && lose();
}

bool peer_ask(struct order order, struct answer *answer)
{
	return peer_start(order) && peer_finish(answer);
}

bool peer_do(enum command command, const struct work *work)
{
	return peer_ask((struct order){ .command = command, .work = *work }, NULL);
}
