// SPDX-License-Identifier: BSD-2-Clause
/* One hub, `far`, and a thousand peers in other processes, which connect and die together. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../rdm/group.h"
#include "census.h"
#include "process.h"

enum {
	CROWD_LIMIT = 1000,
	/* More than an RDM connection's send queue holds. */
	DEPTH = 128,
	/* A crowd's processes, which connect one after another, and its waves of peers. */
	PARTS = 5,
	WAVES = 40,
	BATCH = 16,
	DEFAULT_CAP = 256,
};

#define hub (&far)

static struct {
	/* How many processes may connect, and how many have. */
	atomic_int admitted, connected;
	union name hub_name, names[CROWD_LIMIT];
	int64_t wave_us[WAVES];
	/* A byte for each of the hub's writes. */
	uint8_t landed[CROWD_LIMIT * DEPTH];
	struct region targets[PARTS];
} * board;

static size_t crowd_size;
static pid_t processes[2 * PARTS];

/* The hub's way to each peer. */
static struct member {
	struct fid_ep *ep;
	fi_addr_t address;
} members[CROWD_LIMIT];
static size_t member_count;

static void open_peer(struct side *peer, size_t index)
{
	open_side_within(peer, &near);
	if (endpoint_type == FI_EP_MSG)
		return;
	open_endpoint(peer, NULL);
	board->names[index] = name_of(&peer->ep->fid);
	peer->peer = insert_address(peer, board->hub_name);
}

static void start_joining(struct side *peer)
{
	if (endpoint_type == FI_EP_MSG)
		dial(peer, board->hub_name, NULL, 0);
	else
		post(peer, WRITE, 0);
}

static bool has_joined(struct side *peer)
{
	struct fi_cq_err_entry entry;
	struct event event;

	if (endpoint_type == FI_EP_MSG) {
		if (!poll_event(peer, &event))
			return false;
		check(!event.error && event.type == FI_CONNECTED);
		return true;
	}
	if (!poll_completion(peer->tx, &entry))
		return false;
	check_eq(-entry.err, 0);
	return true;
}

/* Returns the microseconds that it took, without the opening, which is mostly page faults. */
static int64_t join_together(struct side *peers, size_t first, size_t count)
{
	uint64_t waiting = (UINT64_C(1) << count) - 1;
	int64_t start;

	for (size_t i = first; i < first + count; i++)
		open_peer(&peers[i], i);
	start = now_us();
	for (size_t i = first; i < first + count; i++)
		start_joining(&peers[i]);
	UNTIL(!waiting)
		for (size_t i = 0; i < count; i++)
			if (waiting >> i & 1 && has_joined(&peers[first + i]))
				waiting &= ~(UINT64_C(1) << i);
	return now_us() - start;
}

static void be_part(int number)
{
	static struct side peers[CROWD_LIMIT];
	size_t part = number % PARTS, each = crowd_size / WAVES;
	struct fid_mr *mr;

	while (board->admitted <= number || board->connected < number)
		sleep_ms(5);
	prefer_small_endpoints();
	open_side(&near, (struct options){ .shared_cq = true, .memory_size = 8 });
	must(fi_mr_reg(near.domain, board->landed, sizeof(board->landed), FI_REMOTE_WRITE, 0, 0, 0,
		       &mr, NULL));
	board->targets[part] =
		(struct region){ .address = (uintptr_t)board->landed, fi_mr_key(mr) };
	for (size_t wave = part * WAVES / PARTS; wave < (part + 1) * WAVES / PARTS; wave++)
		board->wave_us[wave] = join_together(peers, wave * each, each);
	board->connected++;
	pause();
}

static void kill_crowd(void)
{
	for (int number = board->admitted - PARTS; number < board->admitted; number++)
		kill_child(processes[number]);
}

static void prepare_crowds(int count)
{
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	allow_many_descriptors();
	prepare_children();
	crowd_size = scaled(CROWD_LIMIT, WAVES);
	board = share_memory(sizeof(*board));
	for (int i = 0; i < count * PARTS; i++)
		processes[i] = start_child(be_part, i);
	start_census();
	connect_pair((struct options){ .caps = FI_MSG | FI_RMA |
					       (endpoint_type == FI_EP_RDM ? FI_DIRECTED_RECV : 0),
				       .tx_size = DEPTH,
				       .rx_size = endpoint_type == FI_EP_RDM ? 0 : DEPTH,
				       .rx_op_flags = FI_COMPLETION,
				       .selective = true,
				       .shared_cq = true });
	expect_traffic(&near);
	board->hub_name = name_of(hub->listener ? &hub->listener->fid : &hub->ep->fid);
}

