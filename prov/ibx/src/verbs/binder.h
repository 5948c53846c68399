/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Binds memory windows of type 1, which every queue pair of their protection domain honours.
 *
 * A bind is a work request, so this has a queue pair of its own, connected to itself. It posts the
 * request directly, since ibv_bind_mw() would change the window's key. For one thread at a time.
 */
#pragma once

#include "verbs/interface.h"

struct ibx_binder {
	const struct ibx_interface *interface;
	struct ibv_pd *pd;
	/* NULL until the first bind, and after one that has failed. */
	struct ibv_qp *qp;
	/* The device has never bound a window, and has failed to. */
	bool worked, hopeless;
};

void ibx_binder_init(struct ibx_binder *binder, const struct ibx_interface *interface,
		     struct ibv_pd *pd);
void ibx_binder_close(struct ibx_binder *binder);

/* Returns once the window's key leads there, or with a length of 0 nowhere. False if it failed. */
bool ibx_binder_bind(struct ibx_binder *binder, struct ibv_mw *mw, struct ibv_mw_bind_info to);
