/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An RC queue pair that is connected to itself, with a completion queue of its own. Not on iWARP.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* It has room for one request in each direction. Returns NULL if it cannot be had. */
struct ibv_qp *ibx_loopback_open(struct ibv_pd *pd, uint8_t port);
void ibx_loopback_close(struct ibv_qp *qp);

/* Posts the request, and waits for the next completion. Returns whether that is a success. */
bool ibx_loopback_run(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_wc *completion);
