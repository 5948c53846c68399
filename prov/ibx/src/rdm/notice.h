/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A device tells nobody of the reads and writes that it serves. So a packet, a *notice*, follows a
 * write that has CQ data, a write that is to be delivered under a marked key (core/keys.h), and
 * each access to an endpoint that counts them for FI_RMA_EVENT. A write's notice flushes the GPUs.
 */
#pragma once

#include "rdm/op.h"

/* Before a transfer starts: to such an endpoint; and under such a key. */
void ibx_notice_prepare(struct ibx_op *op);
void ibx_notice_ask_for_flush(struct ibx_op *op);

/* The step after a transfer whose header has a type. */
ibx_step ibx_step_notice;

void ibx_notice_hear(struct ibx_link *link, const struct ibx_header *header, const void *payload,
		     size_t size);
