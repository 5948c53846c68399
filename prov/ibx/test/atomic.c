// SPDX-License-Identifier: BSD-2-Clause
/* The device's 64-bit atomics on a MSG endpoint. */
#include "harness/operation.h"

static const struct options with_atomics = { .caps = FI_MSG | FI_RMA | FI_ATOMIC,
					     .counters = true };

enum form { PLAIN, VECTOR, MESSAGE, INJECTED };

/* Returns false on a device that has no atomics, having checked that none are on offer. */
static bool connect_for_atomics(void)
{
	struct fi_info *hints, *info;

	if (device_has_atomics()) {
		connect_pair(with_atomics);
		return true;
	}
	hints = make_hints(with_atomics);
	check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	connect_pair((struct options){ 0 });
	check_eq(fi_query_atomic(near.domain, FI_UINT64, FI_SUM, &(struct fi_atomic_attr){ 0 }, 0),
		 -FI_EOPNOTSUPP);
	check_eq(fi_inject_atomic(near.ep, &(uint64_t){ 1 }, 1, 0, far.memory->address,
				  far.memory->key, FI_UINT64, FI_SUM),
		 -FI_EOPNOTSUPP);
	return false;
}

static uint64_t *word(struct side *side)
{
	return (uint64_t *)side->memory->bytes;
}

struct atomic {
	enum form form;
	enum fi_op op;
	bool fetches;
	uint64_t operand, expected, flags;
	size_t offset;
	const struct region *region;
};

static ssize_t try_atomic(struct atomic atomic)
{
	const struct region *region = atomic.region ? atomic.region : far.memory;
	uint64_t address = region->address + atomic.offset, key = region->key;
	struct fi_ioc operand = { &atomic.operand, 1 }, compare = { &atomic.expected, 1 };
	struct fi_ioc result = { word(&near), 1 };
	struct fi_rma_ioc target = { address, 1, key };
	void *id = (void *)1, **desc = &near.memory->desc;
	struct fi_msg_atomic msg = { &operand, NULL, 1, 0, &target, 1, FI_UINT64, atomic.op, id };
	struct fid_ep *ep = near.ep;

	if (atomic.op == FI_CSWAP && atomic.form == PLAIN)
		return fi_compare_atomic(ep, operand.addr, 1, NULL, compare.addr, NULL, result.addr,
					 *desc, 0, address, key, FI_INT64, atomic.op, id);
	if (atomic.op == FI_CSWAP && atomic.form == VECTOR)
		return fi_compare_atomicv(ep, &operand, NULL, 1, &compare, NULL, 1, &result, desc,
					  1, 0, address, key, FI_UINT64, atomic.op, id);
	if (atomic.op == FI_CSWAP)
		return fi_compare_atomicmsg(ep, &msg, &compare, NULL, 1, &result, desc, 1,
					    atomic.flags);
	if (atomic.fetches && atomic.form == PLAIN)
		return fi_fetch_atomic(ep, atomic.op == FI_SUM ? operand.addr : NULL, 1, NULL,
				       result.addr, *desc, 0, address, key, FI_INT64, atomic.op,
				       id);
	if (atomic.fetches && atomic.form == VECTOR)
		return fi_fetch_atomicv(ep, &operand, NULL, 1, &result, desc, 1, 0, address, key,
					FI_UINT64, atomic.op, id);
	if (atomic.fetches)
		return fi_fetch_atomicmsg(ep, &msg, &result, desc, 1, atomic.flags);
	if (atomic.form == PLAIN)
		return fi_atomic(ep, operand.addr, 1, NULL, 0, address, key, FI_INT64, atomic.op,
				 id);
	if (atomic.form == VECTOR)
		return fi_atomicv(ep, &operand, NULL, 1, 0, address, key, FI_UINT64, atomic.op, id);
	if (atomic.form == MESSAGE)
		return fi_atomicmsg(ep, &msg, atomic.flags);
	return fi_inject_atomic(ep, operand.addr, 1, 0, address, key, FI_UINT64, atomic.op);
}

static void expect_change(struct atomic atomic, uint64_t after)
{
	uint64_t before = *word(&far);

	*word(&near) = 0;
	must(try_atomic(atomic));
	check_eq(expect_done(near.tx, 1).flags, FI_ATOMIC | (atomic.fetches ? FI_READ : FI_WRITE));
	check_eq(*word(&near), atomic.fetches ? before : 0);
	check_eq(*word(&far), after);
}

