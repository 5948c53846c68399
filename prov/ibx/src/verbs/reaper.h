/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The *reaper* is a thread that destroys connections for which the kernel would block the caller.
 * It runs only while it has work. The queues and domains that such a connection uses have to wait
 * for it, so they are destroyed through this file too.
 */
#pragma once

enum ibx_object_kind {
	/* An rdma_cm_id on a channel of its own, and its queue pair. */
	IBX_OBJECT_CONNECTION,
	IBX_OBJECT_SRQ,
	IBX_OBJECT_CQ,
	IBX_OBJECT_COMP_CHANNEL,
	IBX_OBJECT_PD,
	IBX_OBJECT_TD,
};

/* Hands the object to the reaper. If memory or threads are short, destroys it at once. */
void ibx_reap(enum ibx_object_kind kind, void *object);

/* Destroys the object at once, unless one that the reaper has is still using it. */
void ibx_destroy(enum ibx_object_kind kind, void *object);
