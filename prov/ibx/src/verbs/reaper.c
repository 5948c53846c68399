// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/reaper.h"

#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "hash.h"
#include "thread.h"

struct job {
	struct ibx_list list;
	enum ibx_object_kind kind;
	void *object;
};

static struct reaper {
	pthread_mutex_t lock;
	/* The first stays here until it is done, so the thread runs unless this is empty. */
	struct ibx_list jobs;
} reaper;

static void start_afresh(void)
{
	reaper.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	ibx_list_init(&reaper.jobs);
}

__attribute__((constructor)) static void load(void)
{
	start_afresh();
	pthread_atfork(NULL, NULL, start_afresh);
}

/* Returns 0 or an errno. */
static int destroy(enum ibx_object_kind kind, void *object)
{
	switch (kind) {
	case IBX_OBJECT_CONNECTION:
		rdma_destroy_qp(object);
		return rdma_destroy_id(object) ? errno : 0;
	case IBX_OBJECT_SRQ:
		return ibv_destroy_srq(object);
	case IBX_OBJECT_CQ:
		return ibv_destroy_cq(object);
	case IBX_OBJECT_COMP_CHANNEL:
		return ibv_destroy_comp_channel(object);
	case IBX_OBJECT_PD:
		return ibv_dealloc_pd(object);
	default:
		return ibv_dealloc_td(object);
	}
}

static void log_failure(enum ibx_object_kind kind, int result)
{
	static const char *const calls[] = { "rdma_destroy_id", "ibv_destroy_srq",
					     "ibv_destroy_cq",	"ibv_destroy_comp_channel",
					     "ibv_dealloc_pd",	"ibv_dealloc_td" };

	ibx_result(calls[kind], result);
}

static void *run(void *unused)
{
	pthread_mutex_lock(&reaper.lock);
	while (!ibx_list_is_empty(&reaper.jobs)) {
		const struct job *job = (struct job *)reaper.jobs.next;

		pthread_mutex_unlock(&reaper.lock);
		log_failure(job->kind, destroy(job->kind, job->object));
		pthread_mutex_lock(&reaper.lock);
		free(ibx_list_pop(&reaper.jobs));
	}
	pthread_mutex_unlock(&reaper.lock);
	return NULL;
}

static bool enqueue(struct job *job)
{
	bool running;
	pthread_t thread;

	pthread_mutex_lock(&reaper.lock);
	running = !ibx_list_is_empty(&reaper.jobs) ||
		  (!ibx_thread_start(&thread, "ibx-reaper", run, NULL) && !pthread_detach(thread));
	if (running)
		ibx_list_append(&reaper.jobs, &job->list);
	pthread_mutex_unlock(&reaper.lock);
	return running;
}

void ibx_reap(enum ibx_object_kind kind, void *object)
{
	struct job *job = malloc(sizeof(*job));

	if (job)
		*job = (struct job){ .kind = kind, .object = object };
	if (job && enqueue(job))
		return;
	free(job);
	log_failure(kind, destroy(kind, object));
}

void ibx_destroy(enum ibx_object_kind kind, void *object)
{
	bool has_work;
	int result;

	pthread_mutex_lock(&reaper.lock);
	has_work = !ibx_list_is_empty(&reaper.jobs);
	pthread_mutex_unlock(&reaper.lock);
	result = destroy(kind, object);
	if (abs(result) == EBUSY && has_work)
		ibx_reap(kind, object);
	else
		log_failure(kind, result);
}
