// SPDX-License-Identifier: BSD-2-Clause
/* The device refuses one of the requests of an inject that takes several. */
#define ABOUT_THE_DEVICE true

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "request.h"

enum { OCCASIONS = 320, SIZE = 400, ID = 1 };

static void inject_in_pieces(int occasion)
{
	struct spans pieces = cut(SIZE, 4, false);
	char text[16];
	ssize_t ret;

	snprintf(text, sizeof(text), "%d", occasion);
	must(setenv("SOFTVERBS_FAIL_POST", text, true));
	connect_group(2);
	fill(alice->memory->bytes, SIZE, 0);
	for (int i = 0; i < OCCASIONS; i++) {
		explicit_bzero(bob->memory->bytes, WINDOW);
		ret = try_post(alice, WRITEMSG, SIZE, .remote_spans = &pieces, .flags = FI_INJECT,
			       .id = ID);
		if (ret) {
			check_eq(ret, -FI_EAGAIN);
			expect_zero(bob->memory->bytes, WINDOW);
		} else if (next_entry(alice->tx).err) {
			break;
		}
	}
	linger();
	close_group();
}

/* Four counts in a row, all after the endpoints have posted their receives. */
RDM_TEST(rdm_refused, an_inject_that_has_begun_is_accepted_and_fails_once)
{
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	for (int occasion = 600; occasion < 604; occasion++)
		must(reap(start_child(inject_in_pieces, occasion)));
}
