// SPDX-License-Identifier: BSD-2-Clause
/* fi_getinfo: one entry for each endpoint type and interface that suits the caller. */
#pragma once

#include <rdma/fabric.h>

#include "verbs/interface.h"

int ibx_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info);

/* Replaces an entry's addresses. Either may be NULL, for none. */
int ibx_info_set_addresses(struct fi_info *info, const union ibx_address *source,
			   const union ibx_address *destination);

/* Replaces an entry's domain name and NIC with the interface's. */
int ibx_info_set_device(struct fi_info *info, const struct ibx_interface *interface);
