// SPDX-License-Identifier: BSD-2-Clause
/* Finds the local IP addresses that lead to an active port of a verbs device. */
#pragma once

#include <net/if.h>

#include "verbs/address.h"
#include "verbs/device.h"

struct ibx_interface {
	const struct ibx_device *device;
	struct ibv_port_attr port;
	char name[IF_NAMESIZE];
	union ibx_address address;
	union ibx_address netmask;
};

/*
 * Looks afresh on each call, so that a link that has just come up is seen. Returns the number of
 * interfaces, the most useful first, in an array for the caller to free. If there is none it logs
 * the reason and returns a negative code.
 */
int ibx_interfaces_scan(struct ibx_interface **interfaces);

bool ibx_interface_on_subnet(const struct ibx_interface *interface, const union ibx_address *peer);

/* The subnet as text, such as "192.0.2.0/24". Interfaces that share it reach each other. */
void ibx_interface_subnet(const struct ibx_interface *interface, char *text, size_t size);
