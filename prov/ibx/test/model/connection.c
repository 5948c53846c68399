// SPDX-License-Identifier: BSD-2-Clause
/*
 * The model of MSG endpoints: two nodes, and one connection after another. A connection is simpler
 * than RDM. Each direction carries out its operations in order, as far as some point, and no more.
 */
#include "../harness/mix.h"
#include "history.h"

enum { CONNECTIONS = 3, STEPS = 80, LONGEST = 20000, PIECES = 3, SPARE_RECEIVES = 40 };

static uint64_t seed;
/* Something has given the current connection a reason to fail. */
static bool provoked;
/* By node: the receives that it has posted, less those that its peer's operations will take. */
static int spare_receives[2];

static uint32_t choose(uint32_t limit)
{
	return draw(&seed, limit);
}

static struct node *other_than(const struct node *node)
{
	return &history->nodes[!node_number(node)];
}

static bool takes_receive(const struct record *record)
{
	return record->kind == MESSAGE ||
	       (record->kind == RMA_WRITE && carries_data(&record->operation));
}

static bool has_had_effect(const struct record *record)
{
	return takes_receive(record) ? record->reported != NEVER : record->landed;
}

/* Entries */

/* It has to be for the oldest of the peer's operations that takes a receive. */
static void hear_arrival(struct record *receive, const struct fi_cq_err_entry *entry)
{
	struct node *node = receive->life->node;
	struct record *sent = history->records;

	while (sent->life != other_than(node)->life || !takes_receive(sent) || sent->receive)
		check_that(++sent < history->records + history->record_count, "%zu got too much",
			   record_number(receive));
	sent->receive = receive;
	sent->reported = ++history->now;
	check_eq(entry->len, sent->operation.size);
	check_eq(entry->data, carries_data(&sent->operation) ? sent->operation.data : 0);
	if (sent->kind == MESSAGE)
		expect_same(gather(node, &receive->local, entry->len), bytes_of(sent), entry->len);
	FOR_RECORDS_IN(earlier, history->records, sent + 1)
		if (share_stream(earlier, sent) && earlier->kind == RMA_WRITE)
			check_that(seems_landed(earlier), "%zu overtook %zu", record_number(sent),
				   record_number(earlier));
}

/* The word shows the atomics before it in its stream, and none after. */
static void check_fetched(const struct record *atomic)
{
	const uint8_t *word = gather(atomic->life->node, &atomic->local, sizeof(uint64_t));

	FOR_RECORDS(other)
		if (other->kind == ATOMIC && share_stream(other, atomic) &&
		    other->tally_index / 8 == atomic->tally_index / 8)
			check_eq(word[other->tally_index % 8], other < atomic);
}

static void hear(struct node *node, const struct fi_cq_err_entry *entry)
{
	size_t number = (uintptr_t)entry->op_context;
	struct record *record;

	check_that(!entry->err || provoked || history->lossy, "%zu ended in \"%s\"", number,
		   fi_strerror(entry->err));
	node->life->nameless_errors += !number;
	if (!number && entry->err)
		return;
	check(number && number <= history->record_count);
	record = &history->records[number - 1];
	check(record->life == node->life && record->ended == NEVER);
	record->ended = ++history->now;
	record->error = entry->err;
	if (!entry->err && record->kind == RECEIVE)
		hear_arrival(record, entry);
	else if (!entry->err && record->kind == ATOMIC)
		check_fetched(record);
	else if (!entry->err && record->kind == RMA_READ)
		expect_same(gather(node, &record->local, record->operation.size), bytes_of(record),
			    record->operation.size);
	wipe(node, &record->local);
}

static void observe_both(void)
{
	struct fi_cq_err_entry entry;

	FOR_ALL_NODES(node) {
		while (poll_completion(node->side.tx, &entry) ||
		       poll_completion(node->side.rx, &entry))
			hear(node, &entry);
		fi_eq_read(node->side.eq, NULL, NULL, 0, FI_PEEK);
	}
}

