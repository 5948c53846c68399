// SPDX-License-Identifier: BSD-2-Clause
/*
 * FI_RMA_EVENT. A device tells nobody of the reads and writes that it serves, so an endpoint that
 * counts them asks its peers to follow each with a packet.
 */
#pragma once

#include "rdm/link.h"

/* Before a transfer's first request, and the step after its last. */
void ibx_notice_prepare(struct ibx_op *op);
ibx_step ibx_step_notice;

void ibx_notice_hear(struct ibx_link *link, const struct ibx_header *header, const void *payload,
		     size_t size);

/* Reports the CQ data of a peer's write or atomic, as FI_RMA or FI_ATOMIC. */
void ibx_notice_report(struct ibx_link *link, uint64_t kind, uint64_t size, uint64_t data);
