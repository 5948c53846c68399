// SPDX-License-Identifier: BSD-2-Clause
/* Where a cache could go stale, transfers are paged on demand or register for themselves. */
#define ABOUT_THE_DEVICE true

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "../rdm/device.h"
#include "../rdm/request.h"
#include "kernel.h"
#include "replace.h"

enum { HUGE = 12 << 20 };

static void expect_nothing_kept(void)
{
	uint8_t *bytes = make_mapping();

	connect_pair((struct options){ 0 });
	FOR_EACH(call, buffer_calls) {
		/* The buffers that copies pass through stay. */
		for (int round = 0; round < 3; round++)
			registrations_for(*call, bytes, BUFFER_SIZE);
		for (int round = 0; round < 2; round++) {
			int regions = device_use.regions, made;

			map_afresh(bytes);
			made = registrations_for(*call, bytes, BUFFER_SIZE);
			if (*call == WRITEMSG)
				check_eq(made, !device_pages_on_demand());
			check(device_use.regions == regions || device_is_rxe());
		}
	}
}

RDM_TEST(uncached, without_userfaultfd)
{
	kernel.refusing = true;
	expect_nothing_kept();
}

RDM_TEST(uncached, where_the_kernel_does_not_tell_of_guards)
{
	kernel.guards = SILENT_GUARDS;
	expect_nothing_kept();
}

/* Before Linux 6.13 there are none, and the buffer is cached. */
RDM_TEST(uncached, a_guard_on_this_kernel_leaves_no_registration_in_use)
{
	uint8_t *bytes = make_mapping();
	bool guarded;

	connect_pair((struct options){ 0 });
	settle(&near);
	registrations_for(WRITEMSG, bytes, BUFFER_SIZE);
	guarded = !madvise(bytes, BUFFER_SIZE, GUARD_INSTALL);
	check(guarded ? !madvise(bytes, BUFFER_SIZE, GUARD_REMOVE) : errno == EINVAL);
	check_eq(registrations_for(WRITEMSG, bytes, BUFFER_SIZE),
		 guarded && !device_pages_on_demand());
}

RDM_TEST(uncached, a_transfer_may_be_larger_than_the_limit_on_locked_memory)
{
	struct region bare = { map_apart(HUGE) };
	struct fi_rma_iov targets[4];

	must(setenv("SOFTVERBS_MEMLOCK", "yes", true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	limit_locked_memory(8 << 20);
	connect_pair((struct options){ .memory_size = HUGE / 12 });
	FOR_EACH(target, targets)
		*target = (struct fi_rma_iov){ far.memory->address, HUGE / 12, far.memory->key };
	fill(far.memory->bytes, HUGE / 12, 1);
	for (int part = 0; part < 3; part++) {
		struct iovec iov = { bare.bytes + part * HUGE / 3, HUGE / 3 };

		must(fi_readmsg(near.ep,
				&(struct fi_msg_rma){ &iov, NULL, 1, near.peer, targets, 4 },
				FI_COMPLETION));
	}
	for (int part = 0; part < 3; part++)
		UNTIL(poll_completion(near.tx, &(struct fi_cq_err_entry){ 0 }))
			drive(&far);
	for (int part = 0; part < 12; part++)
		expect_filled(bare.bytes + part * HUGE / 12, HUGE / 12, 1);

	post(&far, RECV, HUGE, .local_region = &(struct region){ map_apart(HUGE) }, .id = 1);
	post(&near, SEND, HUGE, .local_region = &bare, .id = 2);
	check_eq(expect_done(far.rx, 1).len, HUGE);
	expect_done(near.tx, 2);
}

RDM_TEST(uncached, the_first_piece_is_on_its_way_before_the_last_is_registered)
{
	struct region bare = { map_apart(HUGE) };
	int made;

	kernel.guards = SILENT_GUARDS;
	connect_pair((struct options){ .memory_size = HUGE });
	settle(&near);
	fill(bare.bytes, HUGE, 1);
	post(&near, WRITEMSG, HUGE, .local_region = &bare, .flags = FI_DELIVERY_COMPLETE);
	made = device_use.regions_made;
	UNTIL(peek(far.memory->bytes))
		;
	expect_done(near.tx, 0);
	expect_filled(far.memory->bytes, HUGE, 1);
	check_eq(device_use.regions_made > made, !device_pages_on_demand());
}
