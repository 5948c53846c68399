/* SPDX-License-Identifier: BSD-2-Clause */
/* send.c, receive.c, rma.c and atomic.c each fill in their calls. */
#pragma once

#include "core/endpoint.h"

void ibx_rdm_set_send_ops(struct ibx_endpoint *ep);
void ibx_rdm_set_receive_ops(struct ibx_endpoint *ep);
void ibx_rdm_set_rma_ops(struct ibx_endpoint *ep);
void ibx_rdm_set_atomic_ops(struct ibx_endpoint *ep);
