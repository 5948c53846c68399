// SPDX-License-Identifier: BSD-2-Clause
/* With little locked memory and no privilege, ibx works by copies or says what it lacks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../rdm/request.h"
#include "process.h"

enum { KIB = 1024, NOBODY = 65534, USUAL_KIB = 8 * KIB, BEYOND = (USUAL_KIB + KIB) * KIB };

/* Whether the child got as far as moving data. */
static bool *worked;

static void become_ordinary_user(int kib)
{
	limit_locked_memory((size_t)kib * KIB);
	if (device_is_softverbs() || geteuid())
		return;
	must(setgid(NOBODY));
	must(setuid(NOBODY));
}

/* Returns false if there is too little for an endpoint, or for a connection to itself. */
static bool try_to_open(void)
{
	struct request *first;
	int ret;

	open_side(alice, (struct options){ .caps = GROUP_CAPS, .memory_size = 8 });
	create_endpoint(alice, NULL);
	bind_endpoint(alice);
	ret = fi_enable(alice->ep);
	if (!ret) {
		alice->peer = insert_node(alice, alice);
		first = await(start_send(alice, 0, 1, .peer = alice));
		ret = -first->entry.err;
	}
	/* The end that accepts can only refuse. */
	check_that(!ret || ret == -FI_ENOMEM || ret == -FI_ECONNREFUSED, "%s", fi_strerror(-ret));
	return !ret;
}

/* The target is small, as it has to be registered. */
static void access_memory(size_t size)
{
	struct region *target = add_region(alice, size, ALL_ACCESS);
	struct region bare = { malloc(2 * size) };

	check(bare.bytes);
	fill(bare.bytes, size, 1);
	post(alice, WRITE, size, .local_region = &bare, .remote_region = target, .id = 1);
	post(alice, READ, size, size, .local_region = &bare, .remote_region = target, .id = 2);
	expect_entry(alice->tx, 1, 0);
	expect_entry(alice->tx, 2, 0);
	expect_filled(bare.bytes + size, size, 1);
	free(bare.bytes);
}

static void use_unconnected(int kib)
{
	*worked = try_to_open();
	if (*worked) {
		FOR_EACH(size, protocol_sizes)
			exchange(alice, alice, *size);
		exchange(alice, alice, kib * KIB + PUSH_SIZE);
	}
	/* Over half of the limit, so that the local buffer cannot be registered as well. */
	if (kib == USUAL_KIB)
		access_memory(kib * KIB / 2 + 1);
	close_group();
}

static void use_connected(int kib)
{
	struct fid_mr *mr;
	void *bytes = calloc(1, BEYOND);

	connect_pair((struct options){ .memory_size = 4 * KIB });
	check(bytes);
	check_eq(fi_mr_reg(near.domain, bytes, BEYOND, FI_SEND, 0, 0, 0, &mr, NULL), -FI_ENOMEM);
	free(bytes);
	fill(near.memory->bytes, MEDIUM, 1);
	post(&far, RECV, MEDIUM, .id = 1);
	post(&near, SEND, MEDIUM);
	expect_done(far.rx, 1);
	expect_filled(far.memory->bytes, MEDIUM, 1);
	*worked = true;
}

static void use_within(int kib)
{
	become_ordinary_user(kib);
	(endpoint_type == FI_EP_MSG ? use_connected : use_unconnected)(kib);
}

/* The log has the need and the limit, unless RDM has done without trying to pin too much. */
static bool works_within(int kib)
{
	const char *log, *need;
	char limit[64];

	situation("%d KiB", kib);
	log = log_of_child(use_within, kib);
	need = strstr(log, "cannot pin ");
	if (!need && *worked && endpoint_type == FI_EP_RDM)
		return true;
	snprintf(limit, sizeof(limit), "(ulimit -l) is %d KiB", kib);
	check_that(need && strtol(need + strlen("cannot pin "), NULL, 10) > 0 &&
			   strstr(need, limit),
		   "the log says: %s", log);
	return *worked;
}

TEST_EACH_TYPE(memlock, an_ordinary_user_is_served_or_told_the_limit_and_the_need)
{
	worked = share_memory(sizeof(*worked));
	must(setenv("SOFTVERBS_MEMLOCK", "yes", true));
	log_warnings();
	prepare_children();
	/* A NIC's queues for one MSG endpoint take up to half a megabyte. */
	if (!device_pins_queues()) {
		check(works_within(64) || endpoint_type == FI_EP_RDM);
		works_within(96);
		check(works_within(384));
	}
	check(works_within(2048));
	check(works_within(USUAL_KIB));
}
