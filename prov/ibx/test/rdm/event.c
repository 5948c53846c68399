// SPDX-License-Identifier: BSD-2-Clause
/* FI_RMA_EVENT: `bob` counts what `alice` does to his memory. */
#include "../harness/mix.h"
#include "../spy.h"
#include "request.h"

static struct fid_cntr *written, *was_read, *in_region;

static struct fid_cntr *open_counter(void)
{
	struct fid_cntr *counter;

	must(fi_cntr_open(bob->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
			  &counter, NULL));
	own(bob, &counter->fid);
	return counter;
}

/* His memory has the region's counter. */
static void open_target(struct options options)
{
	open_nodes(1, options);
	options.caps = GROUP_CAPS | FI_RMA_EVENT;
	open_side(bob, options);
	written = open_counter();
	was_read = open_counter();
	in_region = open_counter();
	bob->memory = add_region(bob, MEMORY_SIZE, ALL_ACCESS);
	must(fi_mr_bind(bob->memory->mr, &in_region->fid, FI_REMOTE_WRITE));
	create_endpoint(bob, NULL);
	bind_endpoint(bob);
	must(fi_ep_bind(bob->ep, &written->fid, FI_REMOTE_WRITE));
	must(fi_ep_bind(bob->ep, &was_read->fid, FI_REMOTE_READ));
	must(fi_enable(bob->ep));
	alice->other = bob;
	bob->other = alice;
	introduce_all();
}

static void await_count(struct fid_cntr *counter, uint64_t count)
{
	UNTIL(fi_cntr_read(counter) >= count)
		drive(alice);
	check_eq(fi_cntr_read(counter), count);
}

RDM_TEST(rma_event, every_call_counts_once_when_its_bytes_are_there)
{
	const size_t sizes[] = { 0, SMALL, MEDIUM, LARGE };
	uint64_t writes = 0, reads = 0;

	open_target((struct options){ .selective = true });
	FOR_CALLS(call, WRITE, READMSG) {
		FOR_EACH(size, sizes) {
			struct operation operation = { call, *size, .data = 9 };

			if (!can_post(alice, &operation))
				continue;
			situation("%s of %zu", call_name(call), *size);
			fill((call < READ ? alice : bob)->memory->bytes, *size, writes + reads);
			must(post_operation(alice, operation));
			await_count(call < READ ? written : was_read,
				    call < READ ? ++writes : ++reads);
			if (call < READ)
				expect_filled(bob->memory->bytes, *size, writes + reads - 1);
			else
				memset(bob->memory->bytes, 0, *size);
			if (carries_data(&operation))
				check_eq(expect_done(bob->rx, 0).data, 9);
			exchange(alice, bob, 0);
			expect_filled(alice->memory->bytes, *size, writes + reads - 1);
		}
	}
	await_count(written, writes);
	await_count(in_region, writes);
}

RDM_TEST(rma_event, a_region_counts_its_own_writes_and_drives_the_endpoint)
{
	struct spans pieces = cut(600, 3, false);
	struct region *other;

	open_target((struct options){ .selective = true, .threading = FI_THREAD_COMPLETION });
	other = add_region(bob, SMALL, ALL_ACCESS);
	alice->other = NULL;
	post(alice, WRITE, SMALL, .remote_region = other);
	post(alice, WRITEMSG, .local_spans = &pieces, .remote_spans = &pieces,
	     .remote_region = bob->memory);
	await_count(in_region, 1);
	check_eq(fi_cntr_read(written), 2);
	post(alice, INJECT_WRITE, SMALL, .remote_region = bob->memory);
	must(fi_cntr_wait(in_region, 2, PATIENCE_MS));
	check_eq(fi_close(&in_region->fid), -FI_EBUSY);
}

RDM_TEST(rma_event, an_atomic_counts_by_its_form_unless_it_is_refused)
{
	uint64_t result;

	open_target((struct options){ 0 });
	post_atomic(alice, FI_SUM, 1, .id = 1);
	post_atomic(alice, FI_SUM, 1, &result, .id = 2);
	post_atomic(alice, FI_ATOMIC_READ, 0, &result, .id = 3);
	post_atomic(alice, FI_SUM, 1, .offset = MEMORY_SIZE, .id = 4);
	for (uintptr_t id = 1; id <= 4; id++)
		expect_entry(alice->tx, id, id == 4 ? FI_EACCES : 0);
	check_eq(fi_cntr_read(written), 1);
	check_eq(fi_cntr_read(was_read), 2);
	check_eq(fi_cntr_read(in_region), 2);
}

RDM_TEST(rma_event, mixes_move_every_byte_and_end_once)
{
	for (uint64_t first = 0; first < 4; first++) {
		uint64_t seed = first;
		struct options options = random_options(&seed);

		options.caps = FI_MSG | FI_RMA | FI_RMA_EVENT;
		connect_pair(options);
		check(!run_mix(&seed, false));
	}
}

static void write_once(void)
{
	post(&near, WRITE, 8, .id = 1);
}

RDM_TEST(rma_event, is_given_and_paid_for_only_on_request)
{
	struct fi_info *all;

	turn_background_off();
	leave_out_ud();
	all = discover(NULL, NULL);
	check(!(all->caps & FI_RMA_EVENT));
	fi_freeinfo(all);
	connect_pair((struct options){ .counters = true });
	expect_traffic(&near);
	settle(&near);
	check(!strcmp(record_posts(write_once), "W "));
	check_eq(fi_mr_bind(far.memory->mr, &far.counters[0]->fid, FI_REMOTE_WRITE),
		 -FI_EOPNOTSUPP);
	create_endpoint(&far, NULL);
	check_eq(fi_ep_bind(far.ep, &far.counters[0]->fid, FI_REMOTE_WRITE), -FI_EBADFLAGS);
}
