// SPDX-License-Identifier: BSD-2-Clause
/* A data call with bad arguments is refused at once, reports nothing, and harms nothing. */
#include "harness/operation.h"

enum { SIZE = 8 };

static void expect_no_harm(void)
{
	expect_nothing(&near);
	expect_zero(far.memory->bytes, WINDOW);
	expect_traffic(&near);
}

/* After some traffic, so that a call meets its fast path first. */
static void prepare(struct options options)
{
	connect_pair(options);
	expect_traffic(&near);
	fill(near.memory->bytes, WINDOW, 1);
}

static bool is_offered(enum call call)
{
	return can_post(&near, &(struct operation){ call });
}

TEST_EACH_TYPE(arguments, sizes_and_counts_over_the_limits_are_refused)
{
	static const enum call vectors[] = { SENDV, SENDMSG, WRITEV, WRITEMSG,
					     READV, READMSG, RECVV,  RECVMSG };
	struct spans too_many, wrapping = { 2, { { 0, SIZE_MAX }, { 0, 9 } } };
	size_t inject_size, most;

	prepare((struct options){ 0 });
	inject_size = near.info->tx_attr->inject_size;
	most = near.info->ep_attr->max_msg_size;
	FOR_CALLS(call, SEND, READMSG) {
		situation("%s", call_name(call));
		if (is_offered(call) && (is_inject(call) || most < SIZE_MAX))
			check_eq(try_post(&near, call, 1 + (is_inject(call) ? inject_size : most)),
				 -FI_EMSGSIZE);
	}
	check_eq(try_post(&near, SENDMSG, inject_size + 1, .flags = FI_INJECT), -FI_EMSGSIZE);
	check_eq(try_post(&near, WRITEMSG, inject_size + 1, .flags = FI_INJECT), -FI_EMSGSIZE);

	too_many = cut(100, near.info->tx_attr->iov_limit + 1, false);
	FOR_EACH(call, vectors) {
		situation("%s", call_name(*call));
		check_eq(try_post(&near, *call, 100, .local_spans = &too_many), -FI_EINVAL);
		if (*call < RECV && near.info->tx_attr->iov_limit > 1)
			check_eq(try_post(&near, *call, SIZE, .local_spans = &wrapping),
				 -FI_EMSGSIZE);
	}
	too_many = cut(100, near.info->tx_attr->rma_iov_limit + 1, false);
	for (enum call call = WRITEMSG; call <= READMSG; call += READMSG - WRITEMSG) {
		check_eq(try_post(&near, call, 100, .remote_spans = &too_many), -FI_EINVAL);
		check_eq(try_post(&near, call, 100,
				  .remote_spans = &(struct spans){ 1, { { 0, 99 } } }),
			 -FI_EINVAL);
	}
	expect_no_harm();
}

TEST(arguments, keys_and_data_are_never_cut_to_fit)
{
	struct region wide;

	prepare((struct options){ 0 });
	wide = *far.memory;
	wide.key |= 1ULL << 32;
	FOR_CALLS(call, SEND, READMSG) {
		struct operation operation = { call, SIZE, .data = 1ULL << 32 };

		situation("%s", call_name(call));
		if (call == SENDMSG || call == WRITEMSG)
			operation.flags = FI_REMOTE_CQ_DATA;
		if (carries_data(&operation))
			check_eq(try_operation(&near, operation),
				 device_has_cq_data() ? -FI_EINVAL : -FI_EOPNOTSUPP);
		if (call >= WRITE && is_offered(call))
			check_eq(try_post(&near, call, SIZE, .remote_region = &wide), -FI_EINVAL);
	}
	check_eq(near.info->domain_attr->cq_data_size, device_has_cq_data() ? 4 : 0);
	expect_no_harm();
}

