// SPDX-License-Identifier: BSD-2-Clause
/* Peers in other processes, which stop, die and hide. */
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../stress/imports.h"
#include "../stress/process.h"
#include "shm.h"

enum { STREAM_TAG = 1, LAST_TAG };

/* The child is `carol` to its parent, whose `alice` is `bob` to it. */
static struct {
	union name parent, child;
	atomic_int parent_step, child_step;
} * board;

static void *open_in_child(void *unused)
{
	open_strangers(1);
	return NULL;
}

static void meet_parent(void)
{
	UNTIL(board->parent_step)
		;
	insert_name(alice, bob, board->parent);
	board->child = name_of(&alice->ep->fid);
	board->child_step = 1;
}

static pid_t meet_child(void (*body)(int arg), int arg)
{
	pid_t child;

	turn_background_off();
	board = share_memory(sizeof(*board));
	child = start_child(body, arg);
	connect_group(2, .wait = FI_WAIT_FD);
	board->parent = name_of(&alice->ep->fid);
	board->parent_step = 1;
	UNTIL(board->child_step)
		;
	insert_name(alice, carol, board->child);
	return child;
}

static void greet_parent(void)
{
	meet_parent();
	expect_sent(start_send(alice, 0, .peer = bob, .flags = FI_DELIVERY_COMPLETE));
}

static void await_step(atomic_int *step, int number)
{
	UNTIL(*step >= number)
		collect();
}

static void *greet_in_thread(void *unused)
{
	open_in_child(NULL);
	greet_parent();
	return NULL;
}

static void greet_then_sleep(int in_thread)
{
	pthread_t thread;

	if (in_thread) {
		must(pthread_create(&thread, NULL, greet_in_thread, NULL));
		must(pthread_join(thread, NULL));
	} else {
		greet_in_thread(NULL);
	}
	board->child_step = 2;
	pause();
}

static void send_before_and_after_death(bool in_thread)
{
	pid_t child = meet_child(greet_then_sleep, in_thread);
	struct request *after;

	await_step(&board->child_step, 2);
	exchange(bob, alice, 0);
	expect_sent(start_send(alice, SMALL, .peer = carol));
	kill_child(child);
	/* There is no poll in between, which might have told of it. */
	after = make_send(alice, (struct request){ SMALL, .peer = carol });
	must(try_request(after));
	expect_lost(after);
}

SHM_TEST(shm_death, fails_the_very_next_send)
{
	send_before_and_after_death(false);
}

SHM_TEST(shm_death, is_told_from_the_end_of_the_thread_that_opened_the_endpoint)
{
	send_before_and_after_death(true);
}

static void send_and_die(int unused)
{
	open_in_child(NULL);
	meet_parent();
	/* The parent accepts, and makes no further call. */
	expect_sent(start_send(alice, PUSHED, LAST_TAG, .peer = bob));
	raise(SIGKILL);
}

SHM_TEST(shm_death, loses_no_message_though_the_first_is_read_only_afterwards)
{
	pid_t child = meet_child(send_and_die, 0);
	struct request *receive = start_receive(alice, PUSHED, LAST_TAG, .peer = carol);

	UNTIL(count_shm_ends() == 3)
		fi_trywait(alice->fabric, &(struct fid *){ &alice->rx->fid }, 1);
	check(WIFSIGNALED(reap(child)));
	check(!await(receive)->entry.err && receive->entry.len == PUSHED);
	expect_connections(1);
}

/* So none outlasts its process, and the size of /dev/shm does not matter. */
SHM_TEST(shm_death, can_leave_no_file_since_the_shared_memory_is_in_memfds)
{
	char line[512];
	int found = 0;
	FILE *maps;

	connect_group(2);
	check((maps = fopen("/proc/self/maps", "r")));
	while (fgets(line, sizeof(line), maps)) {
		/* Criterion's own is private, and the device's is not in /dev/shm. */
		check_that(!strstr(line, "/dev/shm") || strstr(line, " rw-p "), "%s", line);
		found += strstr(line, " /memfd:ibx-arena (deleted)") != NULL;
	}
	must(fclose(maps));
	check(found >= 4);
}

