/* SPDX-License-Identifier: BSD-2-Clause */
/* Drives the endpoint. Its poll has the fast path of a message that finds its receive. */
#pragma once

#include "core/ticker.h"

/* For an endpoint that has links on shared memory, in place of its ticker's own. */
void ibx_rdm_progress_with_shm(struct ibx_engine *engine);

extern const struct ibx_ticker_ops ibx_rdm_ticker_ops;