TEST(arguments, a_missing_buffer_or_descriptor_is_refused)
{
	struct region unregistered, absent = { 0 };

	prepare((struct options){ 0 });
	unregistered = *near.memory;
	unregistered.desc = NULL;
	FOR_CALLS(call, SEND, RECVMSG) {
		size_t size = call < READ ? near.info->tx_attr->inject_size + 1 : SIZE;

		situation("%s", call_name(call));
		if (!is_offered(call))
			continue;
		/* A receive into NULL is an empty one. */
		if (call < RECV)
			check_eq(try_post(&near, call, SIZE, .local_region = &absent), -FI_EINVAL);
		if (!is_inject(call))
			check_eq(try_post(&near, call, size, .local_region = &unregistered),
				 -FI_EINVAL);
	}
	check_eq(fi_sendv(near.ep, NULL, NULL, 1, 0, NULL), -FI_EINVAL);
	check_eq(fi_writev(near.ep, NULL, NULL, 1, 0, 0, 0, NULL), -FI_EINVAL);
	expect_no_harm();
}

TEST(arguments, flags_that_cannot_be_honoured_are_refused)
{
	static const uint64_t never[] = { FI_PEEK,	     FI_MULTI_RECV,
					  FI_TRIGGER,	     FI_COMMIT_COMPLETE,
					  FI_MATCH_COMPLETE, FI_MULTICAST,
					  1ULL << 63 };
	static const enum call calls[] = { SENDMSG, WRITEMSG, READMSG, RECVMSG };

	prepare((struct options){ 0 });
	FOR_EACH(call, calls) {
		FOR_EACH(flag, never) {
			situation("%s with %#lx", call_name(*call), *flag);
			check_eq(try_post(&near, *call, SIZE, .flags = *flag), -FI_EBADFLAGS);
		}
	}
	check_eq(try_post(&near, READMSG, SIZE, .flags = FI_INJECT), -FI_EBADFLAGS);
	check_eq(try_post(&near, READMSG, SIZE, .flags = FI_REMOTE_CQ_DATA), -FI_EBADFLAGS);
	expect_no_harm();
}

TEST_EACH_TYPE(arguments, only_the_calls_within_the_endpoints_caps_work)
{
	static const uint64_t caps[] = { FI_MSG | FI_SEND, FI_MSG | FI_RECV, FI_RMA | FI_READ,
					 FI_RMA | FI_WRITE };

	FOR_EACH(cap, caps) {
		open_side(&far, (struct options){ 0 });
		open_side(&near, (struct options){ .caps = *cap });
		join(&near, &far);
		/* Twice, so that the refused calls also come after one that was accepted. */
		for (int round = 0; round < 2; round++) {
			FOR_CALLS(call, SEND, RECVMSG) {
				situation("%s with caps %#lx", call_name(call), *cap);
				if (!is_offered(call) || carries_data(&(struct operation){ call }))
					continue;
				if (call < WRITE)
					post(&far, RECV, SIZE);
				check_eq(result_of(&near, call, SIZE),
					 completion_flags(call) == *cap ? 0 : -FI_EOPNOTSUPP);
			}
		}
	}
}

/* fi_endpoint(3): a direction that is not used needs no completion queue. */
TEST(arguments, an_endpoint_for_one_direction_needs_one_queue)
{
	union name name;

	open_side(&near, (struct options){ .caps = FI_MSG | FI_SEND });
	open_side(&far, (struct options){ .caps = FI_MSG | FI_RECV });
	near.other = &far;
	far.other = &near;
	name = start_listening(&far);
	create_endpoint(&near, NULL);
	must(fi_ep_bind(near.ep, &near.eq->fid, 0));
	must(fi_ep_bind(near.ep, &near.tx->fid, FI_TRANSMIT));
	must(fi_connect(near.ep, &name, NULL, 0));
	struct fi_info *info = expect_event(&far, FI_CONNREQ, &far.listener->fid).info;

	create_endpoint(&far, info);
	fi_freeinfo(info);
	must(fi_ep_bind(far.ep, &far.eq->fid, 0));
	must(fi_ep_bind(far.ep, &far.rx->fid, FI_RECV));
	must(fi_accept(far.ep, NULL, 0));
	expect_event(&near, FI_CONNECTED, &near.ep->fid);
	expect_traffic(&near);
	post(&far, RECV, SIZE, .id = 1);
	must(fi_shutdown(far.ep, 0));
	expect_error(far.rx, 1, FI_ECANCELED);
}
