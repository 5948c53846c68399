/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two interfaces of one host. rdma_cm finds the way between them by ARP over the cable, and by
 * default Linux drops a request that comes from an address of its own. Only root can change that.
 */
#pragma once

#include "address.h"

#define IBX_SIBLING_CURE \
	"sysctl -w net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1 " \
	"net.ipv4.conf.all.rp_filter=2"

/* Whether the two addresses are on different interfaces of this host, and ARP will be dropped. */
bool ibx_sibling_is_deaf(const union ibx_address *from, const union ibx_address *to);
