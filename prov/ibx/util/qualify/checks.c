// SPDX-License-Identifier: BSD-2-Clause
#include "checks.h"

#include <fnmatch.h>
#include <string.h>

#include "trials.h"

#define TRAIT_GROUP "trait/"

/* Plain verbs comes first: what fails there is no fault of ibx's. */
const struct check checks[] = {
	{ "verbs/send", LINK_VERBS, OP_SEND, 0, try_each_size, NULL },
	{ "verbs/write", LINK_VERBS, OP_WRITE, 0, try_each_size, NULL },
	{ "verbs/read", LINK_VERBS, OP_READ, 0, try_each_size, NULL },

	{ "needed/empty-write", LINK_VERBS, OP_WRITE, 0, try_empty_write,
	  "an empty write with key 0 succeeds" },
	{ "needed/inline", LINK_VERBS, OP_SEND, INJECTED, try_inline,
	  "inline data is copied by the post" },
	{ "needed/fetch-add", LINK_VERBS, OP_FETCH_ADD, 0, try_atomic,
	  "an addition is in the host's byte order" },
	{ "needed/compare-swap", LINK_VERBS, OP_COMPARE_SWAP, 0, try_atomic,
	  "a swap is in the host's byte order" },
	{ "needed/read-after-write", LINK_VERBS, OP_WRITE, 0, try_read_after_write,
	  "a read follows earlier writes" },
	{ "needed/send-after-write", LINK_VERBS, OP_WRITE, 0, try_send_after_write,
	  "a message follows earlier writes" },
	{ "needed/receiver-not-ready", LINK_VERBS, OP_SEND, UNEXPECTED, try_word,
	  "a message waits for its receive" },
	{ "needed/closed-key", LINK_VERBS, OP_WRITE, 0, try_closed_key, "a closed key is refused" },
	{ "needed/closed-window", LINK_VERBS, OP_WRITE, 0, try_closed_window,
	  "an invalidated type 2 window is refused" },
	{ "needed/key-bounds", LINK_VERBS, OP_WRITE, 0, try_key_bounds,
	  "a write beyond its region is refused" },
	{ "needed/key-rights", LINK_VERBS, OP_WRITE, 0, try_key_rights,
	  "a write with a key for reads is refused" },

	{ "trait/empty-read", LINK_VERBS, OP_READ, 0, try_empty_read,
	  "a read without a buffer succeeds" },
	{ "trait/opcode", LINK_VERBS, OP_WRITE, WITH_DATA, try_opcodes,
	  "ibv_poll_cq tells writes from sends" },
	{ "trait/extended-opcode", LINK_VERBS, OP_WRITE, WITH_DATA | EXTENDED_CQ, try_opcodes,
	  "ibv_cq_ex tells writes from sends" },
	{ "trait/iova-zero", LINK_VERBS, OP_READ, 0, try_iova_zero,
	  "a region at iova 0 is at address 0" },
	{ "trait/moved-window", LINK_VERBS, OP_READ, 0, try_moved_window,
	  "a type 1 window moves under its key" },
	{ "trait/flushed-receive", LINK_VERBS, OP_SEND, 0, try_flushed_receive,
	  "a posted receive is flushed" },
	{ "trait/flushed-unsignaled", LINK_VERBS, OP_SEND, UNEXPECTED | UNSIGNALED,
	  try_flushed_unsignaled, "unsignaled work is flushed" },
	{ "trait/late-send", LINK_VERBS, OP_WRITE, 0, try_late_send,
	  "a send in the error state is flushed" },
	{ "trait/late-receive", LINK_VERBS, OP_SEND, 0, try_late_receive,
	  "a receive in the error state is flushed" },

	{ "rdm/send", LINK_RDM, OP_SEND, 0, try_each_size, NULL },
	{ "rdm/send-unregistered", LINK_RDM, OP_SEND, UNREGISTERED, try_each_size, NULL },
	{ "rdm/send-unexpected", LINK_RDM, OP_SEND, UNEXPECTED, try_each_size, NULL },
	{ "rdm/send-unexpected-unregistered", LINK_RDM, OP_SEND, UNEXPECTED | UNREGISTERED,
	  try_each_size, NULL },
	{ "rdm/send-data", LINK_RDM, OP_SEND, WITH_WIDE_DATA, try_each_size, NULL },
	{ "rdm/send-inject", LINK_RDM, OP_SEND, INJECTED | UNREGISTERED, try_each_size, NULL },
	{ "rdm/send-vector", LINK_RDM, OP_SEND, VECTORED, try_each_size, NULL },
	{ "rdm/send-delivery", LINK_RDM, OP_SEND, DELIVERED, try_each_size, NULL },
	{ "rdm/tagged", LINK_RDM, OP_TAGGED, 0, try_each_size, NULL },
	{ "rdm/tagged-unregistered", LINK_RDM, OP_TAGGED, UNREGISTERED, try_each_size, NULL },
	{ "rdm/tagged-unexpected", LINK_RDM, OP_TAGGED, UNEXPECTED, try_each_size, NULL },
	{ "rdm/tagged-unexpected-unregistered", LINK_RDM, OP_TAGGED, UNEXPECTED | UNREGISTERED,
	  try_each_size, NULL },
	{ "rdm/tagged-data", LINK_RDM, OP_TAGGED, WITH_WIDE_DATA, try_each_size, NULL },
	{ "rdm/tagged-inject", LINK_RDM, OP_TAGGED, INJECTED | UNREGISTERED, try_each_size, NULL },
	{ "rdm/tagged-burst", LINK_RDM, OP_TAGGED, BURST, try_bursts, NULL },
	{ "rdm/write", LINK_RDM, OP_WRITE, 0, try_each_size, NULL },
	{ "rdm/write-unregistered", LINK_RDM, OP_WRITE, UNREGISTERED, try_each_size, NULL },
	{ "rdm/write-data", LINK_RDM, OP_WRITE, WITH_DATA, try_each_size, NULL },
	{ "rdm/write-wide-data", LINK_RDM, OP_WRITE, WITH_WIDE_DATA, try_each_size, NULL },
	{ "rdm/write-inject", LINK_RDM, OP_WRITE, INJECTED, try_each_size, NULL },
	{ "rdm/write-vector", LINK_RDM, OP_WRITE, VECTORED, try_each_size, NULL },
	{ "rdm/write-delivery", LINK_RDM, OP_WRITE, DELIVERED, try_each_size, NULL },
	{ "rdm/read", LINK_RDM, OP_READ, 0, try_each_size, NULL },
	{ "rdm/read-unregistered", LINK_RDM, OP_READ, UNREGISTERED, try_each_size, NULL },
	{ "rdm/read-vector", LINK_RDM, OP_READ, VECTORED, try_each_size, NULL },
	{ "rdm/read-after-write", LINK_RDM, OP_WRITE, 0, try_read_after_write, NULL },
	{ "rdm/send-after-write", LINK_RDM, OP_WRITE, 0, try_send_after_write, NULL },
	{ "rdm/atomic-write", LINK_RDM, OP_ATOMIC_WRITE, 0, try_each_size, NULL },
	{ "rdm/fetch-add", LINK_RDM, OP_FETCH_ADD, 0, try_atomic, NULL },
	{ "rdm/compare-swap", LINK_RDM, OP_COMPARE_SWAP, 0, try_atomic, NULL },

	{ "msg/send", LINK_MSG, OP_SEND, 0, try_each_size, NULL },
	{ "msg/send-unexpected", LINK_MSG, OP_SEND, UNEXPECTED, try_each_size, NULL },
	{ "msg/send-data", LINK_MSG, OP_SEND, WITH_DATA, try_each_size, NULL },
	{ "msg/send-inject", LINK_MSG, OP_SEND, INJECTED, try_each_size, NULL },
	{ "msg/send-vector", LINK_MSG, OP_SEND, VECTORED, try_each_size, NULL },
	{ "msg/send-delivery", LINK_MSG, OP_SEND, DELIVERED, try_each_size, NULL },
	{ "msg/send-burst", LINK_MSG, OP_SEND, BURST, try_bursts, NULL },
	{ "msg/write", LINK_MSG, OP_WRITE, 0, try_each_size, NULL },
	{ "msg/write-data", LINK_MSG, OP_WRITE, WITH_DATA, try_each_size, NULL },
	{ "msg/write-inject", LINK_MSG, OP_WRITE, INJECTED, try_each_size, NULL },
	{ "msg/write-vector", LINK_MSG, OP_WRITE, VECTORED, try_each_size, NULL },
	{ "msg/write-delivery", LINK_MSG, OP_WRITE, DELIVERED, try_each_size, NULL },
	{ "msg/read", LINK_MSG, OP_READ, 0, try_each_size, NULL },
	{ "msg/read-vector", LINK_MSG, OP_READ, VECTORED, try_each_size, NULL },
	{ "msg/read-after-write", LINK_MSG, OP_WRITE, 0, try_read_after_write, NULL },
	{ "msg/send-after-write", LINK_MSG, OP_WRITE, 0, try_send_after_write, NULL },
	{ "msg/fetch-add", LINK_MSG, OP_FETCH_ADD, 0, try_atomic, NULL },
	{ "msg/compare-swap", LINK_MSG, OP_COMPARE_SWAP, 0, try_atomic, NULL },

	{ "dgram/send", LINK_DGRAM, OP_SEND, 0, try_each_size, NULL },
	{ "dgram/send-unregistered", LINK_DGRAM, OP_SEND, UNREGISTERED, try_each_size, NULL },
	{ "dgram/send-data", LINK_DGRAM, OP_SEND, WITH_DATA, try_each_size, NULL },
	{ "dgram/send-inject", LINK_DGRAM, OP_SEND, INJECTED, try_each_size, NULL },
	{ "dgram/send-vector", LINK_DGRAM, OP_SEND, VECTORED, try_each_size, NULL },

	{ "kill/rdm", LINK_RDM, OP_WRITE, 0, try_killing, "operations fail when their peer dies" },
	{ "kill/msg", LINK_MSG, OP_WRITE, 0, try_killing, "operations fail when their peer dies" },

	{ "latency/verbs", LINK_VERBS, OP_SEND, 0, measure_latency, NULL },
	{ "latency/msg", LINK_MSG, OP_SEND, 0, measure_latency, NULL },
	{ "latency/rdm", LINK_RDM, OP_SEND, 0, measure_latency, NULL },
	{ "bandwidth/verbs", LINK_VERBS, OP_WRITE, 0, measure_bandwidth, NULL },
	{ "bandwidth/msg", LINK_MSG, OP_WRITE, 0, measure_bandwidth, NULL },
	{ "bandwidth/rdm", LINK_RDM, OP_WRITE, 0, measure_bandwidth, NULL },
	{ 0 },
};

bool check_is_trait(const struct check *check)
{
	return !strncmp(check->id, TRAIT_GROUP, strlen(TRAIT_GROUP));
}

bool check_is_chosen(const struct check *check, const char *pattern)
{
	return !pattern || !fnmatch(pattern, check->id, FNM_LEADING_DIR | FNM_CASEFOLD);
}

int checks_count(const char *pattern)
{
	int count = 0;

	for (const struct check *check = checks; check->id; check++)
		count += check_is_chosen(check, pattern);
	return count;
}

bool checks_share_group(const struct check *a, const struct check *b)
{
	return !strncmp(a->id, b->id, strcspn(a->id, "/") + 1);
}