/* For a test of what a thousand queue pairs do to one completion queue. */
static void keep_all_connections(void)
{
	must(setenv("FI_IBX_CONNECTIONS", "unlimited", true));
}

/* The hub with the endpoint and the address of one peer. */
static struct side view_of(const struct member *member)
{
	struct side view = *hub;

	view.ep = member->ep;
	view.peer = member->address;
	return view;
}

static void accept_member(struct fi_info *info)
{
	struct member *member = &members[member_count++];
	struct side view;

	must(fi_endpoint(hub->domain, info, &member->ep, hub));
	fi_freeinfo(info);
	view = view_of(member);
	bind_endpoint(&view);
	must(fi_accept(member->ep, NULL, 0));
}

static void insert_members(void)
{
	for (; member_count < crowd_size; member_count++)
		members[member_count] =
			(struct member){ hub->ep, insert_address(hub, board->names[member_count]) };
}

/* Members are numbered wave by wave. The hub reads its completion queue only in `work`. */
static void admit_crowd(void (*work)(struct side *side))
{
	size_t established = endpoint_type == FI_EP_MSG ? 0 : crowd_size;
	struct event event;

	board->admitted += PARTS;
	for (size_t wave = 0; wave <= WAVES; wave++) {
		UNTIL(wave < WAVES ?
			      held(QUEUE_PAIRS) > (int64_t)(wave * crowd_size / WAVES) :
			      board->connected == board->admitted && established == crowd_size) {
			work(hub);
			if (!poll_event(hub, &event))
				continue;
			check_eq(-event.error, 0);
			established += event.type == FI_CONNECTED;
			if (event.info)
				accept_member(event.info);
		}
	}
	insert_members();
}

static void forget_crowd(void)
{
	while (member_count) {
		struct member *member = &members[--member_count];

		if (endpoint_type == FI_EP_MSG)
			must(fi_close(&member->ep->fid));
		else
			must(fi_av_remove(hub->av, &member->address, 1, 0));
	}
}

static size_t receives_posted, sends_posted, reads, full_reads;

/* Leaves several times as much in the hub's queue as it takes out. */
static void flood(struct side *side)
{
	struct fi_cq_tagged_entry entries[BATCH];
	ssize_t count;

	for (; receives_posted < DEPTH; receives_posted++)
		must(try_post(hub, RECV, 8));
	for (; sends_posted < DEPTH && !try_post(&near, INJECT, 8); sends_posted++)
		;
	count = fi_cq_read(hub->rx, entries, BATCH);
	check(count > 0 || count == -FI_EAGAIN);
	reads++;
	full_reads += count == BATCH;
	if (count > 0) {
		receives_posted -= count;
		sends_posted -= count;
	}
}

/* The machine's other work only ever adds to a wave's time. */
static int64_t quickest_wave_us(int first, int count)
{
	int64_t least = INT64_MAX;

	for (int wave = first; wave < first + count; wave++)
		if (board->wave_us[wave] < least)
			least = board->wave_us[wave];
	return least;
}

static void connect_under_load(int unused)
{
	int64_t early, late;

	keep_all_connections();
	prepare_crowds(1);
	admit_crowd(flood);
	early = quickest_wave_us(0, WAVES / 4);
	late = quickest_wave_us(WAVES - WAVES / 4, WAVES / 4);
	fprintf(stderr,
		"%zu peers connect in %ld us at first and %ld us at last; %zu of %zu reads were full\n",
		crowd_size / WAVES, early, late, full_reads, reads);
	check(full_reads >= reads / scaled(2, 20));
	check(late < 5 * early);
	kill_crowd();
	forget_crowd();
}

/* The hub is a child, so that each type's crowd is forked before any device is open. */
TEST_EACH_TYPE(crowd, connects_at_a_steady_pace_while_the_hubs_queue_is_kept_full)
{
	must(reap(start_child(connect_under_load, 0)));
}

/* Reads no queue. Only the last write to each peer asks for an entry. */
static void fill_queues(void)
{
	struct side view = *hub;

	hub->memory->bytes[0] = 1;
	for (size_t id = 0; id < crowd_size * DEPTH; id++) {
		bool last = id / crowd_size == DEPTH - 1;

		view.ep = members[id % crowd_size].ep;
		view.peer = members[id % crowd_size].address;
		must(try_post(&view, last ? WRITEMSG : WRITE, 1, 0, id,
			      .remote_region =
				      &board->targets[id % crowd_size * PARTS / crowd_size],
			      .flags = last ? FI_COMPLETION : 0, .id = id + 1));
	}
}

