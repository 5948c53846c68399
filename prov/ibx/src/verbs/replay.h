// SPDX-License-Identifier: BSD-2-Clause
/*
 * Two bugs of rxe (seen in Linux 6.12) that show when a packet is lost:
 *
 * - Its responder answers a repeated read by the length of the latest RDMA request. If just one of
 *   the two is empty, that is an access error.
 * - A repeated request with IBV_SEND_FENCE also waits for the reads behind it, and so for ever.
 */
#pragma once

#include "verbs/send_queue.h"

/*
 * Turns a request that would meet either bug into one of the same effect. Returns FI_FENCE if it
 * then has to be held back until all earlier work has completed, and otherwise 0.
 */
uint32_t ibx_replay_make_safe(const struct ibx_send_queue *sq, struct ibv_send_wr *request);
