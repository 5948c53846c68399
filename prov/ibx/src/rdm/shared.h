/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A shared receive context: one receiver for several endpoints. Each keeps its own buffers in the
 * device, since one that is not being driven would otherwise hold those of all the others.
 */
#pragma once

#include "rdm/match/receiver.h"

/* For an endpoint's own receiver, as it is enabled and as it closes. */
int ibx_rdm_join_shared(struct ibx_receiver *own);
void ibx_rdm_leave_shared(struct ibx_receiver *own);
