// SPDX-License-Identifier: BSD-2-Clause
/* A link through libfabric and the installed plug-in. */
#pragma once

#include <rdma/fi_ext_ibx.h>

#include "link.h"

extern const struct link_ops fabric_link_ops;

/* What ibx offers at the host, which the caller frees. Returns a negative code if it is nothing. */
int fabric_find(const union ibx_address *host, enum fi_ep_type type, uint64_t caps,
		struct fi_info **info);

bool fabric_statistics(struct fi_ibx_statistics *statistics);
