// SPDX-License-Identifier: BSD-2-Clause
/*
 * The data calls of an endpoint whose domain has a lock: each takes it around the same call in the
 * endpoint's own table. Other endpoints use their tables directly, and pay nothing.
 */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

extern struct fi_ops_msg ibx_locked_msg;
extern struct fi_ops_tagged ibx_locked_tagged;
extern struct fi_ops_rma ibx_locked_rma;

/* Only the general forms, which the others reach through the endpoint's fid. */
extern const struct fi_ops_atomic ibx_locked_atomic;