/* Calls */

static ssize_t add_to_word(struct side *side, const struct record *record)
{
	const struct region *ours = &record->life->node->views[2],
			    *theirs = &record->peer->views[2];
	uint64_t operand = UINT64_C(1) << record->tally_index % 8 * 8;

	return fi_fetch_atomic(side->ep, &operand, 1, NULL, ours->bytes + record->local.at->offset,
			       ours->desc, 0, theirs->address + record->tally_index / 8 * 8,
			       theirs->key, FI_UINT64, FI_SUM, (void *)record->operation.id);
}

/* Nothing is read between the draft and its acceptance, so a call that has no room is dropped. */
static bool call(struct record *record)
{
	struct node *node = record->life->node;
	struct operation operation = record->operation;
	struct region target = other_than(node)->views[2];
	bool lends = record->kind == RMA_READ && !record->source;
	ssize_t ret;

	target.address += record->bad_address ? target.size : 0;
	operation.local_region = &node->views[1 + choose(2)];
	operation.remote_region = &target;
	if (record->kind == MESSAGE || record->kind == RMA_WRITE)
		put_bytes(node, &record->local, bytes_of(record));
	if (lends)
		put_bytes(record->peer, &record->remote, bytes_of(record));
	ret = record->kind == ATOMIC ? add_to_word(&node->side, record) :
				       try_operation(&node->side, operation);
	check_that(!ret || ret == -FI_EAGAIN || provoked || history->lossy, "%s: %s",
		   call_name(operation.call), fi_strerror(-ret));
	if (ret || is_inject(operation.call) || operation.flags & FI_INJECT)
		wipe(node, &record->local);
	if (ret && lends)
		wipe(record->peer, &record->remote);
	record->posted = ++history->now;
	record->wants_entry = !is_inject(operation.call);
	history->record_count += !ret;
	provoked |= record->bad_address;
	return !ret;
}

static void post_receive(struct node *node)
{
	struct record *record;

	if (spare_receives[node_number(node)] == SPARE_RECEIVES)
		return;
	record = draft(node, RECEIVE, NULL);
	record->operation.call = RECVV;
	record->local = allot(node, LONGEST, 1 + choose(PIECES), &seed);
	spare_receives[node_number(node)] += call(record);
}

static void choose_call(struct record *record)
{
	static const uint64_t flags[] = { 0, FI_MORE, FI_FENCE, FI_DELIVERY_COMPLETE, FI_INJECT };
	struct operation *operation = &record->operation;
	struct side *side = &record->life->node->side;

	do {
		operation->call = choose(READMSG + 1);
		operation->size = SIGNATURE + choose(choose(3) ? 300 : LONGEST - SIGNATURE);
		operation->flags = operation->call == SENDMSG || operation->call == WRITEMSG ?
					   flags[choose(COUNT(flags))] :
					   0;
	} while (!can_post(side, operation));
	operation->data = operation->id;
	record->kind = operation->call < WRITE ? MESSAGE :
		       operation->call < READ  ? RMA_WRITE :
						 RMA_READ;
}

static void read_back(struct record *read)
{
	FOR_RECORDS(write)
		if (write->kind == RMA_WRITE && !write->bad_address && share_stream(write, read))
			read->source = write;
	if (!read->source)
		return;
	read->operation.call = READMSG;
	read->operation.size = read->source->operation.size;
	read->remote = read->source->remote;
}

