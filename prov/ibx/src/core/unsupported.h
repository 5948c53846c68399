// SPDX-License-Identifier: BSD-2-Clause
/* What fills the slots of calls that an object does not have: libfabric calls them unchecked. */
#pragma once

#include <rdma/fabric.h>

/* These ignore their arguments, so they fit any slot that returns int or ssize_t. */
ssize_t ibx_no_such_call(void);
ssize_t ibx_no_such_option(void);
ssize_t ibx_no_capability(void);

#define IBX_ENOSYS ((void *)ibx_no_such_call)
#define IBX_ENOPROTOOPT ((void *)ibx_no_such_option)
#define IBX_EOPNOTSUPP ((void *)ibx_no_capability)

#define IBX_FID_OPS(close_, bind_, control_) \
	{ \
		.size = sizeof(struct fi_ops), .close = (close_), .bind = (bind_), \
		.control = (control_), .ops_open = IBX_ENOSYS, \
	}

#define IBX_EP_OPS(cancel_, getopt_, setopt_) \
	{ \
		.size = sizeof(struct fi_ops_ep), .cancel = (cancel_), .getopt = (getopt_), \
		.setopt = (setopt_), .tx_ctx = IBX_ENOSYS, .rx_ctx = IBX_ENOSYS, \
		.rx_size_left = IBX_ENOSYS, .tx_size_left = IBX_ENOSYS, \
	}

extern struct fi_ops_msg ibx_no_msg;
extern struct fi_ops_rma ibx_no_rma;
extern struct fi_ops_tagged ibx_no_tagged;
extern struct fi_ops_atomic ibx_no_atomic;
extern struct fi_ops_collective ibx_no_collective;
