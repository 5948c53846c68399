/* SPDX-License-Identifier: BSD-2-Clause */
/* For the benchmarks that use plain verbs. */
#ifndef FT_VERBS_H
#define FT_VERBS_H

#include <rdma/rdma_cma.h>

#include "common/report.h"

#define VERBS_TRY(call) ((call) ? ft_fail("%s failed: %m", #call) : (void)0)

enum {
	FT_VERBS_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE
};

#endif
