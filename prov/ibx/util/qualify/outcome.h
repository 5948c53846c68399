// SPDX-License-Identifier: BSD-2-Clause
/* How the running check has ended. A call that returns false has left the reason here. */
#pragma once

#include "../node.h"

enum result { RESULT_PASSED, RESULT_FAILED, RESULT_NOT_OFFERED };

struct outcome {
	uint32_t result;
	char reason[NODE_ERROR_SIZE];
};

extern struct outcome outcome;

void outcome_clear(void);

/* These return false. The first adds the provider's warnings. */
__attribute__((format(printf, 1, 2))) bool fail(const char *format, ...);
bool not_offered(const char *what);

/* Says where the failure was, before its reason. */
__attribute__((format(printf, 1, 2))) bool failed_at(const char *format, ...);

/* For a call on a node. */
bool node_did(const struct node *node, bool done);

/* The code is 0, or an errno or FI_ code of either sign. */
bool call_did(const char *call, long code);

/* For calls that return a code, that return 0 or set errno, and that return an object or NULL. */
#define TRY(call, ...) call_did(#call, call(__VA_ARGS__))
#define TRY_ERRNO(call, ...) (!call(__VA_ARGS__) || fail_with_errno(#call))
#define MAKE(object, call, ...) (((object) = call(__VA_ARGS__)) || fail_with_errno(#call))

bool fail_with_errno(const char *call);
