// SPDX-License-Identifier: BSD-2-Clause
/*
 * The whole length of a write with CQ data that takes several requests. The target's device tells
 * it only of the last, so the writer first leaves a note in the target's *mailbox*.
 * docs/protocol.md specifies that.
 */
#pragma once

#include <infiniband/verbs.h>

#include "verbs/flush_word.h"

struct ibx_msg_endpoint;

/* Both are little-endian. */
struct ibx_length_note {
	/* The write is the connection's this-manieth to take a receive, from 1. */
	uint32_t serial;
	uint32_t size;
};

struct ibx_mailbox {
	/* It is the connection's flush word too. One that is 0 has no mailbox behind it. */
	uint64_t note_count;
	struct ibx_length_note notes[];
};

struct ibx_lengths {
	/* Ours. NULL where no write with CQ data can arrive. */
	struct ibx_mailbox *mailbox;
	struct ibv_mr *mr;
	/* The peer can write the mailbox's own. */
	uint32_t note_count;
	/* Our writes with CQ data, and the send queue's head after the read of the peer's count. */
	uint32_t data_writes;
	uint64_t asked_at;
};

int ibx_lengths_open(struct ibx_msg_endpoint *ep);
void ibx_lengths_close(struct ibx_lengths *lengths);

/* What the endpoint's hello gives for its flush word. */
struct ibx_flush_word ibx_lengths_flush_word(const struct ibx_msg_endpoint *ep);

/*
 * Makes the request that has to go before the next write. Returns 1, 0 if the peer has no mailbox,
 * or an error. That is -FI_EAGAIN until the size of the mailbox has been read.
 */
int ibx_lengths_make_note(struct ibx_msg_endpoint *ep, struct ibv_send_wr *request,
			  struct ibv_sge *sge, size_t size);

/* The length of the write that took the latest receive, whose last request had this one. */
size_t ibx_lengths_take(struct ibx_msg_endpoint *ep, size_t size);
