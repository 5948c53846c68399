// SPDX-License-Identifier: BSD-2-Clause
/* fi_getinfo: what is listed, and how hints narrow it. */
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <string.h>

#include "harness/pair.h"

static const struct options plain;

static struct fi_info *find(const char *node, const char *service, uint64_t flags)
{
	struct fi_info *hints = make_hints(plain), *info;

	situation("node %s, service %s", node ? node : "none", service ? service : "none");
	must(fi_getinfo(API_VERSION, node, service, flags, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static void check_name(const void *address, size_t size, const char *host, int port)
{
	const union name *name = address;
	char text[INET6_ADDRSTRLEN];
	bool six;

	check(name);
	six = name->any.sa_family == AF_INET6;
	check_eq(size, six ? sizeof(name->in6) : sizeof(name->in));
	check(inet_ntop(name->any.sa_family,
			six ? (void *)&name->in6.sin6_addr : (void *)&name->in.sin_addr, text,
			sizeof(text)));
	check_that(!host || !strcmp(text, host), "the host is %s", text);
	check_eq(ntohs(name->in.sin_port), port);
}

static void check_against_device(const struct fi_info *info)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_context *context;
	struct ibv_device_attr attr;
	struct ibv_port_attr port;

	while (*device && strcmp(ibv_get_device_name(*device), info->domain_attr->name) != 0)
		device++;
	context = *device ? ibv_open_device(*device) : NULL;
	check(context && !ibv_query_device(context, &attr) && !ibv_query_port(context, 1, &port));
	check_eq(info->domain_attr->ep_cnt, attr.max_qp);
	check_eq(info->domain_attr->cq_cnt, attr.max_cq);
	check_eq(info->domain_attr->mr_cnt, attr.max_mr);
	check_eq(info->ep_attr->max_msg_size, port.max_msg_sz);
	check_eq(!(info->caps & FI_ATOMIC), attr.atomic_cap == IBV_ATOMIC_NONE);
	check(!strcmp(info->nic->device_attr->name, info->domain_attr->name));
	check_eq(strtoul(info->nic->device_attr->vendor_id, NULL, 0), attr.vendor_id);
	check_eq(info->nic->link_attr->mtu, 128 << port.active_mtu);
	check_eq(info->nic->link_attr->state, FI_LINK_UP);
	must(ibv_close_device(context));
	ibv_free_device_list(devices);
}

TEST(getinfo, without_hints_every_entry_is_whole_and_has_its_devices_limits)
{
	struct fi_info *all = discover(NULL, NULL);
	bool families[2] = { false, false };

	for (struct fi_info *info = all; info; info = info->next) {
		bool six = info->addr_format == FI_SOCKADDR_IN6;

		check(six || info->addr_format == FI_SOCKADDR_IN);
		check_eq(((union name *)info->src_addr)->any.sa_family, six ? AF_INET6 : AF_INET);
		check_name(info->src_addr, info->src_addrlen, info->nic->link_attr->address, 0);
		check(!info->dest_addr && *info->fabric_attr->name);
		check(!((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps));
		if (info->ep_attr->type != FI_EP_MSG)
			continue;
		check_against_device(info);
		check_eq(info->caps & (FI_MSG | FI_RMA | FI_FENCE | FI_TAGGED),
			 FI_MSG | FI_RMA | FI_FENCE);
		families[six] = true;
	}
	check_that(families[0] && families[1] == device_has_ipv6(),
		   "the device needs an IPv4 and an IPv6 address");
	fi_freeinfo(all);
}

TEST(getinfo, a_copy_has_a_nic_of_its_own)
{
	struct fi_info *info = discover(make_hints(plain), test_address());
	struct fi_info *copy = fi_dupinfo(info);
	char text[16384];

	check(copy && copy->nic && copy->nic != info->nic);
	check(copy->nic->device_attr->name != info->nic->device_attr->name);
	fi_freeinfo(info);
	check(!strcmp(copy->nic->device_attr->name, copy->domain_attr->name));
	check(strstr(fi_tostr_r(text, sizeof(text), copy, FI_TYPE_INFO), "firmware: "));
	fi_freeinfo(copy);
}

TEST_EACH_TYPE(getinfo, node_and_service_name_the_source_or_the_destination)
{
	const char *host = test_address();
	struct fi_info *info, *hints = make_hints(plain);
	char uri[128];

	snprintf(uri, sizeof(uri),
		 strchr(host, ':') ? "fi_sockaddr_in6://[%s]:47" : "fi_sockaddr_in://%s:47", host);
	const char *spellings[][2] = { { host, "47" }, { uri, NULL } };

	FOR_EACH(spelling, spellings) {
		info = find((*spelling)[0], (*spelling)[1], FI_SOURCE);
		check_name(info->src_addr, info->src_addrlen, host, 47);
		check(!info->dest_addr && !info->next);
		fi_freeinfo(info);
		info = find((*spelling)[0], (*spelling)[1], FI_NUMERICHOST);
		check_name(info->src_addr, info->src_addrlen, host, 0);
		check_name(info->dest_addr, info->dest_addrlen, host, 47);
		free(hints->dest_addr);
		hints->dest_addr = info->dest_addr;
		hints->dest_addrlen = info->dest_addrlen;
		hints->addr_format = info->addr_format;
		info->dest_addr = NULL;
		fi_freeinfo(info);
	}
	info = find(NULL, "47", FI_SOURCE);
	for (struct fi_info *each = info; each; each = each->next)
		check_name(each->src_addr, each->src_addrlen, NULL, 47);
	fi_freeinfo(info);

	check_eq(fi_getinfo(API_VERSION, "not a number", NULL, FI_NUMERICHOST, hints, &info),
		 -FI_ENODATA);
	check_eq(fi_getinfo(API_VERSION, host, "65536", 0, hints, &info), -FI_ENODATA);
	info = discover(hints, NULL);
	check_name(info->dest_addr, info->dest_addrlen, host, 47);
	fi_freeinfo(info);
}

TEST_EACH_TYPE(getinfo, an_address_format_selects_its_family)
{
	static const uint32_t formats[] = { FI_SOCKADDR_IN, FI_SOCKADDR_IN6 };

	FOR_EACH(format, formats) {
		struct fi_info *hints = make_hints(plain), *all;

		hints->addr_format = *format;
		if (*format == FI_SOCKADDR_IN6 && !device_has_ipv6()) {
			check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &all), -FI_ENODATA);
			fi_freeinfo(hints);
			break;
		}
		all = discover(hints, NULL);
		for (struct fi_info *info = all; info; info = info->next)
			check(info->addr_format == *format && info->ep_attr->type == endpoint_type);
		fi_freeinfo(all);
	}
}

TEST_EACH_TYPE(getinfo, the_reply_reflects_the_hints)
{
	struct options options = { .caps = FI_MSG | FI_SEND,
				   .threading = FI_THREAD_COMPLETION,
				   .progress = FI_PROGRESS_AUTO,
				   .tx_size = 700,
				   .rx_size = 9,
				   .tx_op_flags = FI_DELIVERY_COMPLETE,
				   .rx_op_flags = FI_COMPLETION };
	struct fi_info *hints = make_hints(options), *info;

	hints->tx_attr->tclass = hints->domain_attr->tclass = FI_TC_LOW_LATENCY;
	info = discover(hints, test_address());
	check_eq(info->tx_attr->tclass, FI_TC_LOW_LATENCY);
	check_eq(info->caps & (FI_MSG | FI_RMA | FI_ATOMIC | FI_TAGGED | ALL_ACCESS), options.caps);
	check_eq(info->tx_attr->caps & options.caps, options.caps);
	check(!(info->rx_attr->caps & (FI_SEND | FI_RECV)));
	check_eq(info->mode, 0);
	check(!(info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY)));
	check_eq(info->domain_attr->threading, options.threading);
	check_eq(info->domain_attr->data_progress, options.progress);
	check_eq(info->domain_attr->control_progress, options.progress);
	check(info->tx_attr->size >= options.tx_size && info->rx_attr->size >= options.rx_size);
	check_eq(info->tx_attr->op_flags, options.tx_op_flags);
	check_eq(info->rx_attr->op_flags, options.rx_op_flags);
	fi_freeinfo(info);

