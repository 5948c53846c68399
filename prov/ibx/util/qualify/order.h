// SPDX-License-Identifier: BSD-2-Clause
/*
 * What the examiner, which runs the checks, says to the worker, which is their other end:
 *
 *     examiner --(RDM)-- listener --(socket)-- keeper --(socket)-- worker
 *
 * On one host there is no listener, so the orders do not depend on the device. Each order gets one
 * answer. Both hosts have the same version of ibx_info.
 */
#pragma once

#include <stddef.h>
#include <string.h>

#include "link.h"
#include "outcome.h"

enum command {
	/* Takes the plan, and gives the worker's end. */
	ORDER_OPEN,
	/* Takes the examiner's end. */
	ORDER_CONNECT,
	ORDER_CLOSE,
	/* The keeper kills the worker. The next order gets a new one. */
	ORDER_KILL,
	/* Takes a loan, and gives its target. */
	ORDER_LEND,

	/* The rest take work. This one fills the arena for it. */
	ORDER_FILL,
	/* Spoils the arena, and posts the receive unless that is to be late. */
	ORDER_EXPECT,
	/* Waits for the work, and verifies its completion and its bytes. */
	ORDER_VERIFY,
	/* Waits for a message, and verifies at once the work that came before it. */
	ORDER_VERIFY_BEHIND,
	/* Gives the word at its offset. */
	ORDER_SHOW,
	/* Sends each message back, until a shorter one comes. */
	ORDER_ECHO,
};

struct order {
	uint32_t serial, command;
	int32_t wait_limit;
	union {
		struct link_plan plan;
		struct link_end end;
		struct work work;
		uint32_t loan;
	};
};

struct answer {
	uint32_t serial;
	union {
		struct link_end end;
		struct target target;
		uint64_t word;
	};
	/* It is sent up to the end of the reason. */
	struct outcome outcome;
};

static inline size_t answer_size(const struct answer *answer)
{
	return offsetof(struct answer, outcome.reason) + strlen(answer->outcome.reason);
}

/* The bytes of REQUEST_QUALIFY. */
struct introduction {
	char version[32];
	/* After so many milliseconds without an order, the examiner is gone. */
	int32_t longest_silence;
};
