// SPDX-License-Identifier: BSD-2-Clause
/* The device's completions: the ends of our work requests, and the peers' packets. */
#pragma once

#include "rdm/endpoint.h"

/* Follows a successful ibx_poller_start(). Returns whether more may be waiting. */
bool ibx_rdm_consume(struct ibx_rdm *ep);

/* Posts the shared queue's spent buffers again. */
void ibx_rdm_replenish(struct ibx_rdm *ep);

struct ibx_link;

/* Takes in the packets that were waiting for memory, as far as there now is some. */
void ibx_link_unpark(struct ibx_link *link);

/* The link's queue pair is gone, and its completions have been handled. */
void ibx_link_return_buffers(struct ibx_link *link);
