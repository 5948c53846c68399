/* SPDX-License-Identifier: BSD-2-Clause */
/* Making links through rdma_cm, whose private data is an ibx_hello. */
#pragma once

#include "link/rc/rc.h"

/* For ibx_link_ops. */
int ibx_rc_dial(struct ibx_transport *transport, const struct ibx_dial *dial,
		struct ibx_link **link);
int ibx_rc_accept(struct ibx_link *link);
void ibx_rc_refuse(struct ibx_link *link, enum ibx_verdict verdict);

/* The listener's handler. */
void ibx_rc_hear_request(struct ibx_connection *listener, const struct ibx_cm_event *event);
