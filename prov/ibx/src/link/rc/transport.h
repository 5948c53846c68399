/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of the RC transport, for the endpoint that has it. The calls come in this order. */
#pragma once

#include "link/rc/rc.h"

int ibx_rc_open(struct ibx_rc *rc, struct ibx_endpoint *ep);

/* Takes the port of its context, and a name. Gives the address at which context 0 listens. */
int ibx_rc_bind(struct ibx_rc *rc, union ibx_address *listening);

/* For a context that listens: its host or the wildcard, and its own port. */
union ibx_address ibx_rc_listening_address(const struct ibx_rc *rc);

/* Makes the queues. The ops are the owner's: its sweep and its look call those below. */
int ibx_rc_start(struct ibx_rc *rc, const struct ibx_ticker_ops *ops);
int ibx_rc_listen(struct ibx_rc *rc);

/* Follows every change to the endpoint's bindings or default flags. */
void ibx_rc_derive_presets(struct ibx_rc *rc);
void ibx_rc_sweep(struct ibx_rc *rc);
int64_t ibx_rc_look(struct ibx_rc *rc);

/* Each undoes its counterpart. The second needs every link to have ended. */
void ibx_rc_stop_listening(struct ibx_rc *rc);
void ibx_rc_stop(struct ibx_rc *rc);
void ibx_rc_close(struct ibx_rc *rc);
