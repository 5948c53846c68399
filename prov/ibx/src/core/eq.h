// SPDX-License-Identifier: BSD-2-Clause
/*
 * An event queue, guarded by the fabric's lock. An event lives inside the object that it is
 * about, so reporting one cannot fail, and closing that object withdraws it.
 */
#pragma once

#include "core/fabric.h"
#include "error_entry.h"

struct ibx_event {
	struct ibx_list list;
	/* The queue that holds it, until it is read. */
	struct ibx_eq *eq;
	uint32_t type;
	struct fid *fid;
	/* Passes to the application when the event is read. */
	struct fi_info *info;
	/* Positive for an error entry. */
	int error, status;
	/* Came from fi_eq_write(): it is an allocation, and data runs on past the limit. */
	bool written;
	size_t size;
	uint8_t data[IBX_ERROR_DATA_LIMIT];
};

struct ibx_eq {
	struct fid_eq fid;
	struct ibx_fabric *fabric;
	struct ibx_wait wait;
	struct ibx_list events;
	uint8_t error_data[IBX_ERROR_DATA_LIMIT];
	atomic_int users;
};

int ibx_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
		void *context);
int ibx_eq_trywait(struct ibx_eq *eq);

/* Checks that fid is an event queue of the fabric, and makes it the one user of *binding. */
int ibx_eq_bind(struct ibx_eq **binding, struct ibx_fabric *fabric, struct fid *fid,
		uint64_t flags);

/* Both need the fabric's lock. */
void ibx_eq_report(struct ibx_eq *eq, struct ibx_event *event);
void ibx_eq_withdraw(struct ibx_event *event);
