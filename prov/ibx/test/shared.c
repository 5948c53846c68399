// SPDX-License-Identifier: BSD-2-Clause
/* Shared contexts, on every type of endpoint. `far` has them, and `second` is within it. */
#include <infiniband/verbs.h>

#include "dgram/harness.h"
#include "harness/mix.h"

enum { SIZE = 100 };

static struct side second, visitor;

/* Where that is so, checks that ibx refuses. */
static bool lacks_shared_queue(void)
{
	struct fi_info *hints = make_hints((struct options){ FI_MSG, .shared = true }), *info;
	struct ibv_device_attr attr;
	bool lacks;

	must(ibv_query_device(test_device(), &attr));
	lacks = endpoint_type == FI_EP_MSG && !attr.max_srq;
	if (lacks)
		check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	return lacks;
}

static void close_four(void)
{
	close_side(&visitor);
	close_side(&second);
	close_pair();
}

/* `near` sends to `far`, and `visitor` to `second`. */
static void connect_four(struct options options)
{
	options.caps = FI_MSG;
	close_four();
	open_side(&near, options);
	open_side(&visitor, options);
	options.shared = true;
	open_side(&far, options);
	open_side_within(&second, &far);
	join(&near, &far);
	join(&visitor, &second);
}

static void post_shared(uintptr_t id)
{
	post(&far, RECV, SIZE, id * SIZE, .id = id);
}

static void send_and_expect(struct side *sender, uintptr_t id)
{
	fill(sender->memory->bytes, SIZE, id);
	post(sender, SEND, SIZE, .id = id);
	expect_done(sender->tx, id);
	check_eq(expect_done(sender->other->rx, id).len, SIZE);
	expect_filled(far.memory->bytes + id * SIZE, SIZE, id);
}

static void feed_both_in_order(void)
{
	if (lacks_shared_queue())
		return;
	connect_four((struct options){ .counters = true });
	for (uintptr_t id = 1; id <= 6; id++)
		post_shared(id);
	for (uintptr_t id = 1; id <= 6; id++)
		send_and_expect(id % 3 ? &visitor : &near, id);
	check_eq(fi_cntr_read(far.counters[RECEIVES]), 2);
	check_eq(fi_cntr_read(second.counters[RECEIVES]), 4);
	expect_nothing(&far);
	expect_traffic(&second);
	close_four();
}

static void outlive_an_endpoint(void)
{
	if (lacks_shared_queue())
		return;
	connect_four((struct options){ 0 });
	for (uintptr_t id = 1; id <= 3; id++)
		post_shared(id);
	send_and_expect(&near, 1);
	close_early(&far, &far.ep->fid);
	send_and_expect(&visitor, 2);
	send_and_expect(&visitor, 3);
	close_four();
}

static void refuse_misuse(void)
{
	struct fid_ep *ep;

	if (lacks_shared_queue())
		return;
	connect_four((struct options){ 0 });
	check_eq(fi_recv(far.ep, far.memory->bytes, SIZE, far.memory->desc, 0, NULL),
		 -FI_EOPNOTSUPP);
	check_eq(fi_inject(far.srx, "", 1, 0), -FI_EOPNOTSUPP);
	check_eq(fi_close(&far.srx->fid), -FI_EBUSY);
	check_eq(fi_close(&far.stx->fid), -FI_EBUSY);
	create_endpoint(&near, NULL);
	check_eq(fi_ep_bind(near.ep, &far.srx->fid, 0), -FI_EDOMAIN);
	check_eq(fi_ep_bind(near.ep, &far.stx->fid, 0), -FI_EDOMAIN);
	check_eq(fi_srx_context(far.domain, &(struct fi_rx_attr){ .size = 1UL << 40 }, &ep, NULL),
		 -FI_EINVAL);

	far.srx = NULL;
	create_endpoint(&far, NULL);
	bind_endpoint(&far);
	check_eq(fi_enable(far.ep), -FI_EINVAL);
	close_four();
}

#define ON_ALL_TYPES(name, body) \
	TEST_EACH_TYPE(shared, name) \
	{ \
		body(); \
	} \
	DGRAM_TEST(dgram_shared, name) \
	{ \
		body(); \
	}

