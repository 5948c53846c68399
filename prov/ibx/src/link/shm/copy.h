/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reading an offer straight from its sender's memory, in one copy. Yama, seccomp and PID namespaces
 * may forbid that. The first attempt shows it, and the link's offers are pulled from then on.
 */
#pragma once

#include "link/shm/shm.h"

/* For ibx_link_ops. The second only reads. */
int ibx_shm_lend(struct ibx_link *link, struct ibx_io *io);
int ibx_shm_transfer(struct ibx_link *link, struct ibx_io *io, bool reads, struct ibx_header *next);
