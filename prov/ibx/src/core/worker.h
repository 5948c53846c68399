// SPDX-License-Identifier: BSD-2-Clause
/* The thread behind FI_PROGRESS_AUTO. It sleeps on its engines, and drives them when they wake. */
#pragma once

#include "core/wait.h"

struct ibx_worker {
	struct ibx_wait wait;
	pthread_t thread;
	bool stopping;
};

int ibx_worker_start(struct ibx_worker **worker, pthread_mutex_t *lock);

/* Call without the lock. */
void ibx_worker_stop(struct ibx_worker *worker);
