// SPDX-License-Identifier: BSD-2-Clause
/* What fills the slots of calls that an object does not have: libfabric calls them unchecked. */
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

/* These ignore their arguments, so they fit any slot that returns int or ssize_t. */
ssize_t ibx_no_such_call(void);
ssize_t ibx_no_such_option(void);
ssize_t ibx_no_capability(void);

#define IBX_ENOSYS ((void *)ibx_no_such_call)
#define IBX_ENOPROTOOPT ((void *)ibx_no_such_option)
#define IBX_EOPNOTSUPP ((void *)ibx_no_capability)

#define IBX_FID_OPS(close_, bind_, control_) \
	IBX_EXTENDED_FID_OPS(close_, bind_, control_, IBX_ENOSYS)
#define IBX_EXTENDED_FID_OPS(close_, bind_, control_, ops_open_) \
	{ \
		.size = sizeof(struct fi_ops), .close = (close_), .bind = (bind_), \
		.control = (control_), .ops_open = (ops_open_), \
	}

#define IBX_EP_OPS(cancel_, getopt_, setopt_) \
	{ \
		.size = sizeof(struct fi_ops_ep), .cancel = (cancel_), .getopt = (getopt_), \
		.setopt = (setopt_), .tx_ctx = IBX_ENOSYS, .rx_ctx = IBX_ENOSYS, \
		.rx_size_left = IBX_ENOSYS, .tx_size_left = IBX_ENOSYS, \
	}

/* For an endpoint that makes no connections itself. */
#define IBX_NAME_OPS(setname_, getname_) \
	{ \
		.size = sizeof(struct fi_ops_cm), .setname = (setname_), .getname = (getname_), \
		.getpeer = IBX_ENOSYS, .connect = IBX_ENOSYS, .listen = IBX_ENOSYS, \
		.accept = IBX_ENOSYS, .reject = IBX_ENOSYS, .shutdown = IBX_ENOSYS, \
		.join = IBX_ENOSYS, \
	}

/* Refuses every transfer, for the object to fill in those that it has. */
void ibx_refuse_transfers(struct fid_ep *ep);

extern struct fi_ops_cm ibx_no_cm;
extern struct fi_ops_msg ibx_no_msg;
extern struct fi_ops_rma ibx_no_rma;
extern struct fi_ops_tagged ibx_no_tagged;
extern struct fi_ops_atomic ibx_no_atomic;
extern struct fi_ops_collective ibx_no_collective;
