// SPDX-License-Identifier: BSD-2-Clause
/* FI_EP_MSG: connected endpoints, each one RC queue pair that holds the application's buffers. */
#pragma once

#include <rdma/fi_atomic.h>

#include "core/domain.h"

int ibx_msg_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		 void *context);
int ibx_msg_open_passive(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
			 void *context);
int ibx_msg_query_atomic(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
			 struct fi_atomic_attr *attr, uint64_t flags);
int ibx_msg_open_shared(struct ibx_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
			void *context);
