// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/reaper.h"

#include <rdma/rdma_cma.h>
#include <stdlib.h>

#include "list.h"
#include "thread.h"

struct job {
	struct ibx_list list;
	enum ibx_object_kind kind;
	void *object;
	/* The queues, and the channel, that have to outlive it. */
	const void *uses[3];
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

static void note_uses(struct job *job)
{
	if (job->kind == IBX_OBJECT_CONNECTION) {
		const struct ibv_qp *qp = ((const struct rdma_cm_id *)job->object)->qp;

		job->uses[0] = qp->send_cq;
		job->uses[1] = qp->recv_cq;
		job->uses[2] = qp->srq;
	} else if (job->kind == IBX_OBJECT_CQ) {
		job->uses[0] = ((const struct ibv_cq *)job->object)->channel;
	}
}

void ibx_reap(enum ibx_object_kind kind, void *object)
{
	struct job *job = malloc(sizeof(*job));

	if (job) {
		*job = (struct job){ .kind = kind, .object = object };
		note_uses(job);
	}
	if (job && enqueue(job))
		return;
	free(job);
	log_failure(kind, destroy(kind, object));
}

/* A domain may be the parent of any other, and costs little to keep for a while. */
static bool is_in_use(enum ibx_object_kind kind, const void *object)
{
	bool used = false;

	pthread_mutex_lock(&reaper.lock);
	IBX_LIST_FOREACH(at, &reaper.jobs) {
		const struct job *job = (struct job *)at;

		used |= kind == IBX_OBJECT_PD || kind == IBX_OBJECT_TD;
		for (size_t i = 0; i < ibx_count(job->uses); i++)
			used |= job->uses[i] == object;
	}
	pthread_mutex_unlock(&reaper.lock);
	return used;
}

/* It cannot just try: siw unmaps a queue before it learns that the queue is busy. */
void ibx_destroy(enum ibx_object_kind kind, void *object)
{
	if (is_in_use(kind, object))
		ibx_reap(kind, object);
	else
		log_failure(kind, destroy(kind, object));
}
