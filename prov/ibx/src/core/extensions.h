// SPDX-License-Identifier: BSD-2-Clause
/* What rdma/fi_ext_ibx.h declares. */
#pragma once

#include "core/endpoint.h"

/* The fi_open_ops() of a domain, and of an endpoint. */
int ibx_open_timestamps(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);
int ibx_open_statistics(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);

/* One line on standard error. */
void ibx_print_statistics(const struct ibx_endpoint *ep);
