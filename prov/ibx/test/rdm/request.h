/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends and receives in any call form, each with buffers of its own. The moment that a request is
 * reported, a receive's bytes are copied and the buffers are spoilt and freed, so an early
 * completion shows as wrong bytes. A second entry for a request fails the test.
 */
#pragma once

#include <rdma/fi_tagged.h>

#include "group.h"

/* A receive has the first three. */
enum form { PLAIN, VECTOR, GENERAL, WITH_DATA, INJECTED, INJECTED_WITH_DATA, FORMS };

enum { PIECE_LIMIT = 4 };

struct request {
	size_t size;
	uint64_t tag, ignore;
	/* By default a send goes to the side's `other`, and a receive takes any source. */
	const struct side *peer;
	/* Flags need GENERAL and several pieces VECTOR, which they get in place of PLAIN. */
	enum form form;
	uint64_t flags, data;
	size_t pieces;
	bool untagged;
	/* If not 0, the buffers are registered with this access and their descriptors given. */
	uint64_t access;

	/* The entry, and its place among all that the group has read, from 1. */
	unsigned long ended;
	struct fi_cq_err_entry entry;
	fi_addr_t source;
	union name error_data;

	struct side *side;
	bool receives;
	uint32_t seed;
	struct iovec iov[PIECE_LIMIT];
	struct fid_mr *mrs[PIECE_LIMIT];
	uint8_t *received;
	struct request *older;
};

/* These take the fields of a request, the size first, and retry while the call says to. */
#define start_send(side, ...) start(make_send(side, (struct request){ .size = __VA_ARGS__ }))
#define start_receive(side, ...) start(make_receive(side, (struct request){ .size = __VA_ARGS__ }))

struct request *make_send(struct side *side, struct request fields);
struct request *make_receive(struct side *side, struct request fields);
ssize_t try_request(struct request *request);
ssize_t result_of_request(struct request *request);
struct request *start(struct request *request);

/* Posts a peek that has ended again, with the same context, as FI_CLAIM with these flags. */
struct request *claim(struct request *peeked, size_t size, uint64_t flags);

/* Peeks until the message is there, and returns the peek that found it. */
struct request *peek_until_found(struct side *side, struct request fields);

/* Reads the queues of one node, or of all that are not paused. */
void collect_from(struct side *side);
void collect(void);
void collect_for(int milliseconds);

/* The same for long enough that anything that was going to happen has. */
void linger(void);

struct request *await(struct request *request);
void expect_failure(struct request *request, int error);
void expect_pending(const struct request *request);

/* Waits for an entry that says that the request's connection was lost. */
void expect_lost(struct request *request);
bool is_loss(int error);

/* Waits for the send's entry, unless its form has none. */
void expect_sent(struct request *send);

/* Checks every field of the receive's entry, and its bytes. If it is short, it must say so. */
void expect_received(struct request *receive, const struct request *send);

/* Both of those. */
void expect_match(struct request *receive, struct request *send);

/* Checks that a peek reported the whole of the message. */
void expect_peeked(struct request *peeked, const struct request *send);

/* One checked message, after which the receiver has seen all that the sender sent before. */
void exchange(struct side *sender, struct side *receiver, size_t size);

/* Injects the numbers from 0, with tag 0, and returns how many went before the first refusal. */
uint64_t inject_until_refused(struct side *sender, const struct side *receiver);

/*
 * Sends unexpected messages of EAGER_SIZE from `alice` to `bob`, and checks that she is held back
 * once they take this much and no sooner. Returns the send that waits.
 */
struct request *send_until_held(size_t limit);

/* The bytes of a send. */
const uint8_t *contents(const struct request *send);

/* An atomic on one uint64_t, by default in the memory of the side's `other`. */
struct word_atomic {
	enum fi_op op;
	uint64_t operand;
	/* With one, the call is a fetch. */
	uint64_t *result;
	size_t offset;
	const struct region *region;
	uint64_t flags, data;
	uintptr_t id;
};

#define post_atomic(side, ...) start_atomic(side, (struct word_atomic){ .op = __VA_ARGS__ })
void start_atomic(struct side *side, struct word_atomic atomic);

/* The next of the entries whose context is no request, but NULL or a harness's id. */
struct fi_cq_err_entry next_entry(struct fid_cq *cq);
struct fi_cq_err_entry expect_entry(struct fid_cq *cq, uintptr_t id, int error);

/* For close_endpoint(). No entry may be left that a test has not looked at. */
void forget_requests(struct side *side);