static void transmit(struct node *node)
{
	struct node *peer = other_than(node);
	struct record *record = draft(node, MESSAGE, peer);
	struct operation *operation = &record->operation;
	bool general;

	choose_call(record);
	if (record->kind == RMA_READ && choose(2))
		read_back(record);
	general = operation->call == SENDMSG || operation->call == WRITEMSG ||
		  operation->call == READMSG;
	record->local = allot(node, operation->size, general ? 1 + choose(PIECES) : 1, &seed);
	if (record->kind != MESSAGE && !record->source) {
		record->remote =
			allot(peer, operation->size, general ? 1 + choose(PIECES) : 1, &seed);
		record->bad_address = !choose(150);
	}
	if (!takes_receive(record))
		call(record);
	else if (spare_receives[node_number(peer)])
		spare_receives[node_number(peer)] -= call(record);
}

static void add_once(struct node *node)
{
	struct record *record = draft(node, ATOMIC, other_than(node));

	if (!(node->side.info->caps & FI_ATOMIC))
		return;
	record->operation.call = READMSG;
	record->tally_index = record->peer->atomics++;
	record->local = allot(node, sizeof(uint64_t), 1, &seed);
	call(record);
}

/* A connection */

static bool has_failed(void)
{
	FOR_RECORDS(record)
		if (is_open(record->life) && (record->error || record->life->nameless_errors))
			return true;
	return false;
}

static bool is_over(void)
{
	FOR_RECORDS(record) {
		if (!is_open(record->life) || record->kind == RECEIVE)
			continue;
		if ((record->wants_entry && record->ended == NEVER) ||
		    (takes_receive(record) ? !record->receive :
					     record->kind == RMA_WRITE && !seems_landed(record)))
			return false;
	}
	return true;
}

static void play_connection(void)
{
	bool cut_short = !choose(3);

	join(&history->nodes[0].side, &history->nodes[1].side);
	provoked = false;
	FOR_ALL_NODES(node) {
		node->life = &history->lives[history->life_count++];
		*node->life = (struct life){ node, ++history->now, NEVER };
		spare_receives[node_number(node)] = 0;
	}
	for (int step = 0; step < STEPS; step++) {
		struct node *node = &history->nodes[choose(2)];

		if (choose(2))
			post_receive(other_than(node));
		if (choose(8))
			transmit(node);
		else
			add_once(node);
		if (!choose(6))
			observe_both();
	}
	UNTIL(cut_short || is_over() || has_failed())
		observe_both();
	provoked = true;
	FOR_ALL_NODES(node)
		must(fi_shutdown(node->side.ep, 0));
	observe_both();
	FOR_RECORDS(record)
		check_that(!record->wants_entry || record->ended != NEVER, "%zu never ended",
			   record_number(record));
	FOR_ALL_NODES(node) {
		must(try_close(&node->side, &node->side.ep->fid));
		node->life->closed = ++history->now;
	}
}

static void judge_stream_of(const struct record *record)
{
	size_t number = record_number(record);

	if (record->wants_entry && !record->error)
		check_that(has_had_effect(record), "%zu succeeded, and had no effect", number);
	else if (!record->wants_entry && !has_had_effect(record))
		check_that(record->life->nameless_errors, "%zu was lost without an error", number);
	FOR_RECORDS_IN(earlier, history->records, record)
		if (has_had_effect(record) && share_stream(earlier, record) &&
		    earlier->kind != RMA_READ)
			check_that(has_had_effect(earlier), "%zu left a hole before %zu",
				   record_number(earlier), number);
}

void play_connections(void)
{
	seed = history->seed * 0x9e3779b97f4a7c15U;
	history->now = history->life_count = history->record_count = 0;
	history->node_count = 2;
	FOR_ALL_NODES(node) {
		struct options options = random_options(&seed);

		options.caps = FI_MSG | FI_RMA | (device_has_atomics() ? FI_ATOMIC : 0);
		options.selective = false;
		options.iov_limit = PIECES;
		open_node(node, options);
	}
	for (int i = 0; i < CONNECTIONS; i++)
		play_connection();
	FOR_ALL_NODES(node)
		close_side(&node->side);
	audit_memory();
	FOR_RECORDS(record)
		if (record->kind != RECEIVE && record->kind != RMA_READ)
			judge_stream_of(record);
}
