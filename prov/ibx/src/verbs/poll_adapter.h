// SPDX-License-Identifier: BSD-2-Clause
/*
 * The polling half of ibv_cq_ex, made from batches of ibv_poll_cq(), for drivers that lack it or
 * get it wrong. It has the readers for IBX_POLLER_FIELDS and the standard ones, and no other.
 */
#pragma once

#include <infiniband/verbs.h>

/* Release the result with free(). */
struct ibv_cq_ex *ibx_poll_adapter_create(struct ibv_cq *cq);
