// SPDX-License-Identifier: BSD-2-Clause
/* Passive endpoints and the connection requests that they report. Guarded by the fabric's lock. */
#pragma once

#include "core/fabric.h"
#include "verbs/connection.h"

/*
 * Moves the identifier behind an fi_info's handle into connection. A passive endpoint's is bound
 * to its address. A request's is waiting to be accepted, and *requested says which it was.
 */
int ibx_msg_take_handle(struct ibx_fabric *fabric, struct fid *handle,
			struct ibx_connection *connection, bool *requested,
			struct ibx_flush_word *flush);
