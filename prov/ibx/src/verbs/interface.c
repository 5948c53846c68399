// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/interface.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log.h"
#include "verbs/status.h"

/* Only rdma_cm knows which device carries an address, through VLANs and bonds: ask by binding. */
static bool find_port(struct rdma_event_channel *channel, struct ibx_interface *interface)
{
	const char *obstacle = NULL;
	struct rdma_cm_id *id;

	if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP)) {
		ibx_errno("rdma_create_id");
		return false;
	}
	if (rdma_bind_addr(id, &interface->address.any) || !id->verbs)
		obstacle = "no RDMA device carries it";
	else if (ibv_query_port(id->verbs, id->port_num, &interface->port) ||
		 interface->port.state != IBV_PORT_ACTIVE)
		obstacle = "its port is not active";
	else if (!(interface->device = ibx_device_get(id->verbs)))
		obstacle = "its device cannot be used";
	rdma_destroy_id(id);
	if (obstacle)
		ibx_info(CORE, "leaving out %s on %s: %s", ibx_address_text(&interface->address),
			 interface->name, obstacle);
	return !obstacle;
}

static bool read_address(const struct ifaddrs *from, struct ibx_interface *interface)
{
	snprintf(interface->name, sizeof(interface->name), "%s", from->ifa_name);
	return from->ifa_flags & IFF_UP &&
	       !ibx_address_set(&interface->address, from->ifa_addr, SIZE_MAX) &&
	       !ibx_address_set(&interface->netmask, from->ifa_netmask, SIZE_MAX);
}

/* Applications take the first entry, so addresses that other hosts can reach come first. */
static int rank(const struct ibx_interface *interface)
{
	const union ibx_address *address = &interface->address;

	return 4 * ibx_address_is_link_local(address) + 2 * ibx_address_is_loopback(address) +
	       ibx_address_is_ipv6(address);
}

static void insert(struct ibx_interface *sorted, int count, const struct ibx_interface *interface)
{
	for (; count && rank(&sorted[count - 1]) > rank(interface); count--)
		sorted[count] = sorted[count - 1];
	sorted[count] = *interface;
}

static bool has_device(const struct ibx_interface *found, int count, const char *name)
{
	while (count--)
		if (!strcmp(found[count].device->name, name))
			return true;
	return false;
}

static void name_unused_devices(const struct ibx_interface *found, int count)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices)
		return;
	for (struct ibv_device **at = devices; *at; at++)
		if (!has_device(found, count, ibv_get_device_name(*at)))
			ibx_info(CORE,
				 "leaving out device %s: it has no active port with an IP address",
				 ibv_get_device_name(*at));
	ibv_free_device_list(devices);
}

static int collect(struct rdma_event_channel *channel, const struct ifaddrs *all,
		   struct ibx_interface **interfaces)
{
	struct ibx_interface *found, interface;
	int room = 1, count = 0;

	for (const struct ifaddrs *at = all; at; at = at->ifa_next)
		room++;
	found = calloc(room, sizeof(*found));
	if (!found)
		return -FI_ENOMEM;
	for (const struct ifaddrs *at = all; at; at = at->ifa_next)
		if (read_address(at, &interface) && find_port(channel, &interface))
			insert(found, count++, &interface);
	if (fi_log_enabled(&ibx_provider, FI_LOG_INFO, FI_LOG_CORE))
		name_unused_devices(found, count);
	if (!count) {
		free(found);
		return ibx_fail(FI_ENODATA, CORE, "no active RDMA port has an IP address");
	}
	*interfaces = found;
	return count;
}

int ibx_interfaces_scan(struct ibx_interface **interfaces)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct ifaddrs *all;
	int ret;

	if (!channel)
		return ibx_fail(FI_ENODATA, CORE, "no RDMA device: rdma_cm does not open: %s",
				fi_strerror(errno));
	if (getifaddrs(&all)) {
		ret = ibx_errno("getifaddrs");
	} else {
		ret = collect(channel, all, interfaces);
		freeifaddrs(all);
	}
	rdma_destroy_event_channel(channel);
	return ret;
}

static union ibx_address masked(const struct ibx_interface *interface, union ibx_address address)
{
	for (size_t i = 0; i < ibx_address_host_size(&address); i++)
		ibx_address_host(&address)[i] &= ibx_address_host(&interface->netmask)[i];
	return address;
}

bool ibx_interface_on_subnet(const struct ibx_interface *interface, const union ibx_address *peer)
{
	union ibx_address ours = masked(interface, interface->address);
	union ibx_address theirs = masked(interface, *peer);

	return ibx_address_same_host(&ours, &theirs);
}

void ibx_interface_subnet(const struct ibx_interface *interface, char *text, size_t size)
{
	union ibx_address subnet = masked(interface, interface->address);
	/* Every link has the same link-local prefix, yet they do not reach each other. */
	bool scoped = ibx_address_is_link_local(&subnet);
	char host[INET6_ADDRSTRLEN];
	int bits = 0;

	for (size_t i = 0; i < ibx_address_host_size(&subnet); i++)
		bits += __builtin_popcount(ibx_address_host(&interface->netmask)[i]);
	inet_ntop(subnet.any.sa_family, ibx_address_host(&subnet), host, sizeof(host));
	snprintf(text, size, "%s%s%s/%d", host, scoped ? "%" : "", scoped ? interface->name : "",
		 bits);
}
