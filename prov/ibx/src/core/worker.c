// SPDX-License-Identifier: BSD-2-Clause
#include "core/worker.h"

#include <stdlib.h>

#include "clock.h"
#include "log.h"
#include "thread.h"

static bool is_stopping(void *worker)
{
	return ((struct ibx_worker *)worker)->stopping;
}

static void *work(void *arg)
{
	struct ibx_worker *worker = arg;
	int ret;

	ibx_lock(worker->wait.lock);
	do
		ret = ibx_wait_until(&worker->wait, IBX_NEVER, is_stopping, worker);
	while (ret == -FI_EINTR);
	ibx_unlock(worker->wait.lock);
	if (ret)
		ibx_warn(DOMAIN, "automatic progress has ended: %s", fi_strerror(-ret));
	return NULL;
}

int ibx_worker_start(struct ibx_worker **started, pthread_mutex_t *lock)
{
	struct ibx_worker *worker = calloc(1, sizeof(*worker));
	int ret;

	if (!worker)
		return -FI_ENOMEM;
	ret = ibx_wait_open(&worker->wait, FI_WAIT_FD, lock);
	if (ret)
		goto free_worker;
	ret = ibx_thread_start(&worker->thread, "ibx-progress", work, worker);
	if (ret)
		goto close_wait;
	*started = worker;
	return 0;

close_wait:
	ibx_wait_close(&worker->wait);
free_worker:
	free(worker);
	return ret;
}

void ibx_worker_stop(struct ibx_worker *worker)
{
	ibx_lock(worker->wait.lock);
	worker->stopping = true;
	ibx_wait_ring(&worker->wait);
	ibx_unlock(worker->wait.lock);
	pthread_join(worker->thread, NULL);
	ibx_wait_close(&worker->wait);
	free(worker);
}