TEST(atomic, every_form_adds_reads_and_swaps)
{
	static const uint64_t flags[] = { 0, FI_MORE | FI_INJECT, FI_DELIVERY_COMPLETE | FI_FENCE };
	const uint64_t big = 0x01020304fffefdfc;

	if (!connect_for_atomics())
		return;
	for (int round = 0; round < 5; round++) {
		enum form form = round < MESSAGE ? round : MESSAGE;
		uint64_t flag = flags[round - form];

		situation("form %d, flags %#lx", form, flag);
		*word(&far) = big;
		expect_change((struct atomic){ form, FI_SUM, false, big, 0, flag }, 2 * big);
		expect_change((struct atomic){ form, FI_SUM, true, -1, 0, flag }, 2 * big - 1);
		expect_change((struct atomic){ form, FI_ATOMIC_READ, true, 5, 0, flag },
			      2 * big - 1);
		expect_change((struct atomic){ form, FI_CSWAP, true, 7, big, flag }, 2 * big - 1);
		expect_change((struct atomic){ form, FI_CSWAP, true, 7, 2 * big - 1, flag }, 7);
	}
	check_eq(fi_cntr_read(near.counters[WRITES]), 5);
	check_eq(fi_cntr_read(near.counters[READS]), 20);
}

TEST(atomic, many_keep_their_order)
{
	const uint64_t orders = FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAW;
	enum { TOTAL = 500 };

	if (!connect_for_atomics()) {
		check(!(near.info->tx_attr->msg_order & orders));
		return;
	}
	check_eq(near.info->tx_attr->msg_order & orders, orders);
	for (int i = 0; i < TOTAL; i++)
		UNTIL(!try_atomic((struct atomic){ INJECTED, FI_SUM, false, 1 }))
			;
	UNTIL(!try_atomic((struct atomic){ PLAIN, FI_CSWAP, true, 3, TOTAL }))
		;
	UNTIL(!try_atomic((struct atomic){ PLAIN, FI_ATOMIC_READ, true }))
		;
	expect_done(near.tx, 1);
	expect_done(near.tx, 1);
	check_eq(*word(&near), 3);
}

TEST(atomic, only_what_the_queries_allow_is_accepted)
{
	uint64_t values[2] = { 0 };
	struct fi_msg_atomic msg = {
		&(struct fi_ioc){ values, 1 }, NULL, 1, 0, NULL, 1, FI_UINT64, FI_SUM
	};
	struct fi_rma_ioc target;
	size_t count;

	if (!connect_for_atomics())
		return;
	for (enum fi_datatype type = FI_INT8; type <= FI_LONG_DOUBLE_COMPLEX; type++) {
		for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++) {
			bool wide = type == FI_INT64 || type == FI_UINT64;

			situation("type %d, operation %d", type, op);
			check_eq(!fi_atomicvalid(near.ep, type, op, &count), wide && op == FI_SUM);
			check_eq(!fi_fetch_atomicvalid(near.ep, type, op, &count),
				 wide && (op == FI_SUM || op == FI_ATOMIC_READ));
			check_eq(!fi_compare_atomicvalid(near.ep, type, op, &count),
				 wide && op == FI_CSWAP);
		}
	}
	situation("refusals");
	check_eq(count, 1);
	check_eq(try_atomic((struct atomic){ PLAIN, FI_MIN }), -FI_EOPNOTSUPP);
	check_eq(try_atomic((struct atomic){ PLAIN, FI_SUM, .offset = 4 }), -FI_EINVAL);
	check_eq(try_atomic((struct atomic){ MESSAGE, FI_SUM, .flags = FI_REMOTE_CQ_DATA }),
		 -FI_EBADFLAGS);
	target = (struct fi_rma_ioc){ far.memory->address, 2, far.memory->key };
	check_eq(fi_atomic(near.ep, values, 2, NULL, 0, target.addr, target.key, FI_UINT64, FI_SUM,
			   NULL),
		 -FI_EMSGSIZE);
	check_eq(fi_fetch_atomic(near.ep, values, 1, NULL, values, NULL, 0, target.addr, target.key,
				 FI_UINT64, FI_SUM, NULL),
		 -FI_EINVAL);
	check_eq(fi_atomicmsg(near.ep, &msg, 0), -FI_EINVAL);

	must(try_atomic((struct atomic){ PLAIN, FI_SUM, false, 1,
					 .region = add_region(&far, 8, FI_REMOTE_READ) }));
	check_eq(expect_error(near.tx, 1, FI_EACCES).flags, FI_ATOMIC | FI_WRITE);
}
