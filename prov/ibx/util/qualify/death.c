// SPDX-License-Identifier: BSD-2-Clause
/* Kills the worker amid a stream of writes, while a receive waits for it. */
#include "../timing.h"
#include "arena.h"
#include "peer.h"
#include "settings.h"
#include "transfer.h"
#include "trials.h"

enum { STREAMED_SIZE = 256 << 10, HEAD_START_MS = 10 };

static bool start_traffic(const struct work *write)
{
	struct work message = { OP_SEND, 0, 2 * STREAMED_SIZE, sizeof(uint64_t), 0 };
	uint64_t count = 0;

	return transfer(write) && link_receive(&message) && stream(write, HEAD_START_MS, &count);
}

bool try_killing(struct work work, json_t *entry)
{
	struct work write = work_of_size(work, STREAMED_SIZE);
	int limit = ibx_settings.peer_timeout, left;
	uint64_t count = 0;
	double began;

	if (!start_traffic(&write) || !peer_start((struct order){ .command = ORDER_KILL }))
		return false;
	began = now_us();
	stream(&write, limit, &count);
	left = limit - (now_us() - began) / 1e3;
	if (left <= 0 || !link_drain(left) || !tested.failures)
		return fail("operations had not failed after the peer timeout of %g s",
			    limit / 1e3);
	json_object_set_new(entry, "milliseconds", json_real((now_us() - began) / 1e3));
	/* It may report that the dead peer is still owed something. */
	link_close();
	return peer_finish(NULL);
}
