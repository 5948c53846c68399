// SPDX-License-Identifier: BSD-2-Clause
/* A link on plain verbs and rdma_cm: the device without ibx, and without its workarounds. */
#pragma once

#include <rdma/rdma_cma.h>

#include "link.h"

extern const struct link_ops verbs_link_ops;

extern struct verbs_link {
	struct rdma_event_channel *events;
	/* The first is bound to this side's address. The side that dials uses it as the second. */
	struct rdma_cm_id *bound, *id;
	struct ibv_device_attr device;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_cq_ex *extended_cq;
	struct ibv_mr *region;
	/* As granted. */
	uint32_t inline_size;
	/* These belong to keys.c, and are closed with the link. */
	struct ibv_mr *lent_region;
	struct ibv_mw *window;
} plain;