	/* A reply is itself a hint, which finds the same entry again. */
	struct fi_info *first = discover(make_hints(plain), test_address());

	check_eq(first->caps & ALL_ACCESS, ALL_ACCESS);
	check_eq(first->domain_attr->threading, FI_THREAD_SAFE);
	info = discover(fi_dupinfo(first), NULL);
	check(!info->next && info->caps == first->caps && info->mode == first->mode);
	check(!memcmp(info->src_addr, first->src_addr, first->src_addrlen));
	fi_freeinfo(info);
	fi_freeinfo(first);
}

TEST(getinfo, what_needs_a_mode_is_left_out_for_an_application_without_it)
{
	struct fi_info *hints = make_hints(plain), *info;

	hints->mode = 0;
	info = discover(hints, NULL);
	check(!info->mode && !info->rx_attr->mode && !info->domain_attr->cq_data_size);
	fi_freeinfo(info);

	hints = make_hints(plain);
	hints->mode = ~0ULL;
	hints->domain_attr->mr_mode = ~3;
	info = discover(hints, NULL);
	check_eq(info->mode, device_has_cq_data() ? FI_RX_CQ_DATA : 0);
	check_eq(info->domain_attr->mr_mode,
		 FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
	fi_freeinfo(info);

	hints = make_hints(plain);
	hints->caps = 0;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED;
	info = discover(hints, NULL);
	check_eq(info->caps & (FI_MSG | FI_RMA | FI_ATOMIC), FI_MSG);
	fi_freeinfo(info);
}

TEST_EACH_TYPE(getinfo, an_open_domain_and_fabric_select_themselves)
{
	struct fi_info *hints = make_hints(plain), *all;
	struct fid_domain foreign = { { FI_CLASS_DOMAIN } };

	open_side(&near, plain);
	hints->domain_attr->domain = &foreign;
	all = discover(fi_dupinfo(hints), NULL);
	check(all->domain_attr->domain != &foreign);
	fi_freeinfo(all);
	hints->domain_attr->domain = near.domain;
	hints->fabric_attr->fabric = near.fabric;
	all = discover(hints, NULL);
	for (struct fi_info *info = all; info; info = info->next) {
		check(!strcmp(info->domain_attr->name, near.info->domain_attr->name));
		check_eq(info->domain_attr->domain, near.domain);
		check_eq(info->fabric_attr->fabric, near.fabric);
	}
	fi_freeinfo(all);
}

TEST(getinfo, no_utility_provider_layers_on_ibx)
{
	static const char *const names[] = { "ibx;ofi_rxm", "ibx;ofi_rxd" };
	struct fi_info *hints = make_hints(plain), *info;

	hints->ep_attr->type = FI_EP_UNSPEC;
	hints->mode = ~0ULL;
	FOR_EACH(name, names) {
		hints->fabric_attr->prov_name = (char *)*name;
		check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	}
	hints->fabric_attr->prov_name = NULL;
	fi_freeinfo(discover(hints, NULL));
}
