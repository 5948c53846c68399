/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The model test: random operations among a few endpoints that close, restart, move to other links
 * and lose their connections. Timing and faults decide which of many outcomes comes about, so
 * nothing is predicted. All that is asked and reported goes into a history, which is then held
 * against the promises.
 */
#pragma once

#include "../rdm/group.h"

enum {
	NODE_LIMIT = 4,
	LIFE_LIMIT = 64,
	RECORD_LIMIT = 4096,
	/* A message is known by this many of its first bytes, or else by its CQ data. */
	SIGNATURE = 4,
	/* A node's memory. */
	ARENA_SIZE = 12 << 20,
	/* The largest message that is tried. */
	MOST_BYTES = 100000,
	/*
	 * Each atomic adds 1 to a byte of its own among these, at the start of its target's memory.
	 */
	TALLY_SIZE = 192,
};

/* Every time is a count of what has happened. Whatever has not happened is at NEVER. */
#define NEVER UINT32_MAX

/* One endpoint. A restart gives its node another, on the same address. */
struct life {
	struct node *node;
	uint32_t opened, closed;
	/* Error entries without a context, which stand for injects. */
	unsigned int nameless_errors;
	/* fi_close() has said that not all of them arrived. */
	bool close_failed;
};

struct node {
	struct side side;
	/* The latest. It is open while side.ep is set. */
	struct life *life;
	union name name;
	/* FI_ADDR_NOTAVAIL while the other node is not in the vector. */
	fi_addr_t addresses[NODE_LIMIT];
	bool has_removed;
	/* Its connection with the other node has had a reason to fail. */
	bool disturbed[NODE_LIMIT];
	/* The same memory: with no descriptor, with one for local use, and with all access. */
	struct region views[3];
	size_t used;
	unsigned int atomics;
};

enum kind { MESSAGE, RMA_WRITE, RMA_READ, ATOMIC, RECEIVE };

/* One call that was accepted, and what became of it. */
struct record {
	enum kind kind;
	struct life *life;
	/* The target, or the only source that a receive takes. */
	struct node *peer;
	bool tagged, bad_address;
	uint64_t tag, ignore;
	/* For an atomic, the call is the write that it resembles, or READMSG if it fetches. */
	struct operation operation;
	/* For a read of what a write has put there, that write. */
	struct record *source;
	size_t tally_index;
	bool wants_entry;
	/*
	 * The application had read every entry when it made the call, and this many were nameless.
	 */
	bool informed;
	unsigned int nameless_before;

	uint32_t posted, cancelled, ended;
	int error;
	/* When its target reported it, and to which receive and where in that. */
	uint32_t reported;
	struct life *reporter;
	struct record *receive;
	size_t place;
	/* A write or atomic is in its target's memory; it was not when a later operation was. */
	bool landed, overtaken;
	/* What a peek has claimed, until the receive that follows has been posted. */
	bool has_claim;
	size_t claimed_size;

	struct spans local, remote;
};

struct history {
	uint64_t seed;
	/* Whether the device's faults can break a connection. */
	bool lossy;
	/*
	 * Whether receivers have so little room that a message of any size may wait at its sender.
	 */
	bool cramped;
	/* There is no background thread, but for nodes that ask for it. */
	bool is_manual;
	bool has_rails;
	uint32_t now;
	size_t node_count, life_count, record_count;
	/* The moves that were started: to a link with RDMA, and to one without. */
	size_t moves[2];
	/* Those that first rails have brought. */
	size_t slices;
	struct node nodes[NODE_LIMIT];
	struct life lives[LIFE_LIMIT];
	struct record records[RECORD_LIMIT];
};

extern struct history *history;

/* NOLINTBEGIN(bugprone-macro-parentheses): declarations. */
#define FOR_ALL_NODES(each) \
	for (struct node *each = history->nodes; each < history->nodes + history->node_count; \
	     each++)
#define FOR_RECORDS_IN(each, first, end) for (struct record *each = (first); each < (end); each++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define FOR_RECORDS(each) \
	FOR_RECORDS_IN(each, history->records, history->records + history->record_count)

static inline size_t node_number(const struct node *node)
{
	return node - history->nodes;
}

/* From 1. It is the context of the call, and the low 16 bits of its CQ data. */
static inline size_t record_number(const struct record *record)
{
	return record - history->records + 1;
}

static inline bool is_open(const struct life *life)
{
	return life->closed == NEVER;
}

static inline bool share_stream(const struct record *one, const struct record *other)
{
	return one->kind != RECEIVE && other->kind != RECEIVE && one->life == other->life &&
	       one->peer == other->peer;
}

static inline bool takes(const struct record *receive, const struct record *message)
{
	return receive->tagged == message->tagged && receive->life->node == message->peer &&
	       (!receive->peer || receive->peer == message->life->node) &&
	       !((receive->tag ^ message->tag) & ~receive->ignore);
}

/* node.c */
void open_node(struct node *node, struct options options);

/* Gives an RDM node's later lives the same address. */
void fix_port(struct node *node);
void start_life(struct node *node);
void end_life(struct node *node);

/* Inserts the other node if it is not in the vector. */
fi_addr_t reach(struct node *node, const struct node *other);
void forget(struct node *node, const struct node *other);
void disturb(struct node *one, struct node *other);

/* memory.c: memory is zero wherever no operation has a right to it, and data never is. */
struct region map_memory(const struct node *node);
struct spans allot(struct node *node, size_t size, size_t pieces, uint64_t *seed);
const uint8_t *bytes_of(const struct record *record);
void put_bytes(const struct node *node, const struct spans *spans, const uint8_t *bytes);
void wipe(const struct node *node, const struct spans *spans);

/* The first bytes of the spans in one piece, which lasts until the next call. */
const uint8_t *gather(const struct node *node, const struct spans *spans, size_t size);

/* A quick look at whether a write or an atomic has had its effect. */
bool seems_landed(const struct record *record);

/* Notes which writes and atomics have landed, and checks that nothing else has been touched. */
void audit_memory(void);

/* call.c */

/* The next record, which joins the history if submit() succeeds. */
struct record *draft(struct node *node, enum kind kind, struct node *peer);

/* Tries for a while. If the application is careful, it first reads all its entries. */
bool submit(struct record *record, bool careful);
void receive_claimed(struct record *record);
void cancel(struct record *record);

/* entry.c */

/* These read each queue once, and return whether there was an entry. */
bool observe(struct node *node);
bool observe_all(void);

/* One turn of a wait, which sleeps longer as less happens. */
void pass_time(void);

/* judge.c */
void judge(void);
void print_history(void);

/* play.c for RDM, and connection.c for MSG: fill in a history from its seed, and judge it. */
void play(void);
void play_connections(void);
