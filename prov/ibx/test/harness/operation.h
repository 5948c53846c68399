/* SPDX-License-Identifier: BSD-2-Clause */
/* Any message or RMA call from one description, its completions, and patterns to check it by. */
#pragma once

#include "pair.h"

enum call {
	SEND,
	SENDV,
	SENDMSG,
	INJECT,
	SENDDATA,
	INJECTDATA,
	WRITE,
	WRITEV,
	WRITEMSG,
	INJECT_WRITE,
	WRITEDATA,
	INJECT_WRITEDATA,
	READ,
	READV,
	READMSG,
	RECV,
	RECVV,
	RECVMSG,
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration. */
#define FOR_CALLS(each, first, last) for (enum call each = (first); (each) <= (last); (each)++)

enum { SPAN_LIMIT = 16, WINDOW = 32768 };

struct spans {
	size_t count;
	struct span {
		size_t offset, size;
	} at[SPAN_LIMIT];
};

struct operation {
	enum call call;
	size_t size;
	/* Offsets into the regions, which by default are the two sides' memory. */
	size_t local, remote;
	const struct region *local_region, *remote_region;
	/* For the vector calls, in place of the offsets and the size. */
	const struct spans *local_spans, *remote_spans;
	uint64_t flags, data;
	/* Passed as the context, which ibx never follows. */
	uintptr_t id;
};

const char *call_name(enum call call);
bool is_inject(enum call call);
bool carries_data(const struct operation *operation);

/* The flags of the call's own completion, such as FI_RMA | FI_WRITE. */
uint64_t completion_flags(enum call call);

/* Whether the side's endpoint advertises all that the operation needs. */
bool can_post(const struct side *side, const struct operation *operation);

/* Whether the operation takes one of the peer's receives. */
bool needs_receive(const struct side *side, const struct operation *operation);

/* Makes an untagged call. Those that take one buffer take the first. */
ssize_t call_message(struct fid_ep *ep, enum call call, const struct fi_msg *msg, uint64_t flags);

/* One attempt, and attempts until the result is not -FI_EAGAIN. */
ssize_t try_operation(struct side *side, struct operation operation);
ssize_t post_operation(struct side *side, struct operation operation);

/* These take the fields of an operation, the call first. */
#define try_post(side, ...) try_operation(side, (struct operation){ .call = __VA_ARGS__ })
#define result_of(side, ...) post_operation(side, (struct operation){ .call = __VA_ARGS__ })
#define post(side, ...) must(result_of(side, __VA_ARGS__))

/* Takes the next entry, a success or an error, if there is one. */
bool poll_completion(struct fid_cq *cq, struct fi_cq_err_entry *entry);
struct fi_cq_err_entry next_completion(struct fid_cq *cq);

/* The next entry must be that of operation id, with a positive error code or none. */
struct fi_cq_err_entry expect_error(struct fid_cq *cq, uintptr_t id, int error);
struct fi_cq_err_entry expect_done(struct fid_cq *cq, uintptr_t id);

/* Drives the side and its peer for a while, and checks that the side's queues stay empty. */
void expect_nothing(struct side *side);

/* Returns once all that the side has sent is in its peer's memory. */
void settle(struct side *side);

/* Checks that a message gets from the side to its peer. */
void expect_traffic(struct side *side);

/* No byte of a pattern is zero, and different seeds and offsets give different bytes. */
void fill(uint8_t *bytes, size_t size, uint32_t seed);
void expect_filled(const uint8_t *bytes, size_t size, uint32_t seed);
void expect_zero(const uint8_t *bytes, size_t size);
void expect_same(const uint8_t *bytes, const uint8_t *expected, size_t size);

/* Reads a byte that the device may be writing. */
uint8_t peek(const uint8_t *byte);

/* Cuts size bytes into pieces of WINDOW, apart and in falling order. With a hole, one is empty. */
struct spans cut(size_t size, size_t count, bool hole);

/* For local buffers: one piece, on a device that takes fewer than count. */
struct spans cut_to_fit(size_t size, size_t count);

/* What a transfer should do: copies byte by byte, until either list ends. */
void copy_spans(uint8_t *to, const struct spans *to_spans, const uint8_t *from,
		const struct spans *from_spans);