static void stream(int unused)
{
	static uint64_t words[EAGER_SIZE / sizeof(uint64_t)];
	static const size_t sizes[] = { 8, 8, 200, 8, EAGER_SIZE };

	open_in_child(NULL);
	greet_parent();
	for (int64_t end = now_ms() + 4 * PATIENCE_MS; now_ms() < end;) {
		size_t size = sizes[*words % COUNT(sizes)];

		words[size / sizeof(*words) - 1] = *words;
		*words += !fi_tinject(alice->ep, words, size, address_of(alice, bob), STREAM_TAG);
	}
}

/* Takes what has come of the stream, up to a limit, and checks that each message is whole. */
static void take_stream(uint64_t *count)
{
	for (int i = 0; i < 100; i++) {
		struct request *peek = await(start_receive(alice, 0, STREAM_TAG, .flags = FI_PEEK));
		const uint64_t *words;

		if (peek->entry.err)
			return;
		words = (void *)await(start_receive(alice, peek->entry.len, STREAM_TAG))->received;
		check(*words == *count && words[peek->entry.len / sizeof(*words) - 1] == *count);
		++*count;
	}
}

SHM_TEST(shm_stopped, a_sender_at_any_moment_stalls_no_other_and_leaves_no_half_message)
{
	pid_t child = meet_child(stream, 0);
	uint64_t seed = 0, count = 0;
	int status;

	for (int round = 0; round < (int)scaled(100, 10); round++) {
		take_stream(&count);
		for (uint32_t turns = draw(&seed, 50); turns--;)
			drive(alice);
		must(kill(child, SIGSTOP));
		check(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
		exchange(bob, alice, protocol_sizes[round % 4]);
		exchange(alice, bob, protocol_sizes[round % 4]);
		must(kill(child, SIGCONT));
	}
	UNTIL(count)
		take_stream(&count);
	kill_child(child);
	take_stream(&count);
	exchange(bob, alice, LARGE);
}

STAND_IN(ssize_t, send, (int fd, const void *bytes, size_t size, int flags))
{
	if (board->parent_step == 2)
		raise(SIGSTOP);
	return next_send(fd, bytes, size, flags);
}

static void stop_before_waking(int unused)
{
	check(DIVERT(send));
	open_in_child(NULL);
	greet_parent();
	board->child_step = 2;
	UNTIL(board->parent_step == 2)
		;
	start_send(alice, SMALL, .peer = bob, .form = INJECTED);
}

SHM_TEST(shm_stopped, one_that_has_rung_and_not_yet_woken_a_sleeper_keeps_no_other_from_it)
{
	pid_t child = meet_child(stop_before_waking, 0);
	int fd, status;

	await_step(&board->child_step, 2);
	must(fi_control(&alice->rx->fid, FI_GETWAIT, &fd));
	UNTIL(!fi_trywait(alice->fabric, &(struct fid *){ &alice->rx->fid }, 1))
		collect();
	board->parent_step = 2;
	check(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	start_send(bob, SMALL, .form = INJECTED);
	check_eq(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, 0), 1);
	kill_child(child);
}

static void echo(int unused)
{
	struct request *receive;

	open_in_child(NULL);
	meet_parent();
	receive = await(start_receive(alice, LARGE));
	must(receive->entry.err);
	must(fi_tsend(alice->ep, receive->received, LARGE, NULL, address_of(alice, bob), 0, NULL));
	expect_entry(alice->tx, 0, 0);
	close_group();
}

static void write_map(const char *path, unsigned int id)
{
	FILE *map = fopen(path, "w");

	check(map && fprintf(map, "%u %u 1", id, id) > 0 && !fclose(map));
}

/* In the namespace its parent has no number, and its own is another process's outside. */
static void echo_in_pid_namespace(int unused)
{
	uid_t user = geteuid();

	if (unshare(CLONE_NEWPID)) {
		must(unshare(CLONE_NEWUSER | CLONE_NEWPID));
		write_map("/proc/self/uid_map", user);
	}
	must(reap(start_child(echo, 0)));
	/* The namespace has ended, and could start no process for the check for leaks. */
	_exit(0);
}

SHM_TEST(shm_hidden, a_peer_in_another_pid_namespace_gets_and_gives_large_messages)
{
	pid_t child = meet_child(echo_in_pid_namespace, 0);
	struct request *receive = start_receive(alice, LARGE, .peer = carol);
	struct request *send = start_send(alice, LARGE, .peer = carol);

	expect_match(receive, send);
	check(!sent_by_device(alice));
	must(reap(child));
}
