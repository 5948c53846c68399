/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint reports of the reads, writes and atomics that it has served for its peers. */
#pragma once

#include "rdm/op.h"

/* Reports the CQ data of a peer's write or atomic, as FI_RMA or FI_ATOMIC. */
void ibx_served_report(struct ibx_link *link, uint64_t kind, uint64_t size, uint64_t data);

/* Counts a peer's access, as FI_REMOTE_READ or FI_REMOTE_WRITE. */
void ibx_served_count(struct ibx_rdm *ep, uint64_t kind);

/*
 * A transmit context makes its pair reachable. Until the receive context is enabled, those two keep
 * what they are given, like unexpected messages. This then reports it, or at the close drops it.
 */
void ibx_served_release(struct ibx_rdm *ep);
