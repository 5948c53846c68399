// SPDX-License-Identifier: BSD-2-Clause
/* A completion counter. Reading it drives the endpoints that are bound to it. */
#pragma once

#include "core/domain.h"

struct ibx_counter {
	struct fid_cntr fid;
	struct ibx_lock lock;
	uint64_t value, errors;
	/* The error count when the application last looked, so that a wait misses no error. */
	uint64_t errors_seen;
	struct ibx_wait wait;
	struct ibx_domain *domain;
	atomic_int users;
	/*
	 * The regions that it counts for, and while there are any its place in the domain's list.
	 */
	size_t regions;
	struct ibx_list among_region_counters;
};

int ibx_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		     struct fid_cntr **counter, void *context);
int ibx_counter_trywait(struct ibx_counter *counter);

static inline void ibx_counter_count(struct ibx_counter *counter, bool failed)
{
	counter->value += !failed;
	counter->errors += failed;
	ibx_wait_wake(&counter->wait);
}
