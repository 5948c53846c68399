/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The set-up that all client and server programs share: one endpoint, joined to one peer.
 *
 * The two sides move in steps. A step is ft_prepare(), any receives that it needs, ft_start(), and
 * then its transfers. No message leaves before its receive is posted, which iWARP requires.
 */
#ifndef FT_LINK_H
#define FT_LINK_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "common/options.h"
#include "common/report.h"

/* Both buffers are this much longer than the largest transfer, to catch an overrun. */
enum { FT_GUARD = 64 };

/* Makes a call that posts work, again while the provider is busy. */
#define FT_POST(link, call) \
	do { \
		double post_deadline = ft_deadline(); \
		while (ft_is_busy(link, call, #call, post_deadline)) \
			; \
	} while (0)

/* Its address is the context of a call. */
struct ft_operation {
	struct fi_context2 context;
	bool done;
	struct fi_cq_tagged_entry entry;
};

struct ft_buffer {
	uint8_t *bytes;
	struct fid_mr *mr;
};

struct ft_window {
	uint64_t address, key;
};

/* What each side tells the other at every step. */
struct ft_control {
	struct ft_window source, target;
	uint64_t step, size, iterations;
	char program[16];
	char name[FI_NAME_MAX];
};

struct ft_link {
	struct ft_options options;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_eq *eq;
	struct fid_pep *listener;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t peer;

	/* Data always flows from one side's source to the other's target. */
	struct ft_buffer source, target;
	struct ft_window peer_source, peer_target;
	/* Do not vary how a buffer is given: always in one piece, and with its descriptor. */
	bool plain_buffers;

	struct ft_buffer controls;
	struct ft_control *said, *heard;
	struct ft_operation hearing;
	/* Takes the completions that have no context: a peer's write with CQ data. */
	struct ft_operation notice;
};

/* Connects, with the capabilities named besides FI_MSG, and prints the provider and device. */
void ft_open(struct ft_link *link, uint64_t caps);
void ft_close(struct ft_link *link);

void ft_prepare(struct ft_link *link);
void ft_start(struct ft_link *link);
/* An empty step. After it, the peer's earlier writes are visible. */
void ft_barrier(struct ft_link *link);

/* Posts the receive for the next control message. Only the set-up needs to. */
void ft_expect_control(struct ft_link *link);

/* Waits for the completion, and leaves the operation ready for another call. */
void ft_wait(struct ft_link *link, struct ft_operation *operation);

double ft_deadline(void);
bool ft_is_busy(struct ft_link *link, long result, const char *call, double deadline);

#endif
