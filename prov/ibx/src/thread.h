// SPDX-License-Identifier: BSD-2-Clause
#pragma once

#include <pthread.h>
#include <signal.h>

#include "verbs/status.h"

/* Starts a named thread of the provider's. The application's signals are not for it. */
static inline int ibx_thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg),
				   void *arg)
{
	sigset_t all, before;
	int ret;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	ret = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!ret)
		pthread_setname_np(*thread, name);
	return ibx_result("pthread_create", ret);
}