static void expect_entries(size_t first, size_t end, bool errors)
{
	static bool ended[CROWD_LIMIT * (DEPTH + 1)];

	memset(ended, 0, sizeof(ended));
	for (size_t left = end - first; left; left--) {
		struct fi_cq_err_entry entry = next_completion(hub->tx);
		size_t id = (size_t)entry.op_context - 1;

		check_that(id >= first && id < end && !ended[id] && !!entry.err == errors,
			   "operation %zu ended in \"%s\"", id, fi_strerror(entry.err));
		ended[id] = true;
	}
	expect_nothing(hub);
}

static size_t count_landed(void)
{
	size_t count = 0;

	for (size_t i = 0; i < crowd_size * DEPTH; i++)
		count += peek(&board->landed[i]);
	return count;
}

/* How many writes the hub gives to the device before it has to read a completion. */
static size_t count_posted_writes(void)
{
	size_t capacity;

	memset(board->landed, 0, sizeof(board->landed));
	fill_queues();
	do {
		capacity = count_landed();
		sleep_ms(scaled(1, 1000));
	} while (count_landed() != capacity);
	expect_entries(crowd_size * (DEPTH - 1), crowd_size * DEPTH, false);
	UNTIL(count_landed() == crowd_size * DEPTH)
		;
	return capacity;
}

/* The provider's own requests, from handshakes or a look at its peers, may hold room in a round. */
static size_t measure_capacity(void)
{
	size_t most = 0;

	for (int round = 0; round < 5; round++) {
		size_t posted = count_posted_writes();

		if (posted > most)
			most = posted;
	}
	return most;
}

static void break_crowd(void)
{
	size_t writes = crowd_size * DEPTH;
	struct event event;

	for (size_t i = 0; i < crowd_size; i++) {
		struct side view = view_of(&members[i]);

		must(try_post(&view, RECV, 8, 8, .id = writes + i + 1));
	}
	kill_crowd();
	fill_queues();
	expect_entries(0, writes + crowd_size, true);
	for (size_t i = 0; i < crowd_size && endpoint_type == FI_EP_MSG; i++) {
		event = next_event(hub);
		check_eq(event.type, FI_SHUTDOWN);
	}
	forget_crowd();
}

static void break_and_replace(int unused)
{
	struct census before;
	size_t capacity, after;

	keep_all_connections();
	prepare_crowds(2);
	before = take_census();
	admit_crowd(drive);
	capacity = measure_capacity();
	/* RDM keeps half of its completion queue for links that have nothing under way. */
	check(capacity >= crowd_size * DEPTH / 10);
	break_crowd();
	expect_no_growth(&before, ANY_MEMORY);
	expect_traffic(&near);

	admit_crowd(drive);
	after = measure_capacity();
	fprintf(stderr, "%zu connections hold %zu requests, and %zu after as many have broken\n",
		crowd_size, capacity, after);
	/* Sweeps change what idle RDM links hold. A leak would take one or more for each link. */
	check(after + crowd_size / 2 >= capacity);
	kill_crowd();
	forget_crowd();
}

TEST_EACH_TYPE(crowd, dies_with_every_send_queue_full_and_the_hub_is_as_large_as_before)
{
	turn_background_off();
	must(reap(start_child(break_and_replace, 0)));
}

/* Each peer in turn gets one write, which lands at `first` and so many bytes after it. */
static void write_to_each(size_t first)
{
	for (size_t i = 0; i < crowd_size; i++) {
		struct side view = view_of(&members[i]);

		UNTIL(!try_post(&view, WRITEMSG, 1, 0, first + i,
				.remote_region = &board->targets[i * PARTS / crowd_size],
				.flags = FI_COMPLETION | FI_DELIVERY_COMPLETE, .id = first + i + 1))
			drive(hub);
		check(statistics_of(hub->ep).queue_pairs <= DEFAULT_CAP);
	}
}

static void serve_within_the_cap(int unused)
{
	enum { ROUNDS = 3 };

	endpoint_type = FI_EP_RDM;
	prepare_crowds(1);
	board->admitted = PARTS;
	for (int part = 1; part <= PARTS; part++) {
		UNTIL(board->connected >= part) {
			drive(hub);
			check(statistics_of(hub->ep).queue_pairs <= DEFAULT_CAP);
		}
	}
	insert_members();
	hub->memory->bytes[0] = 1;
	for (size_t first = 0; first < ROUNDS * crowd_size; first += crowd_size) {
		write_to_each(first);
		expect_entries(first, first + crowd_size, false);
	}
	check_eq(count_landed(), ROUNDS * crowd_size);
	check(!statistics_of(hub->ep).connections_lost);
	kill_crowd();
	write_to_each(0);
	expect_entries(0, crowd_size, true);
	forget_crowd();
}

TEST(crowd, is_written_to_within_the_default_cap_and_each_death_is_reported)
{
	turn_background_on();
	must(reap(start_child(serve_within_the_cap, 0)));
}
