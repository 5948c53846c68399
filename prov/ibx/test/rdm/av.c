// SPDX-License-Identifier: BSD-2-Clause
/* Address vectors. The addresses that are invented here are never sent to. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "device.h"
#include "request.h"

static bool is_ipv6(void)
{
	return ((struct sockaddr *)alice->info->src_addr)->sa_family == AF_INET6;
}

/* From the ranges for documentation. The hosts count up across a byte's end. */
static const char *invented_host(int number)
{
	static char text[INET6_ADDRSTRLEN];

	number += 254;
	if (is_ipv6())
		snprintf(text, sizeof(text), "2001:db8::%x", number);
	else
		snprintf(text, sizeof(text), "198.18.%d.%d", number / 256, number % 256);
	return text;
}

static union name invent(int host, int port)
{
	union name name = { .in6 = { .sin6_family = is_ipv6() ? AF_INET6 : AF_INET,
				     .sin6_port = htons(port) } };

	check_eq(inet_pton(name.any.sa_family, invented_host(host),
			   is_ipv6() ? (void *)&name.in6.sin6_addr : &name.in.sin_addr),
		 1);
	return name;
}

static void expect_name(struct fid_av *av, fi_addr_t index, union name expected)
{
	size_t size = sizeof(expected);
	union name name;

	must(fi_av_lookup(av, index, &name, &size));
	check_eq(size, alice->info->src_addrlen);
	check(!memcmp(&name, &expected, size));
}

/* An array of names as fi_av_insert() takes it, with ports from 1. */
static void invent_many(char *names, int count)
{
	for (int i = 0; i < count; i++) {
		union name name = invent(i % 3, i + 1);

		memcpy(names + i * alice->info->src_addrlen, &name, alice->info->src_addrlen);
	}
}

RDM_TEST(rdm_av, tables_and_maps_keep_every_address_and_connect_to_none)
{
	enum { NAMES = 1000 };
	static const enum fi_av_type types[] = { FI_AV_TABLE, FI_AV_MAP };
	static union name names[NAMES];
	static fi_addr_t indices[NAMES];

	FOR_EACH(type, types) {
		open_strangers(2);
		close_endpoint(alice);
		must(fi_av_open(alice->domain, &(struct fi_av_attr){ .type = *type, .count = 2 },
				&alice->av, NULL));
		own(alice, &alice->av->fid);
		open_endpoint(alice, NULL);
		invent_many((char *)names, NAMES);
		check_eq(fi_av_insert(alice->av, names, NAMES, indices, 0, NULL), NAMES);
		insert_node(alice, bob);
		for (int i = 0; i < NAMES; i++) {
			check(*type == FI_AV_MAP || indices[i] == (fi_addr_t)i);
			expect_name(alice->av, indices[i], invent(i % 3, i + 1));
		}
		device_use.queue_pairs_made = 0;
		exchange(alice, bob, SMALL);
		check_eq(count_ends_made(), 2);
	}
}

RDM_TEST(rdm_av, a_table_reuses_its_lowest_free_index_and_needs_no_result_array)
{
	fi_addr_t removed[] = { 3, 1 }, indices[3];
	union name names[5];

	open_strangers(1);
	invent_many((char *)names, 5);
	check_eq(fi_av_insert(alice->av, names, 5, NULL, FI_MORE, NULL), 5);
	must(fi_av_remove(alice->av, removed, 2, 0));
	check_eq(fi_av_lookup(alice->av, 3, names, &(size_t){ 0 }), -FI_EINVAL);
	check_eq(fi_av_remove(alice->av, removed, 1, 0), -FI_EINVAL);
	check_eq(fi_av_insert(alice->av, names, 3, indices, 0, NULL), 3);
	check(indices[0] == 1 && indices[1] == 3 && indices[2] == 5);
	expect_name(alice->av, 3, invent(1, 2));
	expect_name(alice->av, 4, invent(1, 5));
}

RDM_TEST(rdm_av, a_reused_index_leads_to_its_new_peer_at_once)
{
	struct request *stray;

	connect_group(3);
	stray = start_receive(bob, SMALL, 1);
	exchange(alice, bob, SMALL);
	remove_node(alice, bob);
	check_eq(try_request(make_send(alice, (struct request){ SMALL, 1 })), -FI_EINVAL);
	insert_node(alice, bob);
	exchange(alice, bob, SMALL);
	remove_node(alice, bob);
	check_eq(insert_node(alice, carol), address_of(alice, bob));
	for (int i = 0; i < 2; i++) {
		struct request *receive = start_receive(alice, SMALL, 1, .peer = carol);
		struct request *send = start_send(alice, SMALL, 1, .peer = carol);

		expect_match(start_receive(carol, SMALL, 1), send);
		expect_match(receive, start_send(carol, SMALL, 1, .peer = alice));
	}
	expect_pending(stray);
}

RDM_TEST(rdm_av, two_indices_of_one_peer_share_its_connection_and_its_messages)
{
	struct request *receive;
	fi_addr_t first;

	connect_group(2);
	first = address_of(alice, bob);
	receive = start_receive(alice, SMALL, 1, .peer = bob);
	check(insert_node(alice, bob) != first);
	exchange(alice, bob, SMALL);
	must(fi_av_remove(alice->av, &first, 1, 0));
	linger();
	expect_match(receive, start_send(bob, SMALL, 1));
	check_eq(count_ends_made(), 2);
}

