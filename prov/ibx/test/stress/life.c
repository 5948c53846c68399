// SPDX-License-Identifier: BSD-2-Clause
#include "life.h"

#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../harness/mix.h"
#include "../rdm/request.h"
#include "census.h"
#include "process.h"
#include "shortage.h"

/*
 * The one that meets the fault, one in which the other side may only learn of it, and a good one.
 */
enum { ATTEMPT_LIMIT = 3, OCCASION_LIMIT = 5000 };

static const char *planted;
static void (*course)(void);

static struct {
	/* After a life without a fault. */
	struct census census;
	bool troubled;
} * board;

static bool has_event(struct side *side)
{
	struct fi_eq_cm_entry entry;

	return fi_eq_read(side->eq, NULL, &entry, sizeof(entry), FI_PEEK) != -FI_EAGAIN;
}

/* A fault between the calls of a handshake can only be an error event. */
static bool try_to_connect(void)
{
	int near_error;

	dial(&near, start_listening(&far), NULL, 0);
	UNTIL(has_event(&near) || has_event(&far))
		;
	if (!has_event(&far))
		return !next_event(&near).error;
	take_request(&far);
	if (fi_accept(far.ep, NULL, 0)) {
		close_early(&far, &far.ep->fid);
		far.ep = NULL;
		return !next_event(&near).error;
	}
	near_error = next_event(&near).error;
	return !next_event(&far).error && !near_error;
}

static void close_endpoints(void)
{
	struct side *sides[] = { &near, &far };

	FOR_EACH(side, sides) {
		if ((*side)->ep)
			close_early(*side, &(*side)->ep->fid);
		(*side)->ep = NULL;
	}
}

static bool attempt_connection(int attempt)
{
	bool worked = try_to_connect() && !run_mix(&(uint64_t){ 1 }, true);

	close_endpoints();
	return worked;
}

/* One of each protocol, before its receive and after it. */
static const struct request messages[] = {
	{ SMALL },
	{ MEDIUM, .pieces = 3 },
	{ PUSHED, .flags = FI_MORE },
	{ LARGE, .pieces = 2 },
	{ SMALL, .flags = FI_INJECT | FI_DELIVERY_COMPLETE, .pieces = 2 },
	{ MEDIUM, .flags = FI_MATCH_COMPLETE },
	{ PUSHED, .form = WITH_DATA, .data = UINT64_MAX },
	{ LARGE },
	{ 0, .flags = FI_DELIVERY_COMPLETE },
};

enum { EXPECTED = 4 };

static struct request *receive_for(const struct request *send)
{
	return start_receive(bob, send->size, send->tag, .pieces = send->pieces);
}

/* A send that succeeded has arrived, and one that failed has arrived whole or not at all. */
static bool has_arrived(struct request *send, struct request *receive)
{
	bool sent = !await(send)->entry.err;

	if (!sent)
		must(fi_cancel(&bob->ep->fid, receive));
	if (sent || !await(receive)->entry.err)
		expect_received(receive, send);
	return sent;
}

static bool attempt_messages(int attempt)
{
	struct request *sends[COUNT(messages)], *receives[COUNT(messages)];
	bool worked = true;

	for (size_t i = 0; i < COUNT(messages); i++) {
		sends[i] = make_send(alice, messages[i]);
		sends[i]->tag = attempt * COUNT(messages) + i;
		receives[i] = i < EXPECTED ? receive_for(sends[i]) : NULL;
		start(sends[i]);
	}
	await(sends[COUNT(messages) - 1]);
	for (size_t i = 0; i < COUNT(messages); i++) {
		situation("attempt %d, message %zu", attempt, i);
		worked &= has_arrived(sends[i], receives[i] ? receives[i] : receive_for(sends[i]));
	}
	return worked;
}

/* From `bob`, who did not dial. Every second one has no descriptor. */
static const struct operation accesses[] = {
	{ WRITEMSG, SMALL, .flags = FI_MORE },
	{ WRITEMSG, MEDIUM, .flags = FI_DELIVERY_COMPLETE },
	{ READ, MEDIUM },
	{ READMSG, MEDIUM, .flags = FI_FENCE },
	{ WRITEMSG, MEDIUM, .flags = FI_INJECT },
	{ WRITE, LARGE },
	{ READ, SMALL },
	{ READ, LARGE },
};

enum { ATOMIC_ID = COUNT(accesses), CELL = LARGE + 5, WORD = ATOMIC_ID * CELL };

static void start_accesses(int attempt, uint64_t *fetched)
{
	struct region bare = { bob->memory->bytes };

	for (size_t i = 0; i < COUNT(accesses); i++) {
		struct operation access = accesses[i];
		struct side *source = access.call < READ ? bob : alice;

		access.local = access.remote = i * CELL;
		access.local_region = i % 2 ? &bare : NULL;
		access.id = i;
		memcpy(source->memory->bytes + i * CELL,
		       contents(&(struct request){ access.size, .seed = attempt + i }),
		       access.size);
		must(post_operation(bob, access));
	}
	post_atomic(bob, FI_SUM, 1, fetched, WORD, .id = ATOMIC_ID);
}

static bool attempt_accesses(int attempt)
{
	uint64_t *word = (uint64_t *)(alice->memory->bytes + WORD), before = *word, fetched;
	unsigned int ended = 0;
	bool worked = true;

	situation("attempt %d, RMA", attempt);
	start_accesses(attempt, &fetched);
	for (size_t i = 0; i <= ATOMIC_ID; i++) {
		struct fi_cq_err_entry entry = next_entry(bob->tx);
		uintptr_t id = (uintptr_t)entry.op_context;

		check(id <= ATOMIC_ID && !(ended & 1U << id));
		ended |= 1U << id;
		worked &= !entry.err;
	}
	check(*word - before <= 1);
	if (!worked)
		return false;
	check(fetched == before && *word == before + 1);
	for (size_t i = 0; i < COUNT(accesses); i++)
		check_that(!memcmp(alice->memory->bytes + i * CELL, bob->memory->bytes + i * CELL,
				   accesses[i].size),
			   "operation %zu moved the wrong bytes", i);
	return true;
}

