// SPDX-License-Identifier: BSD-2-Clause
#include "keeper.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "order.h"
#include "worker.h"

struct child keeper = { .socket = -1 };

static struct child worker = { .socket = -1 };
/* That of the last order. */
static uint32_t serial;

static void answer_for_worker(int parent)
{
	struct answer answer = { .serial = serial, .outcome = outcome };

	send(parent, &answer, answer_size(&answer), MSG_NOSIGNAL);
}

/* A worker's death is the answer to every order, until ORDER_KILL asks for a new start. */
static bool has_worker(void)
{
	return worker.pid || (outcome.result == RESULT_PASSED && child_start(&worker, worker_run));
}

static bool pass_order(int parent)
{
	struct order order;

	if (recv(parent, &order, sizeof(order), 0) != sizeof(order))
		return false;
	serial = order.serial;
	if (order.command == ORDER_KILL) {
		child_end(&worker);
		outcome_clear();
		answer_for_worker(parent);
	} else if (has_worker()) {
		send(worker.socket, &order, sizeof(order), MSG_NOSIGNAL);
	} else {
		answer_for_worker(parent);
	}
	return true;
}

static void pass_answer(int parent)
{
	struct answer answer;
	ssize_t size = recv(worker.socket, &answer, sizeof(answer), 0);

	if (size > 0) {
		send(parent, &answer, size, MSG_NOSIGNAL);
		return;
	}
	fail("its process %s", child_end(&worker));
	answer_for_worker(parent);
}

static void keep(int parent)
{
	for (;;) {
		struct pollfd ends[] = { { parent, POLLIN, 0 }, { worker.socket, POLLIN, 0 } };

		if (poll(ends, 2, -1) < 0 && errno != EINTR)
			return;
		if (ends[1].revents)
			pass_answer(parent);
		if (ends[0].revents && !pass_order(parent))
			return;
	}
}

bool keeper_start(void)
{
	return child_start(&keeper, keep);
}

void keeper_stop(void)
{
	child_end(&keeper);
}