RDM_TEST(rdm_av, a_bad_address_fails_alone_and_is_named_on_request)
{
	fi_addr_t indices[3];
	union name names[3];
	int errors[] = { 1, 0, 1 };

	open_strangers(1);
	invent_many((char *)names, 3);
	memset((char *)names + alice->info->src_addrlen, 0, alice->info->src_addrlen);
	check_eq(fi_av_insert(alice->av, names, 3, indices, FI_SYNC_ERR, errors), 2);
	check(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
	check(indices[0] == 0 && indices[1] == FI_ADDR_NOTAVAIL);
	expect_name(alice->av, indices[2], invent(2, 3));
	check_eq(fi_av_insert(alice->av, names, 3, indices, 0, NULL), 2);
	check_eq(fi_av_insert(alice->av, names, 1, indices, FI_SYNC_ERR, NULL), -FI_EINVAL);
	check_eq(fi_av_insert(alice->av, names, 1, indices, FI_SEND, NULL), -FI_EBADFLAGS);
}

RDM_TEST(rdm_av, a_node_and_a_service_reach_the_endpoint_there)
{
	struct request *receive;
	fi_addr_t index;
	char port[8];

	open_strangers(2);
	snprintf(port, sizeof(port), "%d", ntohs(name_of(&bob->ep->fid).in.sin_port));
	check_eq(fi_av_insertsvc(alice->av, test_address(), port, &index, 0, NULL), 1);
	receive = start_receive(bob, 0, 1);
	must(fi_tsend(alice->ep, NULL, 0, NULL, index, 1, NULL));
	expect_failure(receive, 0);
	expect_entry(alice->tx, 0, 0);
	check_eq(fi_av_insertsvc(alice->av, test_address(), "no such port", &index, 0, NULL), 0);
	check_eq(index, FI_ADDR_NOTAVAIL);
}

RDM_TEST(rdm_av, a_symmetric_range_counts_ports_within_hosts)
{
	enum { HOSTS = 4, PORTS = 3 };
	fi_addr_t indices[HOSTS * PORTS];
	int errors[PORTS];

	open_strangers(1);
	check_eq(fi_av_insertsym(alice->av, invented_host(0), HOSTS, "5000", PORTS, indices, 0,
				 NULL),
		 HOSTS * PORTS);
	for (int i = 0; i < HOSTS * PORTS; i++) {
		check_eq(indices[i], i);
		expect_name(alice->av, i, invent(i / PORTS, 5000 + i % PORTS));
	}
	check_eq(fi_av_insertsym(alice->av, invented_host(0), 1, "65534", PORTS, indices,
				 FI_SYNC_ERR, errors),
		 2);
	check_eq(errors[2], FI_EINVAL);
	check_eq(fi_av_insertsym(alice->av, "localhost", 2, "5000", 1, indices, 0, NULL),
		 -FI_EINVAL);
}

RDM_TEST(rdm_av, a_short_buffer_gets_the_start_of_a_name_or_its_text_and_the_size_needed)
{
	char expected[80], text[80] = "";
	union name name, part = { .in6 = { 0 } };
	size_t size = 4;

	open_strangers(1);
	name = invent(0, 4711);
	must(fi_av_lookup(alice->av, insert_name(alice, bob, name), &part, &size));
	check_eq(size, alice->info->src_addrlen);
	check(part.in.sin_port == name.in.sin_port && !part.in.sin_addr.s_addr);

	snprintf(expected, sizeof(expected),
		 is_ipv6() ? "fi_sockaddr_in6://[%s]:4711" : "fi_sockaddr_in://%s:4711",
		 invented_host(0));
	size = 5;
	check_eq(fi_av_straddr(alice->av, &name, text, &size), text);
	check(!strcmp(text, "fi_s") && size == strlen(expected) + 1);
	fi_av_straddr(alice->av, &name, text, &size);
	check_that(!strcmp(text, expected), "%s is not %s", text, expected);
}

RDM_TEST(rdm_av, an_endpoint_needs_one_and_keeps_it_open)
{
	open_strangers(1);
	check_eq(fi_close(&alice->av->fid), -FI_EBUSY);
	close_endpoint(alice);
	create_endpoint(alice, NULL);
	must(fi_ep_bind(alice->ep, &alice->tx->fid, FI_TRANSMIT | FI_RECV));
	check_eq(fi_enable(alice->ep), -FI_ENOAV);
	check_eq(fi_trecv(alice->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_EOPBADSTATE);
	check_eq(fi_tinject(alice->ep, NULL, 0, 0, 0), -FI_EOPBADSTATE);
}

RDM_TEST(rdm_av, endpoints_that_share_one_each_see_its_changes)
{
	struct fid_ep *first;

	open_group(2);
	first = alice->ep;
	exchange(alice, bob, SMALL);
	open_endpoint(alice, NULL);
	exchange(alice, bob, SMALL);
	remove_node(alice, bob);
	check_eq(fi_tinject(first, NULL, 0, 1, 0), -FI_EINVAL);
	check_eq(fi_tinject(alice->ep, NULL, 0, 1, 0), -FI_EINVAL);
	expect_connections(0);
}
