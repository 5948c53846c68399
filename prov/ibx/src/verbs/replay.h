// SPDX-License-Identifier: BSD-2-Clause
/*
 * Bugs of rxe (seen in Linux 6.12) that show when a packet is lost or overtaken:
 *
 * - Its responder answers a repeated read by the length of the latest RDMA request. If just one of
 *   the two is empty, that is an access error.
 * - A repeated request with IBV_SEND_FENCE also waits for the reads behind it, and so for ever.
 * - An old acknowledgement amid the packets of a read's answer ends that read as a success, half
 *   filled, and fails the queue pair. So no read is longer than one packet.
 * - The acknowledgement of a repeated send or write can end a later atomic without its result.
 * - A repeated bind fails, and a late copy of a read can meet a key that has since died. Either
 *   ends the connection, so no key is lent for a single message.
 * - Its tries count until a request is acknowledged or complete, however much of it has arrived.
 *   So a long write gives up on a peer that answers, and RDM cuts it up.
 */
#pragma once

#include "verbs/send_queue.h"

enum { IBX_SMALLEST_MTU = 256, IBX_PIECES_AT_ONCE = 16, IBX_REPLAY_LARGEST_WRITE = 32768 };

/* The most bytes that one read may have on this connection. */
uint32_t ibx_replay_largest_read(struct ibx_send_queue *sq);
bool ibx_replay_is_long_read(struct ibx_send_queue *sq, const struct ibv_send_wr *request);

/*
 * Takes the first pieces off a long read, and posts them under sq->piece. The last is left in the
 * request. Returns 0 or the device's error.
 */
int ibx_replay_post_pieces(struct ibx_send_queue *sq, struct ibv_send_wr *request);

/*
 * Turns a request that would meet the first two into one of the same effect. Returns FI_FENCE if it
 * then has to be held back until all earlier work has completed, and otherwise 0.
 */
uint32_t ibx_replay_make_safe(const struct ibx_send_queue *sq, struct ibv_send_wr *request);
