/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads and writes, as RDMA. Local memory that has no descriptor goes inline or through the pool
 * if it is small, and is registered if it is large or often used. What cannot be registered goes
 * through the pool too, except for a read on iWARP: see ibx_domain_read_access().
 */
#pragma once

#include "link/link.h"

/* For ibx_link_ops. */
int ibx_rc_transfer(struct ibx_link *link, struct ibx_io *io, bool reads, struct ibx_header *next);
