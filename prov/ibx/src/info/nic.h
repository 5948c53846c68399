// SPDX-License-Identifier: BSD-2-Clause
/* The fid_nic of an fi_info: the device, its place on the PCI bus, and its link. */
#pragma once

#include <rdma/fabric.h>

#include "verbs/interface.h"

/* Returns NULL if memory is short. fi_freeinfo() closes it. */
struct fid_nic *ibx_nic_create(const struct ibx_interface *interface);

const char *ibx_link_layer(const struct ibv_port_attr *port);
