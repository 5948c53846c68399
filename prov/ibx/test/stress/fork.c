// SPDX-License-Identifier: BSD-2-Clause
/* fork() and system(), with transfers in flight, harm neither the parent nor the child. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../rdm/group.h"
#include "process.h"

/* Where the message lies, and the data that is written and read. */
enum { MESSAGE = 0, WRITTEN = LARGE, FETCHED = LARGE + PUSHED };

enum { SEND_ID = 1, WRITE_ID, READ_ID };

static void connect_in_every_way(enum fi_progress progress)
{
	connect_pair(
		(struct options){ .progress = progress, .wait = FI_WAIT_FD, .counters = true });
	expect_traffic(&near);
}

/* On RDM the message waits for its receive, in pages that ibx has registered itself. */
static void start_transfers(uint32_t seed)
{
	struct region bare = { near.memory->bytes };
	bool connected = endpoint_type == FI_EP_MSG;

	fill(near.memory->bytes + MESSAGE, LARGE, seed);
	fill(near.memory->bytes + WRITTEN, PUSHED, seed + 1);
	fill(far.memory->bytes + FETCHED, PUSHED, seed + 2);
	if (connected)
		post(&far, RECV, LARGE, MESSAGE);
	post(&near, SEND, LARGE, MESSAGE, .local_region = connected ? NULL : &bare, .id = SEND_ID);
	post(&near, WRITEMSG, PUSHED, WRITTEN, WRITTEN, .flags = FI_DELIVERY_COMPLETE,
	     .id = WRITE_ID);
	post(&near, READMSG, PUSHED, FETCHED, FETCHED, .flags = FI_FENCE, .id = READ_ID);
}

static void finish_transfers(uint32_t seed)
{
	unsigned int ended = 0;

	if (endpoint_type == FI_EP_RDM)
		post(&far, RECV, LARGE, MESSAGE);
	expect_done(far.rx, 0);
	for (int i = SEND_ID; i <= READ_ID; i++) {
		struct fi_cq_err_entry entry = next_completion(near.tx);

		check_eq(-entry.err, 0);
		ended |= 1U << (uintptr_t)entry.op_context;
	}
	check_eq(ended, 1 << SEND_ID | 1 << WRITE_ID | 1 << READ_ID);
	expect_filled(far.memory->bytes + MESSAGE, LARGE, seed);
	expect_filled(far.memory->bytes + WRITTEN, PUSHED, seed + 1);
	expect_filled(near.memory->bytes + FETCHED, PUSHED, seed + 2);
}

/* 1 once the parent has moved new bytes through the same buffers. */
static atomic_int *moved_on;

enum deed { EXITS, EXECS, SCRIBBLES, OPENS_ITS_OWN, DEEDS };

/* The parent's objects are not the child's to use or close, so they are only kept in sight. */
static void disown_pair(void)
{
	static volatile struct side inherited[2];

	inherited[0] = near;
	inherited[1] = far;
	(void)inherited;
	near = far = (struct side){ 0 };
}

/* librdmacm gives the child its parent's context, which only softverbs lets it use. */
static void open_its_own(void)
{

	disown_pair();
	if (!device_is_softverbs()) {
		expect_no_offer();
		return;
	}
	connect_in_every_way(FI_PROGRESS_AUTO);
	start_transfers(100);
	finish_transfers(100);
	close_pair();
}

static void be_child(int deed)
{
	/* exit() runs libfabric's clean-up, and with it ibx's. */
	if (deed == EXITS)
		exit(0);
	if (deed == EXECS)
		must(execl("/bin/true", "true", NULL));
	if (deed == SCRIBBLES) {
		UNTIL(*moved_on)
			;
		expect_filled(near.memory->bytes + MESSAGE, LARGE, deed);
		memset(near.memory->bytes, 0, MEMORY_SIZE);
		memset(far.memory->bytes, 0, MEMORY_SIZE);
	} else {
		open_its_own();
	}
	_exit(0);
}

static void fork_in_flight(enum deed deed)
{
	pid_t child;

	situation("deed %d", deed);
	*moved_on = 0;
	start_transfers(deed);
	child = start_child(be_child, deed);
	finish_transfers(deed);
	/* Were these pages copied on write, the device would go on using the child's. */
	start_transfers(deed + DEEDS);
	finish_transfers(deed + DEEDS);
	*moved_on = 1;
	must(reap(child));
	expect_filled(far.memory->bytes + MESSAGE, LARGE, deed + DEEDS);
	expect_traffic(&far);
}

TEST_EACH_TYPE(fork, a_child_may_exit_exec_write_to_the_buffers_or_open_its_own_endpoints)
{
	static const enum fi_progress modes[] = { FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO };

	moved_on = share_memory(sizeof(*moved_on));
	FOR_EACH(mode, modes) {
		connect_in_every_way(*mode);
		for (enum deed deed = 0; deed < DEEDS; deed++)
			fork_in_flight(deed);
	}
}

static int descriptors_after_exec(void)
{
	int status = system("set -- /proc/self/fd/*; exit $#");

	check(WIFEXITED(status) && WEXITSTATUS(status) > 2);
	return WEXITSTATUS(status);
}

TEST_EACH_TYPE(fork, system_disturbs_no_transfer_and_inherits_no_descriptor)
{
	int before = descriptors_after_exec();

	connect_in_every_way(FI_PROGRESS_AUTO);
	start_transfers(1);
	check_eq(descriptors_after_exec(), before);
	finish_transfers(1);
}

static void outlive(int unused)
{
	pause();
}

TEST_EACH_TYPE(fork, a_child_that_lives_on_keeps_neither_a_connection_nor_a_port)
{
	struct fi_cq_err_entry entry;
	union name name;
	pid_t child;

	connect_in_every_way(FI_PROGRESS_MANUAL);
	name = name_of(far.listener ? &far.listener->fid : &far.ep->fid);
	if (endpoint_type == FI_EP_MSG)
		post(&near, RECV, SMALL, .id = 1);
	else
		post(&near, SEND, LARGE, .id = 1);
	child = start_child(outlive, 0);
	close_side(&far);
	if (endpoint_type == FI_EP_MSG)
		expect_event(&near, FI_SHUTDOWN, &near.ep->fid);
	entry = next_completion(endpoint_type == FI_EP_MSG ? near.rx : near.tx);
	check(entry.err && entry.op_context == (void *)1);
	open_side(&far, (struct options){ 0 });
	create_endpoint(&far, NULL);
	UNTIL(!fi_setname(&far.ep->fid, &name, far.info->src_addrlen))
		sleep_ms(1);
	kill_child(child);
}
