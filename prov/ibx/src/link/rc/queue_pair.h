/* SPDX-License-Identifier: BSD-2-Clause */
/* A link's queue pair: making it, probing it while it is silent, and ending it. */
#pragma once

#include "link/rc/rc.h"

/* For a link whose connection has its identifier. It is then among the transport's. */
int ibx_rc_open_queues(struct ibx_rc_link *link);

/* Posts its own receive buffers, if it has any. After this only a teardown may end the link. */
int ibx_rc_post_inbox(struct ibx_rc_link *link);

/* Undoes that, for a queue pair that is gone or has done nothing. The identifier stays. */
void ibx_rc_close_queues(struct ibx_rc_link *link);

void ibx_rc_sweep_link(struct ibx_rc_link *link);

/* Ends the links for which the device has accounted. Returns when it next has to be called. */
int64_t ibx_rc_advance_endings(struct ibx_rc *rc);
