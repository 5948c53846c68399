// SPDX-License-Identifier: BSD-2-Clause
#include "worker.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fabric_link.h"
#include "keys.h"
#include "order.h"
#include "waiting.h"

enum { LATENESS_US = 2000, POLLS_PER_DOZE = 32 };

static bool connected;
static uint64_t unexpected_messages;

/* Only RDM shows that a message has come. On the others it is being refused by the device. */
static bool await_unexpected(void)
{
	struct waiting waiting = { .limit = wait_limit };
	struct fi_ibx_statistics statistics;

	if (tested.plan.kind != LINK_RDM) {
		usleep(LATENESS_US);
		return true;
	}
	unexpected_messages++;
	do {
		link_progress();
		if (!fabric_statistics(&statistics))
			return false;
	} while (statistics.unexpected_messages < unexpected_messages &&
		 keep_waiting(&waiting, "message"));
	return statistics.unexpected_messages >= unexpected_messages;
}

static bool expect(const struct work *work)
{
	arena_spoil(work);
	tested.arrival = (struct arrival){ 0 };
	return !work_is_announced(work) || work->flags & UNEXPECTED || link_receive(work);
}

static bool verify_arrival(const struct work *work, const struct arrival *arrival)
{
	if (arrival->is_message != work_is_message(work) ||
	    arrival->is_write == arrival->is_message)
		return fail("the completion is not that of a %s",
			    work_is_message(work) ? "message" : "write");
	if (arrival->size != work->size)
		return fail("the completion has %" PRIu64 " bytes", arrival->size);
	if (work->operation == OP_TAGGED && arrival->tag != work_tag(work))
		return fail("the completion has a wrong tag");
	if (arrival->has_data != work_has_data(work) ||
	    (arrival->has_data && arrival->data != work_data(work)))
		return fail("the completion has wrong CQ data");
	return true;
}

/* A write may complete before its bytes are in memory, unless delivery was asked for. */
static bool await_bytes(const struct work *work)
{
	struct waiting waiting = { .limit = work->flags & INJECTED ? wait_limit : short_limit() };

	while (!arena_verify(work) && keep_dozing(&waiting, -1, "data"))
		link_progress();
	return arena_verify(work);
}

static bool verify(const struct work *work)
{
	if (!work_is_announced(work))
		return work->flags & DELIVERED ? arena_verify(work) : await_bytes(work);
	if (work->flags & UNEXPECTED && !(await_unexpected() && link_receive(work)))
		return false;
	return link_wait(0) && verify_arrival(work, &tested.arrival) && arena_verify(work);
}

static bool echo(const struct work *work)
{
	while (link_wait(0)) {
		if (tested.arrival.size < work->size)
			return true;
		if (!link_receive(work) || !link_post(work))
			break;
	}
	return false;
}

static bool obey_work(const struct order *order, struct answer *answer)
{
	const struct work *work = &order->work;

	switch (order->command) {
	case ORDER_FILL:
		arena_fill(work);
		return true;
	case ORDER_EXPECT:
		return expect(work);
	case ORDER_VERIFY:
		return verify(work);
	case ORDER_VERIFY_BEHIND:
		return link_wait(0) && arena_verify(work);
	case ORDER_SHOW:
		answer->word = arena_word(work);
		return true;
	case ORDER_ECHO:
		return echo(work);
	default:
		return fail("the order is unknown");
	}
}

static bool makes_sense(const struct order *order)
{
	switch (order->command) {
	case ORDER_OPEN:
		return !tested.ops && order->plan.kind < LINK_KINDS;
	case ORDER_CONNECT:
		return tested.ops && !connected;
	case ORDER_CLOSE:
		return true;
	case ORDER_LEND:
		return connected && tested.plan.kind == LINK_VERBS;
	case ORDER_ECHO:
		return connected && arena_holds(&order->work) && order->work.operation == OP_SEND;
	default:
		return connected && arena_holds(&order->work);
	}
}

static bool open_link(const struct link_plan *plan, struct link_end *end)
{
	outcome_clear();
	unexpected_messages = 0;
	if (!link_open(plan, true))
		return false;
	*end = tested.own;
	return true;
}

static bool obey(const struct order *order, struct answer *answer)
{
	if (!makes_sense(order))
		return fail("the order makes no sense");
	switch (order->command) {
	case ORDER_OPEN:
		return open_link(&order->plan, &answer->end);
	case ORDER_CONNECT:
		return connected = link_connect(&order->end);
	case ORDER_CLOSE:
		connected = false;
		return link_close();
	case ORDER_LEND:
		return keys_lend(order->loan, &answer->target);
	default:
		return obey_work(order, answer);
	}
}

static bool await_order(int socket, struct order *order)
{
	ssize_t size;

	while ((size = recv(socket, order, sizeof(*order), connected ? MSG_DONTWAIT : 0)) < 0 &&
	       (errno == EAGAIN || errno == EINTR)) {
		for (int i = 0; connected && i < POLLS_PER_DOZE; i++)
			link_progress();
		doze(socket);
	}
	return size == sizeof(*order);
}

void worker_run(int socket)
{
	struct order order;

	while (await_order(socket, &order)) {
		struct answer answer = { .serial = order.serial };

		wait_limit = order.wait_limit;
		if (!obey(&order, &answer))
			answer.outcome = outcome;
		send(socket, &answer, answer_size(&answer), MSG_NOSIGNAL);
	}
}
