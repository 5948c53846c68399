// SPDX-License-Identifier: BSD-2-Clause
/* Atomics apart from their arithmetic: vectors, limits, protection and contention. */
#include <pthread.h>
#include <stdatomic.h>

#include "request.h"

static uint32_t *words_of(const struct side *side)
{
	return (uint32_t *)side->memory->bytes;
}

static void expect_words(const uint32_t *words, const uint32_t *expected, size_t count)
{
	expect_same((const uint8_t *)words, (const uint8_t *)expected, count * sizeof(*words));
}

RDM_TEST(rdm_atomic, the_vector_calls_pair_elements_across_differently_cut_lists)
{
	uint32_t operand[] = { 3, 4, 1, 2 }, compare[] = { 8, 2, 4, 0 }, result[5] = { 0 };
	struct fi_ioc operands[] = { { operand + 2, 2 }, { NULL, 0 }, { operand, 2 } };
	struct fi_ioc compares[] = { { compare + 1, 3 }, { compare, 1 } };
	struct fi_ioc results[] = { { result + 4, 1 }, { result, 3 } };
	uint64_t address, key;

	open_group(2);
	address = bob->memory->address;
	key = bob->memory->key;
	must(fi_atomicv(alice->ep, operands, NULL, 3, 1, address, key, FI_UINT32, FI_SUM, NULL));
	must(fi_fetch_atomicv(alice->ep, operands, NULL, 3, results, NULL, 2, 1, address, key,
			      FI_UINT32, FI_SUM, NULL));
	expect_entry(alice->tx, 0, 0);
	expect_entry(alice->tx, 0, 0);
	expect_words(result, (uint32_t[]){ 2, 3, 4, 0, 1 }, 5);
	must(fi_compare_atomicv(alice->ep, operands, NULL, 3, compares, NULL, 2, results, NULL, 2,
				1, address, key, FI_UINT32, FI_CSWAP, NULL));
	expect_entry(alice->tx, 0, 0);
	expect_words(result, (uint32_t[]){ 4, 6, 8, 0, 2 }, 5);
	expect_words(words_of(bob), (uint32_t[]){ 1, 2, 6, 4, 0 }, 5);
}

/* Adds 1, 2 and 3 to two words of the peer's memory, and to one at `last`. */
static void add_in_two_places(struct fi_rma_ioc last, uint32_t *result, int error)
{
	struct fi_rma_ioc targets[] = { { bob->memory->address + 4, 2, bob->memory->key }, last };
	struct fi_msg_atomic msg = { &(struct fi_ioc){ (uint32_t[]){ 1, 2, 3 }, 3 },
				     NULL,
				     1,
				     alice->peer,
				     targets,
				     2,
				     FI_UINT32,
				     FI_SUM };

	must(fi_fetch_atomicmsg(alice->ep, &msg, &(struct fi_ioc){ result, 3 }, NULL, 1, 0));
	expect_entry(alice->tx, 0, error);
}

RDM_TEST(rdm_atomic, several_targets_change_together_or_not_at_all)
{
	uint32_t result[] = { 9, 9, 9 };
	struct region *second;

	open_group(2);
	second = add_region(bob, 4, ALL_ACCESS);
	*second->bytes = 7;
	add_in_two_places((struct fi_rma_ioc){ second->address + 1, 1, second->key }, result,
			  FI_EACCES);
	expect_words(result, (uint32_t[]){ 9, 9, 9 }, 3);
	add_in_two_places((struct fi_rma_ioc){ second->address, 1, second->key }, result, 0);
	expect_words(result, (uint32_t[]){ 0, 0, 7 }, 3);
	expect_words(words_of(bob), (uint32_t[]){ 0, 1, 2, 0 }, 4);
	check_eq(*second->bytes, 10);
}

