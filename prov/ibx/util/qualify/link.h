// SPDX-License-Identifier: BSD-2-Clause
/*
 * The connection that a check runs on: through one of ibx's endpoints, or on plain verbs. A process
 * has one at a time, and each check has a new one.
 */
#pragma once

#include "../node.h"
#include "work.h"

enum link_kind { LINK_VERBS, LINK_RDM, LINK_MSG, LINK_DGRAM, LINK_KINDS };

struct link_plan {
	uint32_t kind;
	/* How much ibx sends inline on the examiner's device. */
	uint32_t inline_size;
	/* The operation and flags that the link has to offer. */
	struct work work;
	/* This side's address. The port is ignored. */
	union ibx_address host;
};

/* What one side tells the other. */
struct link_end {
	union ibx_address name;
	/* That of the arena's first byte. */
	struct target target;
	/* The most bytes that the plan's work can have. */
	uint64_t largest;
};

/* What the target's completion said. */
struct arrival {
	bool is_message, is_write, has_data;
	uint64_t size, tag, data;
};

extern struct link {
	const struct link_ops *ops;
	struct link_plan plan;
	/* This side listens, and is the target of every operation. */
	bool serves;
	struct link_end own, peer;
	/* Operations that have yet to complete, and those that have failed. */
	int pending, failures;
	char first_error[NODE_ERROR_SIZE];
	struct arrival arrival;
} tested;

struct link_ops {
	/* Fills in tested.own. */
	bool (*open)(void);
	bool (*connect)(void);
	/* These return 0 or a negative code. */
	long (*post)(const struct work *work, struct target target);
	long (*receive)(const struct work *work);
	/* Takes a completion, if there is any, to link_completed() or link_failed(). */
	void (*poll)(void);
	bool (*close)(void);
};

/* Close the link whatever the result. Both sides connect at the same time. */
bool link_open(const struct link_plan *plan, bool serves);
bool link_connect(const struct link_end *peer);
bool link_close(void);

/* Where the work's offset is in the peer's arena. */
struct target link_target(const struct work *work);

bool link_post(const struct work *work);
bool link_post_to(const struct work *work, struct target target);

/* Gets ready for the peer's work, which is to be announced. */
bool link_receive(const struct work *work);

/* Does nothing while there is no link. */
void link_progress(void);

/* Waits until at most so many operations are pending. It fails once any has failed. */
bool link_wait(int pending);

/* Waits until all have ended, in whatever way. */
bool link_drain(int limit);

/* With NULL for an operation that this side started. */
void link_completed(const struct arrival *arrival);
void link_failed(const char *error);
