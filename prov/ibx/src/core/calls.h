// SPDX-License-Identifier: BSD-2-Clause
/*
 * Every form of a data call, in terms of the endpoint's general one (fi_sendmsg, fi_writemsg and
 * so on). An endpoint type writes the general forms, and replaces those others that must be fast.
 * Those take the endpoint's lock, so none of these is called with it.
 */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

extern const struct fi_ops_msg ibx_general_msg;
extern const struct fi_ops_tagged ibx_general_tagged;
extern const struct fi_ops_rma ibx_general_rma;
extern const struct fi_ops_atomic ibx_general_atomic;