static bool attempt_protocols(int attempt)
{
	return attempt_messages(attempt) && attempt_accesses(attempt);
}

static void persevere(bool (*attempt)(int number))
{
	for (int number = 0; !attempt(number); number++) {
		check_that(number + 1 < ATTEMPT_LIMIT, "one fault spoilt every attempt");
		board->troubled = true;
	}
}

static void live_connected(void)
{
	struct options options = { .wait = FI_WAIT_FD, .counters = true, .rx_size = 128 };

	open_pair(options);
	options.progress = FI_PROGRESS_AUTO;
	open_side(&far, options);
	near.other = &far;
	far.other = &near;
	persevere(attempt_connection);
	close_pair();
}

static void live_unconnected(void)
{
	open_group(2, .wait = FI_WAIT_FD, .memory_size = WORD + sizeof(uint64_t));
	persevere(attempt_protocols);
	/* Parting by agreement has steps of its own. */
	remove_node(alice, bob);
	UNTIL(!held(QUEUE_PAIRS) && !count_shm_ends())
		collect();
	close_group();
}

static void live_plainly(void)
{
	if (endpoint_type == FI_EP_MSG)
		live_connected();
	else
		live_unconnected();
}

/* The receive outlives each endpoint that fails to fill it. */
static bool attempt_shared_connection(int attempt)
{
	static bool posted;
	bool worked = try_to_connect();

	if (!posted)
		insist(try_post(&far, RECV, SMALL, .id = 1));
	posted = true;
	if (worked) {
		fill(near.memory->bytes, SMALL, 1);
		worked = !try_post(&near, SEND, SMALL, .id = 1) && !next_completion(near.tx).err;
	}
	if (worked) {
		expect_done(far.rx, 1);
		expect_filled(far.memory->bytes, SMALL, 1);
	}
	close_endpoints();
	return worked;
}

static bool attempt_contexts(int attempt)
{
	struct request *send = start_send(alice, LARGE, attempt);

	if (!has_arrived(send, receive_for(send)))
		return false;
	fill(alice->memory->bytes, SMALL, attempt);
	post(alice, WRITEMSG, SMALL, .flags = FI_DELIVERY_COMPLETE, .id = 1);
	if (next_entry(alice->tx).err)
		return false;
	expect_filled(bob->memory->bytes, SMALL, attempt);
	check(fi_cntr_read(bob->counters[0]));
	return true;
}

/* A pair of contexts of a scalable endpoint, and a target of RMA events that has shared ones. */
static void live_in_contexts(void)
{
	struct options options = { .wait = FI_WAIT_FD, .offsets = true, .shared = true };

	if (endpoint_type == FI_EP_MSG) {
		open_pair(options);
		persevere(attempt_shared_connection);
		close_pair();
		return;
	}
	open_strangers(1, .wait = FI_WAIT_FD, .offsets = true, .contexts = 2);
	options.caps = GROUP_CAPS | FI_RMA_EVENT;
	open_side(bob, options);
	insist(fi_cntr_open(bob->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_FD },
			    bob->counters, NULL));
	own(bob, &bob->counters[0]->fid);
	bob->memory = add_region(bob, SMALL, ALL_ACCESS);
	insist(fi_mr_bind(bob->memory->mr, &bob->counters[0]->fid, FI_REMOTE_WRITE));
	open_endpoint(bob, NULL);
	alice->other = bob;
	insert_node(alice, bob);
	persevere(attempt_contexts);
	close_group();
}

static void live(int occasion)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", occasion);
	if (occasion && planted)
		must(setenv(planted, text, true));
	else if (occasion)
		plant_shortage(occasion);
	excuses = 1;
	/* A fault in sharing memory leaves the device. */
	transports_are_mixed |= occasion;
	course();
	board->troubled |= !excuses;
	if (occasion)
		expect_no_growth(&board->census, ANY_MEMORY);
	else
		board->census = take_census();
}

static void sweep(const char *fault, void (*life)(void))
{
	int occasion = 0;

	planted = fault;
	course = life;
	board = share_memory(sizeof(*board));
	must(unsetenv("SOFTVERBS_QUIET"));
	start_census();
	log_of_child(live, 0);
	check(!board->troubled);
	do {
		situation("occasion %d", ++occasion);
		check(occasion < OCCASION_LIMIT);
		board->troubled = false;
	} while (strstr(log_of_child(live, occasion), "planted fault in"));
	check_that(occasion > 1, "no fault struck: is this softverbs?");
	check_that(!board->troubled, "something failed without a fault");
	fprintf(stderr, "%s, %s: %d occasions\n", fault ? fault : "The C library",
		fi_tostr(&endpoint_type, FI_TYPE_EP_TYPE), occasion - 1);
}

void sweep_lives(const char *fault)
{
	sweep(fault, live_plainly);
}

static void exit_unless_queues_are_shared(int unused)
{
	struct ibv_device_attr attr;

	must(ibv_query_device(test_device(), &attr));
	_exit(!attr.max_srq);
}

void sweep_lives_in_contexts(const char *fault)
{
	int status = reap(start_child(exit_unless_queues_are_shared, 0));

	check(WIFEXITED(status));
	if (endpoint_type != FI_EP_MSG || !WEXITSTATUS(status))
		sweep(fault, live_in_contexts);
}
