// SPDX-License-Identifier: BSD-2-Clause
#include "link.h"

#include <stdio.h>

#include "arena.h"
#include "compiler.h"
#include "fabric_link.h"
#include "outcome.h"
#include "verbs_link.h"
#include "waiting.h"

struct link tested;

bool link_open(const struct link_plan *plan, bool serves)
{
	tested = (struct link){
		.ops = plan->kind == LINK_VERBS ? &verbs_link_ops : &fabric_link_ops,
		.plan = *plan,
		.serves = serves,
		.own = { .target.address = (uintptr_t)&arena, .largest = LARGEST_SIZE },
	};
	ibx_address_set_port(&tested.plan.host, 0);
	return tested.ops->open();
}

bool link_connect(const struct link_end *peer)
{
	tested.peer = *peer;
	adopt_scope(&tested.peer.name, &tested.plan.host);
	return tested.ops->connect();
}

bool link_close(void)
{
	const struct link_ops *ops = tested.ops;

	tested.ops = NULL;
	return !ops || ops->close();
}

void link_progress(void)
{
	if (tested.ops)
		tested.ops->poll();
}

void link_completed(const struct arrival *arrival)
{
	tested.pending--;
	if (arrival)
		tested.arrival = *arrival;
}

void link_failed(const char *error)
{
	tested.pending--;
	if (!tested.failures++)
		snprintf(tested.first_error, sizeof(tested.first_error), "%s", error);
}

static bool nothing_failed(void)
{
	return !tested.failures || fail("%s", tested.first_error);
}

struct target link_target(const struct work *work)
{
	return (struct target){ tested.peer.target.address + work->offset, tested.peer.target.key };
}

bool link_post_to(const struct work *work, struct target target)
{
	struct waiting waiting = { .limit = wait_limit };
	long ret;

	while ((ret = tested.ops->post(work, target)) == -FI_EAGAIN) {
		link_progress();
		if (!nothing_failed() || !keep_waiting(&waiting, "room to post"))
			return false;
	}
	tested.pending += !ret && !(work->flags & (INJECTED | UNSIGNALED));
	return call_did("the post is refused", ret);
}

bool link_post(const struct work *work)
{
	struct work part = *work;

	for (unsigned int i = 0; i < work_count(work); i++, part.offset += part.size)
		if (!link_post_to(&part, link_target(&part)))
			return false;
	return true;
}

bool link_receive(const struct work *work)
{
	struct work part = *work;

	for (unsigned int i = 0; i < work_count(work); i++, part.offset += part.size) {
		if (!call_did("the receive is refused", tested.ops->receive(&part)))
			return false;
		tested.pending++;
	}
	return true;
}

bool link_wait(int pending)
{
	struct waiting waiting = { .limit = wait_limit };

	while (tested.pending > pending && !tested.failures) {
		if (!keep_waiting(&waiting, "completion"))
			return false;
		link_progress();
	}
	return nothing_failed();
}

bool link_drain(int limit)
{
	struct waiting waiting = { .limit = limit };

	while (tested.pending > 0) {
		if (!keep_waiting(&waiting, "completion"))
			return false;
		link_progress();
	}
	return true;
}