RDM_TEST(rdm_atomic, a_bad_key_range_or_access_fails_that_operation_alone)
{
	enum { SIZE = 64 };
	struct region good, wrong_key, closed, read_only, local, before, wrapped;
	const struct word_atomic bad[] = {
		{ FI_SUM, 1, .region = &wrong_key },
		{ FI_SUM, 1, .region = &closed },
		{ FI_SUM, 1, .region = &read_only },
		{ FI_ATOMIC_READ, 0, &(uint64_t){ 0 }, .region = &local },
		{ FI_SUM, 1, .region = &before },
		{ FI_SUM, 1, .region = &wrapped },
		{ FI_SUM, 1, .offset = SIZE - 7, .region = &good },
	};

	open_group(2);
	good = wrong_key = before = wrapped = *add_region(bob, SIZE, ALL_ACCESS);
	wrong_key.key ^= 0x5a5a00;
	before.address--;
	wrapped.address = UINT64_MAX - 3;
	read_only = *add_region(bob, SIZE, FI_REMOTE_READ);
	local = *add_region(bob, SIZE, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
	closed = *add_region(bob, SIZE, ALL_ACCESS);
	close_early(bob, &closed.mr->fid);
	FOR_EACH(atomic, bad) {
		start_atomic(alice, *atomic);
		post_atomic(alice, FI_SUM, 1, .id = 1);
	}
	FOR_EACH(atomic, bad) {
		situation("case %td", atomic - bad);
		expect_entry(alice->tx, 0, FI_EACCES);
		expect_entry(alice->tx, 1, 0);
		expect_zero(atomic->region->bytes, SIZE);
	}
	check_eq(*words_of(bob), COUNT(bad));
	post_atomic(alice, FI_ATOMIC_READ, 0, &(uint64_t){ 0 }, SIZE - 8, &read_only);
	expect_entry(alice->tx, 0, 0);
}

static ssize_t swap_bytes(size_t count)
{
	uint8_t *ours = alice->memory->bytes;

	return fi_compare_atomic(alice->ep, ours, count, NULL, ours + PUSH_SIZE, NULL,
				 ours + 2 * PUSH_SIZE, NULL, alice->peer, bob->memory->address,
				 bob->memory->key, FI_UINT8, FI_CSWAP, NULL);
}

RDM_TEST(rdm_atomic, the_advertised_count_works_and_one_more_is_refused)
{
	size_t most;

	open_group(2);
	must(fi_compare_atomicvalid(alice->ep, FI_UINT8, FI_CSWAP, &most));
	fill(alice->memory->bytes, most, 1);
	fill(alice->memory->bytes + PUSH_SIZE, most, 2);
	fill(bob->memory->bytes, most, 2);
	check_eq(swap_bytes(most + 1), -FI_EMSGSIZE);
	must(swap_bytes(most));
	expect_entry(alice->tx, 0, 0);
	expect_filled(bob->memory->bytes, most, 1);
	expect_filled(alice->memory->bytes + 2 * PUSH_SIZE, most, 2);
	must(swap_bytes(0));
	expect_entry(alice->tx, 0, 0);
}

RDM_TEST(rdm_atomic, its_data_reaches_the_target_after_its_effect)
{
	struct fi_cq_err_entry entry;

	open_group(2);
	post_atomic(alice, FI_SUM, 5, .flags = FI_REMOTE_CQ_DATA, .data = UINT64_MAX - 1);
	entry = expect_entry(bob->rx, 0, 0);
	check_eq(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	check_eq(entry.data, UINT64_MAX - 1);
	check_eq(*words_of(bob), 5);
	expect_entry(alice->tx, 0, 0);
}

static atomic_bool stopping;

static void *add_locally(void *count)
{
	for (; !stopping; ++*(uint64_t *)count)
		__atomic_fetch_add((uint64_t *)bob->memory->bytes, 1, __ATOMIC_RELAXED);
	return NULL;
}

RDM_TEST(rdm_atomic, no_update_is_lost_to_the_targets_own_processor)
{
	enum { ADDITIONS = 1000 };
	uint64_t local = 0;
	pthread_t thread;

	connect_group(2);
	must(pthread_create(&thread, NULL, add_locally, &local));
	for (int i = 0; i < ADDITIONS; i++)
		post_atomic(alice, FI_SUM, 1);
	for (int i = 0; i < ADDITIONS; i++)
		expect_entry(alice->tx, 0, 0);
	stopping = true;
	must(pthread_join(thread, NULL));
	check_eq(*(uint64_t *)bob->memory->bytes, local + ADDITIONS);
}
