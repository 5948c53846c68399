// SPDX-License-Identifier: BSD-2-Clause
/* A peer in another process, with other settings, that is stopped or killed while we only wait. */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../rdm/request.h"

enum { TIMEOUT_MS = 2000 };

static struct board {
	union name parent, child;
	atomic_bool parent_named, child_named;
	int helper_pipe[2];
} * board;

static struct options waiting(void)
{
	return (struct options){ FI_MSG | (endpoint_type == FI_EP_RDM ? FI_DIRECTED_RECV : 0),
				 .wait = FI_WAIT_FD };
}

/* It has copies of all descriptors, and lives until the test's end closes the pipe. */
static void fork_helper(int pipe_end)
{
	if (!fork())
		_exit(poll(&(struct pollfd){ pipe_end, POLLIN, 0 }, 1, 2 * PATIENCE_MS) < 0);
}

/* Greets its parent, and answers each message with a small one. */
static void answer(int unused)
{
	must(setenv("FI_IBX_PEER_TIMEOUT", "1h", true));
	must(setenv("FI_IBX_UNEXPECTED_LIMIT", "0", true));
	open_side(&far, waiting());
	UNTIL(board->parent_named)
		;
	if (endpoint_type == FI_EP_RDM) {
		open_endpoint(&far, NULL);
		check_eq(fi_av_insert(far.av, &board->parent, 1, &far.peer, 0, NULL), 1);
		board->child = name_of(&far.ep->fid);
		board->child_named = true;
	} else {
		dial(&far, board->parent, NULL, 0);
		expect_event(&far, FI_CONNECTED, &far.ep->fid);
	}
	if (board->helper_pipe[0]) {
		must(close(board->helper_pipe[1]));
		fork_helper(board->helper_pipe[0]);
	}
	for (int i = 0; i < 3; i++) {
		post(&far, RECV, LARGE, .id = 1);
		post(&far, INJECT, SMALL);
		expect_done(far.rx, 1);
	}
}

static pid_t meet_child_that_forks(enum fi_ep_type type, bool forks)
{
	pid_t child;

	endpoint_type = type;
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(board != MAP_FAILED);
	if (forks)
		must(pipe(board->helper_pipe));
	child = start_child(answer, 0);
	must(setenv("FI_IBX_PEER_TIMEOUT", "2s", true));
	open_side(&near, waiting());
	if (type == FI_EP_RDM)
		open_endpoint(&near, NULL);
	board->parent = type == FI_EP_RDM ? name_of(&near.ep->fid) : start_listening(&near);
	board->parent_named = true;
	if (type == FI_EP_RDM) {
		UNTIL(board->child_named)
			;
		check_eq(fi_av_insert(near.av, &board->child, 1, &near.peer, 0, NULL), 1);
	} else {
		take_request(&near);
	}
	post(&near, RECV, SMALL, .id = 1);
	if (type == FI_EP_MSG) {
		must(fi_accept(near.ep, NULL, 0));
		expect_event(&near, FI_CONNECTED, &near.ep->fid);
	}
	expect_done(near.rx, 1);
	return child;
}

static pid_t meet_child(enum fi_ep_type type)
{
	return meet_child_that_forks(type, false);
}

static ssize_t sleep_on_receives(int milliseconds)
{
	struct fi_cq_tagged_entry entry;

	return fi_cq_sread(near.rx, &entry, 1, NULL, milliseconds);
}

static void end_child(pid_t child)
{
	must(kill(child, SIGKILL));
	check(WIFSIGNALED(reap(child)));
}

static void outwait_stopped_child(enum fi_ep_type type)
{
	pid_t child = meet_child(type);

	post(&near, RECV, SMALL, .id = 2);
	expect_nothing(&near);
	must(kill(child, SIGSTOP));
	check_eq(waitpid(child, NULL, WUNTRACED), child);
	post(&near, SEND, LARGE, .id = 3);
	check_eq(sleep_on_receives(TIMEOUT_MS * 3 / 2), -FI_EAGAIN);
	must(kill(child, SIGCONT));
	expect_done(near.tx, 3);
	expect_done(near.rx, 2);
	end_child(child);
}

TEST(stopped_peer, is_not_declared_dead_on_msg)
{
	outwait_stopped_child(FI_EP_MSG);
}

TEST(stopped_peer, is_not_declared_dead_on_rdm)
{
	outwait_stopped_child(FI_EP_RDM);
}

TEST(killed_peer, ends_the_receives_of_a_sleeper_that_reads_no_event_queue)
{
	pid_t child = meet_child(FI_EP_MSG);

	post(&near, RECV, SMALL, .id = 2);
	end_child(child);
	check_eq(sleep_on_receives(PATIENCE_MS), -FI_EAVAIL);
	expect_error(near.rx, 2, FI_ECANCELED);
	expect_event(&near, FI_SHUTDOWN, &near.ep->fid);
}

TEST(killed_peer, ends_the_receives_of_an_application_that_polls_slowly)
{
	pid_t child = meet_child(FI_EP_MSG);

	post(&near, RECV, SMALL, .id = 2);
	end_child(child);
	UNTIL(fi_cq_read(near.rx, NULL, 0) == -FI_EAVAIL)
		sleep_ms(20);
	expect_error(near.rx, 2, FI_ECANCELED);
}

static void lose_child_that_forked(enum fi_ep_type type)
{
	pid_t child = meet_child_that_forks(type, true);

	post(&near, RECV, SMALL, .id = 2);
	end_child(child);
	check_eq(sleep_on_receives(2 * TIMEOUT_MS), -FI_EAVAIL);
	check_eq(next_completion(near.rx).op_context, 2);
}

TEST(killed_peer, is_noticed_on_msg_while_a_child_of_its_lives)
{
	lose_child_that_forked(FI_EP_MSG);
}

TEST(killed_peer, is_noticed_on_rdm_while_a_child_of_its_lives)
{
	lose_child_that_forked(FI_EP_RDM);
}

TEST(killed_peer, fails_a_receive_that_names_it_only_after_the_loss)
{
	pid_t child = meet_child(FI_EP_RDM);

	post(&near, RECV, SMALL, .id = 2);
	end_child(child);
	check(is_loss(next_completion(near.rx).err));
	for (int i = 0; i < 2; i++) {
		post(&near, RECV, SMALL, .id = 3);
		check_eq(sleep_on_receives(PATIENCE_MS), -FI_EAVAIL);
		expect_error(near.rx, 3, FI_ECONNREFUSED);
	}
}