ON_ALL_TYPES(receives_go_in_order_to_whichever_endpoint_has_a_message, feed_both_in_order)
ON_ALL_TYPES(receives_outlive_an_endpoint, outlive_an_endpoint)
ON_ALL_TYPES(misuse_is_refused, refuse_misuse)

TEST_EACH_TYPE(shared, mixes_move_every_byte_and_end_once)
{
	for (uint64_t first = 0; first < 4 && !lacks_shared_queue(); first++) {
		uint64_t seed = first;
		struct options options = random_options(&seed);

		options.shared = true;
		connect_pair(options);
		check(!run_mix(&seed, false));
	}
}

TEST_EACH_TYPE(shared, endpoints_need_no_common_queue_under_FI_THREAD_COMPLETION)
{
	if (lacks_shared_queue())
		return;
	open_side(&far,
		  (struct options){ FI_MSG, .threading = FI_THREAD_COMPLETION, .shared = true });
	open_side_within(&second, &far);
	open_endpoint(&far, NULL);
	create_endpoint(&second, NULL);
	bind_endpoint(&second);
	must(fi_enable(second.ep));
	close_four();
}

TEST(shared, a_short_receive_ends_only_the_connection_that_took_it)
{
	if (lacks_shared_queue())
		return;
	connect_four((struct options){ 0 });
	post_shared(1);
	post_shared(2);
	post(&near, SEND, 3 * SIZE, .id = 1);
	expect_error(far.rx, 1, FI_ETRUNC);
	expect_event(&far, FI_SHUTDOWN, &far.ep->fid);
	send_and_expect(&visitor, 2);
	close_four();
}

TEST(shared, a_message_that_has_come_is_reported_though_its_endpoint_closes)
{
	if (lacks_shared_queue())
		return;
	connect_four((struct options){ .tx_op_flags = FI_DELIVERY_COMPLETE });
	post_shared(1);
	near.other = NULL;
	post(&near, SEND, SIZE, .id = 1);
	expect_done(near.tx, 1);
	close_early(&far, &far.ep->fid);
	expect_done(far.rx, 1);
	close_four();
}

TEST(shared, a_full_context_says_to_try_again)
{
	if (lacks_shared_queue())
		return;
	connect_four((struct options){ .rx_size = 2 });
	post_shared(1);
	post_shared(2);
	check_eq(try_post(&far, RECV, SIZE, .id = 3), -FI_EAGAIN);
	send_and_expect(&visitor, 1);
	post_shared(3);
	close_four();
}

static void count_a_cancelled_receive(void)
{
	connect_four((struct options){ .counters = true });
	post_shared(1);
	must(fi_cancel(&far.srx->fid, (void *)1));
	expect_error(far.rx, 1, FI_ECANCELED);
	check_eq(fi_cntr_readerr(far.counters[RECEIVES]), 1);
	check_eq(fi_cntr_readerr(second.counters[RECEIVES]), 0);
	close_four();
}

TEST_EACH_TYPE(shared, a_cancelled_receive_is_an_error_of_the_oldest_endpoint)
{
	if (endpoint_type != FI_EP_MSG)
		count_a_cancelled_receive();
}

DGRAM_TEST(dgram_shared, a_cancelled_receive_is_an_error_of_the_oldest_endpoint)
{
	count_a_cancelled_receive();
}

DGRAM_TEST(dgram_shared, a_datagram_waits_for_a_receive)
{
	connect_four((struct options){ 0 });
	post(&visitor, SEND, SIZE, .id = 1);
	expect_done(visitor.tx, 1);
	expect_nothing(&second);
	post_shared(1);
	expect_done(second.rx, 1);
	close_four();
}

DGRAM_TEST(dgram_shared, an_endpoint_that_is_not_enabled_cancels_nothing)
{
	struct fid_ep *idle;

	connect_four((struct options){ 0 });
	must(fi_endpoint(far.domain, far.info, &idle, NULL));
	own(&far, &idle->fid);
	must(fi_ep_bind(idle, &far.srx->fid, 0));
	post_shared(1);
	must(fi_cancel(&idle->fid, (void *)1));
	send_and_expect(&visitor, 1);
	close_four();
}
