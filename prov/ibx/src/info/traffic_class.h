// SPDX-License-Identifier: BSD-2-Clause
/* libfabric's traffic classes, as the type of service that rdma_cm takes. */
#pragma once

#include <rdma/fi_endpoint.h>

/* Labels get the code points that RFC 4594 gives such traffic. Returns -1 for an unknown class. */
static inline int ibx_type_of_service(uint32_t tclass)
{
	enum { SHIFT = 2, CS1 = 8, AF11 = 10, AF21 = 18, EF = 46, CS6 = 48, LAST = 63 };

	switch (tclass) {
	case FI_TC_UNSPEC:
	case FI_TC_BEST_EFFORT:
		return 0;
	case FI_TC_SCAVENGER:
		return CS1 << SHIFT;
	case FI_TC_BULK_DATA:
		return AF11 << SHIFT;
	case FI_TC_LOW_LATENCY:
		return AF21 << SHIFT;
	case FI_TC_DEDICATED_ACCESS:
		return EF << SHIFT;
	case FI_TC_NETWORK_CTRL:
		return CS6 << SHIFT;
	default:
		return (tclass & ~LAST) == FI_TC_DSCP ? fi_tc_dscp_get(tclass) << SHIFT : -1;
	}
}
