// SPDX-License-Identifier: BSD-2-Clause
/* FI_EP_DGRAM: unreliable messages of one packet, on one UD queue pair. */
#pragma once

#include <rdma/fi_endpoint.h>

#include "core/domain.h"

int ibx_dgram_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		   void *context);
int ibx_dgram_open_shared(struct ibx_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
			  void *context);
