/* SPDX-License-Identifier: BSD-2-Clause */
/* What every transport's links do to send. */
#pragma once

#include "link/link.h"

/* Returns 0 if there is credit for this many counted packets, and otherwise stalls. */
int ibx_link_check_credit(struct ibx_link *link, uint32_t packets);

/* Sends one of its own counted packets, ahead of all that waits. Returns 0 or -FI_EAGAIN. */
int ibx_link_send_bare(struct ibx_link *link, enum ibx_packet_type type, uint8_t flags);

/* The task of a link that works: sends all that it can, of its own and of the owner's. */
void ibx_link_run(struct ibx_link *link);
