// SPDX-License-Identifier: BSD-2-Clause
/* Completions, and the control messages that keep the two sides in step. Every wait is bounded. */
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#include "common/link.h"

enum { PATIENCE_SECONDS = 60 };

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

double ft_deadline(void)
{
	return seconds() + PATIENCE_SECONDS;
}

static __attribute__((noreturn)) void fail_with_entry(struct fid_cq *cq)
{
	struct fi_cq_err_entry error = { 0 };

	FT_TRY(fi_cq_readerr(cq, &error, 0));
	ft_fail("an operation failed: %s (%s)", fi_strerror(error.err),
		fi_cq_strerror(cq, error.prov_errno, error.err_data, NULL, 0));
}

static void progress(struct ft_link *link, double deadline)
{
	struct fi_cq_tagged_entry entry;
	struct ft_operation *operation;
	long count = fi_cq_read(link->cq, &entry, 1);

	if (count == -FI_EAGAIN) {
		if (seconds() > deadline)
			ft_fail("nothing came from the peer in %d seconds", PATIENCE_SECONDS);
		sched_yield();
		return;
	}
	if (count == -FI_EAVAIL)
		fail_with_entry(link->cq);
	ft_check_result(count, "fi_cq_read");
	operation = entry.op_context ? entry.op_context : &link->notice;
	if (operation->done)
		ft_fail("an operation completed twice");
	operation->done = true;
	operation->entry = entry;
}

bool ft_is_busy(struct ft_link *link, long result, const char *call, double deadline)
{
	if (result != -FI_EAGAIN) {
		ft_check_result(result, call);
		return false;
	}
	progress(link, deadline);
	return true;
}

void ft_wait(struct ft_link *link, struct ft_operation *operation)
{
	double deadline = ft_deadline();

	while (!operation->done)
		progress(link, deadline);
	operation->done = false;
}

void ft_expect_control(struct ft_link *link)
{
	FT_POST(link, fi_recv(link->ep, link->heard, sizeof(*link->heard),
			      fi_mr_desc(link->controls.mr), FI_ADDR_UNSPEC, &link->hearing));
}

static void hear(struct ft_link *link)
{
	const struct ft_control *ours = link->said, *theirs = link->heard;

	ft_wait(link, &link->hearing);
	if (memcmp(theirs->program, ours->program, sizeof(ours->program)) != 0 ||
	    theirs->size != ours->size || theirs->iterations != ours->iterations)
		ft_fail("the peer runs another program, or has another -S or -I");
	if (theirs->step != ours->step)
		ft_fail("the peer is at step %" PRIu64 ", not %" PRIu64, theirs->step, ours->step);
	link->peer_source = theirs->source;
	link->peer_target = theirs->target;
}

/* The client speaks first, and the server always has a receive posted for that. */
void ft_prepare(struct ft_link *link)
{
	link->said->step++;
	if (link->options.server)
		ft_expect_control(link);
	else
		hear(link);
}

void ft_start(struct ft_link *link)
{
	struct ft_operation saying = { 0 };

	if (!link->options.server)
		ft_expect_control(link);
	FT_POST(link, fi_send(link->ep, link->said, sizeof(*link->said),
			      fi_mr_desc(link->controls.mr), link->peer, &saying));
	ft_wait(link, &saying);
	if (link->options.server)
		hear(link);
}

void ft_barrier(struct ft_link *link)
{
	ft_prepare(link);
	ft_start(link);
}
