// SPDX-License-Identifier: BSD-2-Clause
/* What ibx does when softverbs plants faults. Settings count from a process's first use of it. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "harness/mix.h"

enum { SIZE = 512 };

static void plant(const char *fault, const char *when)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "SOFTVERBS_%s", fault);
	must(setenv(variable, when, true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
}

static void plant_number(const char *fault, int number)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", number);
	plant(fault, text);
}

/* Counts how often children met their fault: a test in which none did has shown nothing. */
static int *struck;

static void run_children(void (*body)(int number), int count)
{
	struck = mmap(NULL, sizeof(*struck), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	check(struck != MAP_FAILED);
	for (int number = 1; number <= count; number++) {
		situation("child %d", number);
		must(reap(start_child(body, number)));
	}
	check_that(*struck, "no fault struck: is this softverbs?");
}

TEST_EACH_TYPE(fault_delivery, a_write_is_in_memory_when_it_completes_though_acknowledged_early)
{
	struct spans pieces = { 2, { { 0, 100 }, { 100, SIZE - 100 } } };
	int late = 0;

	plant("LATE_WRITES", "100%");
	connect_pair((struct options){ 0 });
	for (uint32_t round = 0; round < 20; round++) {
		memset(far.memory->bytes, 0, SIZE);
		fill(near.memory->bytes, SIZE, round);
		post(&near, WRITE, SIZE, .id = 1);
		expect_done(near.tx, 1);
		late += !peek(far.memory->bytes);
		settle(&near);
	}
	check_that(late, "no write was late: is this softverbs?");

	connect_pair((struct options){ .tx_op_flags = FI_DELIVERY_COMPLETE, .counters = true });
	for (uint32_t round = 0; round < 40; round++) {
		enum call call = WRITE + round % 4;
		size_t size = is_inject(call) ? 32 : SIZE;

		situation("%s", call_name(call));
		fill(near.memory->bytes, SIZE, round);
		post(&near, call, size, .remote_spans = call == WRITEMSG ? &pieces : NULL, .id = 1);
		UNTIL(fi_cntr_read(near.counters[WRITES]) > round)
			drive(&far);
		expect_filled(far.memory->bytes, size, round);
		if (!is_inject(call))
			expect_done(near.tx, 1);
	}
}

static void mix_until_broken(int number)
{
	uint64_t seed = number;

	plant_number("SEED", number);
	connect_pair(random_options(&seed));
	for (int round = 0; round < 5; round++) {
		if (run_mix(&seed, true)) {
			++*struck;
			return;
		}
	}
}

TEST(fault_mix, a_refused_post_ends_every_operation_once)
{
	plant("FAIL_POST", "1%");
	run_children(mix_until_broken, 40);
}

TEST(fault_mix, a_broken_connection_ends_every_operation_once_and_confirms_nothing_false)
{
	plant("BREAK_CONNECTION", "1%");
	plant("LATE_WRITES", "50%");
	run_children(mix_until_broken, 40);
}

TEST_EACH_TYPE(fault_mix, late_writes_completions_and_events_change_nothing)
{
	plant("LATE_WRITES", "50%");
	plant("HOLD_COMPLETIONS", "20%");
	plant("HOLD_EVENTS", "30%");
	for (uint64_t first = 0; first < 30; first++) {
		uint64_t seed = first;

		situation("seed %lu", first);
		connect_pair(random_options(&seed));
		check(!run_mix(&seed, false));
	}
}

/* The device's probe and the receive come first. */
static void refuse_a_request(int number)
{
	struct fi_cq_err_entry entry;

	plant_number("FAIL_POST", 2 + number);
	connect_pair((struct options){ 0 });
	post(&near, RECV, 8, .id = 1);
	for (int i = 0; i < 4; i++)
		try_post(&near, INJECT_WRITE, 8);
	UNTIL(poll_completion(near.rx, &entry))
		;
	check(entry.err == FI_ECANCELED && entry.op_context == (void *)1);
	expect_event(&near, FI_SHUTDOWN, &near.ep->fid);
	expect_error(near.tx, 0, FI_ECANCELED);
	++*struck;
}

TEST(fault_post, an_application_that_reads_only_its_receive_queue_hears_of_a_refused_inject)
{
	run_children(refuse_a_request, 3);
}

/* Only one call fails, so the second attempt has to succeed. */
#define RETRY(call) \
	do { \
		int ret = (call); \
\
		check(ret <= 0 && ret != -FI_EAGAIN); \
		*struck += ret < 0; \
		if (ret) \
			must(call); \
	} while (0)

static void open_with_retries(struct side *side)
{
	struct fi_info *hints = make_hints((struct options){ 0 });
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct region *memory = side->memory = side->regions;
	static uint8_t bytes[2][MEMORY_SIZE];

	RETRY(fi_getinfo(API_VERSION, test_address(), NULL, FI_SOURCE, hints, &side->info));
	fi_freeinfo(hints);
	RETRY(fi_fabric(side->info->fabric_attr, &side->fabric, side));
	own(side, &side->fabric->fid);
	RETRY(fi_eq_open(side->fabric, &(struct fi_eq_attr){ 0 }, &side->eq, side));
	own(side, &side->eq->fid);
	RETRY(fi_domain(side->fabric, side->info, &side->domain, side));
	own(side, &side->domain->fid);
	RETRY(fi_cq_open(side->domain, &attr, &side->tx, side));
	own(side, &side->tx->fid);
	RETRY(fi_cq_open(side->domain, &attr, &side->rx, side));
	own(side, &side->rx->fid);
	memory->bytes = bytes[side == &far];
	RETRY(fi_mr_reg(side->domain, memory->bytes, MEMORY_SIZE, ALL_ACCESS, 0, 0, 0, &memory->mr,
			NULL));
	own(side, &memory->mr->fid);
	memory->desc = fi_mr_desc(memory->mr);
}

static void open_endpoint_with_retries(struct side *side, struct fi_info *info)
{
	RETRY(fi_endpoint(side->domain, info, &side->ep, side));
	own(side, &side->ep->fid);
	bind_endpoint(side);
	RETRY(fi_enable(side->ep));
}

static bool has_event(struct side *side)
{
	struct fi_eq_cm_entry entry;

	return fi_eq_read(side->eq, NULL, &entry, sizeof(entry), FI_PEEK) != -FI_EAGAIN;
}

/* A fault between the calls of a handshake can only be an error event. */
static bool try_to_connect(union name name)
{
	int near_error;
	struct fi_info *info;

	open_endpoint_with_retries(&near, near.info);
	RETRY(fi_connect(near.ep, &name, NULL, 0));
	UNTIL(has_event(&near) || has_event(&far))
		;
	if (!has_event(&far))
		return !next_event(&near).error;
	info = expect_event(&far, FI_CONNREQ, &far.listener->fid).info;
	open_endpoint_with_retries(&far, info);
	fi_freeinfo(info);
	if (fi_accept(far.ep, NULL, 0)) {
		close_early(&far, &far.ep->fid);
		return !next_event(&near).error;
	}
	near_error = next_event(&near).error;
	return !next_event(&far).error && !near_error;
}

static const char *failing;

static void survive_one_failure(int number)
{
	plant_number(failing, number);
	open_with_retries(&near);
	open_with_retries(&far);
	near.other = &far;
	far.other = &near;
	RETRY(fi_passive_ep(far.fabric, far.info, &far.listener, &far));
	own(&far, &far.listener->fid);
	must(fi_pep_bind(far.listener, &far.eq->fid, 0));
	RETRY(fi_listen(far.listener));
	if (!try_to_connect(name_of(&far.listener->fid)))
		check(try_to_connect(name_of(&far.listener->fid)));
	expect_traffic(&near);
}

#define SURVIVES(name, fault, occasions) \
	TEST(fault_setup, name) \
	{ \
		failing = fault; \
		run_children(survive_one_failure, occasions); \
	}

SURVIVES(any_allocation_may_fail_and_be_tried_again, "FAIL_ALLOCATION", 70)
SURVIVES(any_registration_may_fail_and_be_tried_again, "FAIL_REGISTRATION", 8)
SURVIVES(any_call_may_fail_and_be_tried_again, "FAIL_CALL", 70)
