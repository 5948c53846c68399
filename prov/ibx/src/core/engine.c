// SPDX-License-Identifier: BSD-2-Clause
#include "core/engine.h"

#include <sys/epoll.h>

#include "verbs/status.h"

int ibx_engine_watch(struct ibx_engine *engine, int set, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = engine } };

	for (int i = 0; i < engine->fd_count; i++) {
		if (epoll_ctl(set, EPOLL_CTL_ADD, engine->fds[i], &event)) {
			int ret = ibx_errno("epoll_ctl");

			ibx_engine_unwatch(engine, set);
			return ret;
		}
	}
	return 0;
}

void ibx_engine_unwatch(const struct ibx_engine *engine, int set)
{
	for (int i = 0; i < engine->fd_count; i++)
		epoll_ctl(set, EPOLL_CTL_DEL, engine->fds[i], NULL);
}
