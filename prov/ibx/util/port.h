// SPDX-License-Identifier: BSD-2-Clause
/* Describes a port and what ibx offers on it, and says why if that is nothing. */
#pragma once

#include "report.h"
#include "verbs/interface.h"

/* What the provider's own discovery found. */
struct survey {
	struct ibx_candidate *candidates;
	/* Negative if rdma_cm did not open. */
	int count;
	const char *warnings;
	/* That of a port that cannot be used: a mere note if another can. */
	enum effect effect;
};

json_t *port_describe(const struct survey *survey, struct ibv_context *context, int number);
