// SPDX-License-Identifier: BSD-2-Clause
/* What ibx asks of a device that has more than plain verbs, and of rdma_cm. */
#define ABOUT_THE_DEVICE true

#include <infiniband/verbs.h>

#include "dgram/harness.h"
#include "rdm/device.h"
#include "rdm/request.h"

static bool has_thread_domains(void)
{
	struct ibv_td *td = ibv_alloc_td(test_device(), &(struct ibv_td_init_attr){ 0 });

	if (td)
		must(ibv_dealloc_td(td));
	return td;
}

TEST_EACH_TYPE(thread_domain, holds_the_queues_under_every_model)
{
	const enum fi_threading models[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE,
					     FI_THREAD_COMPLETION };

	FOR_EACH(model, models) {
		connect_pair((struct options){ .threading = *model });
		expect_traffic(&near);
		add_region(&near, 1, FI_SEND);
		check_eq(device_use.queue_domain != device_use.region_domain, has_thread_domains());
	}
}

RDM_TEST(thread_domain, is_each_context_s_own)
{
	struct ibv_pd *first;

	open_strangers(2, .contexts = 2);
	open_side_within(carol, alice);
	open_contexts(carol, alice->scalable, 0);
	set_address(alice, bob, fi_rx_addr(insert_node(alice, bob), 1, CONTEXT_BITS));
	set_address(carol, bob, address_of(alice, bob));
	exchange(alice, bob, SMALL);
	first = device_use.queue_domain;
	exchange(carol, bob, SMALL);
	check_eq(device_use.queue_domain != first, has_thread_domains());
}

RDM_TEST(relaxed_ordering, is_for_the_provider_s_buffers_and_never_for_a_region)
{
	open_group(2);
	check(device_use.region_access & IBV_ACCESS_RELAXED_ORDERING);
	add_region(alice, 1, ALL_ACCESS);
	check(!(device_use.region_access & IBV_ACCESS_RELAXED_ORDERING));
}

static void expect_class(struct options options, int code_point)
{
	options.caps = FI_MSG;
	device_use.traffic_class = 1;
	connect_pair(options);
	expect_traffic(&near);
	check_eq(device_use.traffic_class,
		 device_is_iwarp() && device_use.traffic_class < 0 ? -1 : code_point << 2);
}

TEST_EACH_TYPE(traffic_class, of_the_endpoint_is_that_of_its_path)
{
	expect_class((struct options){ .tclass = fi_tc_dscp_set(26) }, 26);
	expect_class((struct options){ .tclass = FI_TC_LOW_LATENCY }, 18);
	expect_class((struct options){ 0 }, 0);
}

DGRAM_TEST(traffic_class, of_the_domain_is_the_default)
{
	struct options options = { FI_MSG };
	struct fi_info *hints = make_hints(options);

	hints->domain_attr->tclass = FI_TC_SCAVENGER;
	open_side_from(&near, discover(hints, test_address()), options);
	open_side(&far, options);
	join(&near, &far);
	expect_traffic(&near);
	check_eq(device_use.traffic_class, 8 << 2);
}
