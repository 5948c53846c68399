// SPDX-License-Identifier: BSD-2-Clause
/* Full queues hold work back, and lose none of it. */
#include "harness/operation.h"

enum { SIZE = 8 };

TEST(flow, queues_take_as_many_operations_as_they_advertise)
{
	static const size_t sizes[] = { 1, 33, 0 };

	FOR_EACH(size, sizes) {
		size_t sends, receives;

		situation("queues of %zu", *size);
		connect_pair((struct options){ .tx_size = *size, .rx_size = *size });
		sends = near.info->tx_attr->size;
		receives = far.info->rx_attr->size;
		check(sends >= *size && receives == sends);
		for (size_t i = 0; i < receives; i++)
			must(try_post(&far, RECV + i % 3, SIZE, .id = i));
		FOR_CALLS(call, RECV, RECVMSG)
			check_eq(try_post(&far, call, SIZE), -FI_EAGAIN);
		for (size_t i = 0; i < sends; i++)
			must(try_post(&near, SEND, SIZE, .id = i));
		for (size_t i = 0; i < sends; i++) {
			expect_done(near.tx, i);
			expect_done(far.rx, i);
		}
		expect_traffic(&near);
	}
}

TEST(flow, the_largest_queues_on_offer_can_be_opened)
{
	struct fi_info *hints = make_hints((struct options){ 0 }), *info;
	size_t size = 1 << 20;

	/* The limit is one less than a power of two, or close below. */
	for (;; size = size & (size - 1) && size % 8 == 0 ? (size + 8) / 2 : size - 1) {
		hints->tx_attr->size = hints->rx_attr->size = size;
		if (!fi_getinfo(API_VERSION, test_address(), NULL, FI_SOURCE, hints, &info))
			break;
		check(size > 64);
	}
	fi_freeinfo(hints);
	fi_freeinfo(info);
	connect_pair((struct options){ .tx_size = size, .rx_size = size, .shared_cq = true });
	expect_traffic(&near);
}

TEST(flow, a_sender_waits_for_a_late_receiver_unless_that_is_not_offered)
{
	size_t posted = 0;
	int64_t start;

	connect_pair((struct options){ .tx_size = 40 });
	if (device_is_iwarp()) {
		check_eq(near.info->domain_attr->resource_mgmt, FI_RM_DISABLED);
		return;
	}
	check_eq(near.info->domain_attr->resource_mgmt, FI_RM_ENABLED);
	fill(near.memory->bytes, WINDOW, 1);
	while (posted < WINDOW && !try_post(&near, SEND, 1, posted, .id = posted))
		posted++;
	check_eq(posted, near.info->tx_attr->size);
	FOR_CALLS(call, SEND, READMSG)
		if (can_post(&near, &(struct operation){ call, SIZE }))
			check_eq(try_post(&near, call, SIZE), -FI_EAGAIN);
	sleep_ms(300);
	expect_nothing(&near);

	/* Each of these finds no receive at first. At rdma_cm's own timer they would take 26 s. */
	start = now_ms();
	for (size_t i = 0; i < posted; i++) {
		post(&far, RECV, 1, i, .id = i);
		expect_done(far.rx, i);
		expect_done(near.tx, i);
		sleep_ms(2);
	}
	check(now_ms() - start < 10000);
	expect_filled(far.memory->bytes, posted, 1);
}

TEST(flow, injects_go_out_though_the_transmit_queue_is_never_read)
{
	enum { DEPTH = 32, TOTAL = 10 * DEPTH };
	struct fi_cq_err_entry entry;

	connect_pair((struct options){ .tx_size = DEPTH, .rx_size = TOTAL });
	fill(near.memory->bytes, TOTAL, 1);
	for (size_t i = 0; i < TOTAL; i++)
		post(&far, RECV, 1, i, .id = i);
	for (size_t i = 0; i < TOTAL; i++)
		UNTIL(!try_post(&near, INJECT, 1, i))
			;
	for (size_t i = 0; i < TOTAL; i++) {
		UNTIL(poll_completion(far.rx, &entry))
			;
		check(!entry.err && entry.op_context == (void *)i);
	}
	expect_filled(far.memory->bytes, TOTAL, 1);
}

TEST_EACH_TYPE(flow, many_endpoints_on_one_tiny_queue_lose_no_completion)
{
	enum { ENDPOINTS = 12, EACH = 200 };
	size_t posted[ENDPOINTS] = { 0 }, done[ENDPOINTS] = { 0 }, total = 0;
	struct fid_ep *endpoints[ENDPOINTS];
	fi_addr_t peers[ENDPOINTS];

	open_pair((struct options){ .cq_size = 16, .tx_size = EACH, .shared_cq = true });
	for (int i = 0; i < ENDPOINTS; i++) {
		join(&near, &far);
		expect_traffic(&near);
		endpoints[i] = near.ep;
		peers[i] = near.peer;
	}
	for (size_t i = 0; i < ENDPOINTS; i++) {
		ssize_t ret = 0;

		near.ep = endpoints[i];
		near.peer = peers[i];
		while (posted[i] < 3 * EACH &&
		       !(ret = try_post(&near, WRITE, SIZE, .id = posted[i] * ENDPOINTS + i)))
			posted[i]++;
		check(!ret || ret == -FI_EAGAIN);
		total += posted[i];
	}
	check(total > 16);
	while (total--) {
		struct fi_cq_err_entry entry = next_completion(near.tx);
		size_t id = (size_t)entry.op_context;

		check_eq(-entry.err, 0);
		check_eq(id / ENDPOINTS, done[id % ENDPOINTS]++);
	}
	expect_nothing(&near);
}

TEST(flow, an_unread_queue_stops_the_posting_in_the_end)
{
	size_t posted = 0;

	connect_pair((struct options){ .cq_size = 16, .tx_size = 32 });
	for (int refusals = 0; refusals < 20; refusals++, sleep_ms(2))
		while (posted < 1000 && !try_post(&near, WRITE, SIZE, .id = posted))
			posted++;
	check(posted < 1000);
	for (size_t i = 0; i < posted; i++)
		expect_done(near.tx, i);
	expect_traffic(&near);
}
