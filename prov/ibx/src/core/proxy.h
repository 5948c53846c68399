// SPDX-License-Identifier: BSD-2-Clause
/*
 * A receive context of a scalable endpoint: a second face of an endpoint, with only its receives.
 */
#pragma once

#include "core/endpoint.h"

struct ibx_proxy {
	struct fid_ep fid;
	struct ibx_endpoint *ep;
};

void ibx_proxy_init(struct ibx_proxy *proxy, struct ibx_endpoint *ep, struct fi_ops *ops,
		    void *context);
