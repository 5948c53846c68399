// SPDX-License-Identifier: BSD-2-Clause
/* Which transport carries what. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../stress/imports.h"
#include "../survival/log.h"
#include "shm.h"

static void exchange_each_protocol(struct side *one, struct side *other)
{
	FOR_EACH(size, protocol_sizes) {
		exchange(one, other, *size);
		exchange(other, one, *size);
	}
}

static void expect_only_the_device(void)
{
	transports_are_mixed = true;
	exchange_each_protocol(alice, bob);
	check(!sent_by_shm(alice) && !sent_by_shm(bob));
	check_eq(sent_by_device(alice), COUNT(protocol_sizes));
	check_eq(statistics_of(alice->ep).connections_lost, 0);
	expect_connections(1);
	check_eq(count_shm_ends(), 0);
}

SHM_TEST(shm_choice, messages_and_atomics_need_no_queue_pair_and_rma_gets_one)
{
	struct fi_ibx_statistics statistics;

	open_group(2);
	exchange_each_protocol(alice, bob);
	post_atomic(alice, FI_SUM, 1, .id = 1);
	expect_entry(alice->tx, 1, 0);
	check_eq(device_use.queue_pairs_made, 0);
	settle(alice);
	exchange(alice, bob, SMALL);
	check_eq(device_use.queue_pairs_made, 2);
	statistics = statistics_of(alice->ep);
	check(!memcmp(&statistics.sent, &statistics.shm.sent, sizeof(statistics.sent)));
	check_eq(statistics.shm.sent.eager.bytes, 2 * SMALL + MEDIUM);
	check_eq(statistics.shm.sent.pushed.bytes, PUSHED);
	check_eq(statistics.shm.received.rendezvous.bytes, LARGE);
	check(statistics.shm.atomics.count == 1 && statistics.atomics.count == 1);
	check(statistics.shm.connections_made == 1 && statistics.connections_made == 2);
}

SHM_TEST(shm_choice, every_length_that_fits_a_slot_or_a_buffer_arrives)
{
	static const size_t edges[] = { 32, 256, 2048, EAGER_SIZE };

	connect_group(2);
	FOR_EACH(edge, edges)
		for (size_t size = *edge == 32 ? 0 : *edge - 1; size <= *edge + 1; size++) {
			struct request *receive = start_receive(bob, size);

			expect_match(receive, start_send(alice, size));
		}
}

SHM_TEST(shm_choice, the_option_of_either_end_leaves_the_device)
{
	for (int forbidder = 0; forbidder < 2; forbidder++) {
		open_strangers(2);
		close_endpoint(&nodes[forbidder]);
		nodes[forbidder].options.forbids_shm = true;
		open_endpoint(&nodes[forbidder], NULL);
		introduce_all();
		expect_only_the_device();
	}
}

SHM_TEST(shm_choice, that_of_a_scalable_endpoint_holds_for_its_contexts)
{
	open_group(2, .contexts = 1, .forbids_shm = true);
	expect_only_the_device();
}

static int permit(const void *value, size_t size)
{
	return fi_setopt(&alice->ep->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED, value,
			 size);
}

static bool is_permitted(void)
{
	size_t size = 8;
	bool value;

	must(fi_getopt(&alice->ep->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED, &value,
		       &size));
	check_eq(size, sizeof(value));
	return value;
}

SHM_TEST(shm_choice, the_option_is_a_bool_that_is_set_before_the_endpoint_is_enabled)
{
	open_strangers(1);
	check_eq(permit(&(bool){ false }, sizeof(bool)), -FI_EOPBADSTATE);
	check(is_permitted());
	close_endpoint(alice);
	create_endpoint(alice, NULL);
	check_eq(permit(&(int){ 0 }, sizeof(int)), -FI_EINVAL);
	check_eq(permit(NULL, sizeof(bool)), -FI_EINVAL);
	must(permit(&(bool){ false }, sizeof(bool)));
	check(!is_permitted());
}

SHM_TEST(shm_choice, one_receive_matches_local_and_remote_senders_in_the_order_of_their_messages)
{
	struct request *sends[4];

	transports_are_mixed = true;
	open_strangers(3);
	close_endpoint(bob);
	bob->options.forbids_shm = true;
	open_endpoint(bob, NULL);
	introduce_all();
	for (size_t i = 0; i < COUNT(sends); i++) {
		struct side *sender = i % 2 ? bob : carol;

		sends[i] = start_send(sender, protocol_sizes[i], 7, .peer = alice);
		exchange(sender, alice, 0);
	}
	FOR_EACH(send, sends)
		expect_match(start_receive(alice, LARGE, 7), *send);
	check(!sent_by_shm(bob) && !sent_by_device(carol));
}

SHM_TEST(shm_choice, without_rc_another_host_is_refused_with_the_cause_and_rma_still_works)
{
	union name elsewhere;

	must(setenv("FI_IBX_TRANSPORTS", "shm", true));
	capture_log("warn");
	open_group(2);
	exchange_each_protocol(alice, bob);
	settle(alice);
	elsewhere = name_of(&bob->ep->fid);
	/* For documentation, and so no host's. Nothing is sent there. */
	check_eq(inet_pton(AF_INET, "198.51.100.1", &elsewhere.in.sin_addr), 1);
	insert_name(alice, carol, elsewhere);
	device_use.failing_step = 1;
	expect_failure(start_send(alice, SMALL, .peer = carol), FI_EHOSTUNREACH);
	check(strstr(take_log(), "FI_IBX_TRANSPORTS leaves out rc") && device_use.failing_step);
	close_endpoint(bob);
	linger();
	expect_failure(start_send(alice, SMALL), FI_ECONNREFUSED);

	bob->options.forbids_shm = true;
	create_endpoint(bob, NULL);
	bind_endpoint(bob);
	check_eq(fi_enable(bob->ep), -FI_EOPNOTSUPP);
}

STAND_IN(uid_t, geteuid, (void))
{
	return next_geteuid() + 1;
}

SHM_TEST(shm_choice, another_user_is_reached_through_the_device)
{
	check(DIVERT(geteuid));
	open_group(2);
	expect_only_the_device();
}

SHM_TEST(shm_choice, so_is_a_peer_that_may_not_have_so_large_a_file)
{
	open_group(2);
	/* The device's own files are smaller. */
	must(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 15 << 20, 15 << 20 }));
	expect_only_the_device();
}

static atomic_int refusals;

STAND_IN(int, connect, (int fd, const struct sockaddr *address, socklen_t size))
{
	errno = ECONNREFUSED;
	return address->sa_family == AF_UNIX && refusals-- > 0 ? -1 :
								 next_connect(fd, address, size);
}

SHM_TEST(shm_choice, a_peer_that_starts_to_listen_between_the_two_attempts_gets_shared_memory)
{
	struct request *sends[3];

	/* Its own name, and the wildcard. */
	refusals = 2;
	check(DIVERT(connect));
	open_group(2);
	FOR_EACH(send, sends)
		*send = start_send(alice, protocol_sizes[send - sends]);
	FOR_EACH(send, sends)
		expect_match(start_receive(bob, LARGE), *send);
	check(refusals < 0 && !sent_by_device(alice) && sent_by_shm(alice) == COUNT(sends));
}

SHM_TEST(shm_choice, the_choice_is_made_afresh_for_a_peer_that_has_restarted)
{
	transports_are_mixed = true;
	open_group(2);
	for (int round = 0; round < 4; round++) {
		uint64_t before = sent_by_shm(alice);
		union name name = close_endpoint(bob);

		bob->options.forbids_shm = round % 2;
		reopen_endpoint(bob, name);
		expect_connections(0);
		exchange(alice, bob, SMALL);
		check_eq(sent_by_shm(alice) - before, !bob->options.forbids_shm);
	}
}

SHM_TEST(shm_choice, the_last_quarter_of_the_descriptors_is_left_to_the_application)
{
	enum { LIMIT = 512 };
	int last;

	open_group(2);
	must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, LIMIT }));
	do
		last = open("/", O_PATH);
	while (last >= 0 && last < LIMIT / 4 * 3);
	expect_only_the_device();
}

static void (*on_accept)(int fd);

STAND_IN(int, accept4, (int fd, struct sockaddr *address, socklen_t *size, int flags))
{
	errno = EMFILE;
	fd = refusals ? -1 : next_accept4(fd, address, size, flags);
	if (fd >= 0 && on_accept)
		on_accept(fd);
	return fd;
}

static pthread_t forker;
static int accepted;

static void *fork_and_look(void *unused)
{
	struct stat status;
	pid_t child = fork();

	if (!child)
		_exit(!fstat(accepted, &status) && S_ISSOCK(status.st_mode));
	must(reap(child));
	return NULL;
}

static void fork_meanwhile(int fd)
{
	on_accept = NULL;
	accepted = fd;
	must(pthread_create(&forker, NULL, fork_and_look, NULL));
	sleep_ms(100);
}

/* Its copy would hide its parent's death from the peer. */
SHM_TEST(shm_choice, the_child_of_a_fork_does_not_get_a_socket_that_has_just_been_accepted)
{
	turn_background_off();
	on_accept = fork_meanwhile;
	check(DIVERT(accept4));
	open_group(2);
	exchange(alice, bob, SMALL);
	must(pthread_join(forker, NULL));
	check_eq(sent_by_shm(alice), 1);
}

SHM_TEST(shm_choice, a_listener_without_descriptors_keeps_nobody_waiting_and_later_listens_again)
{
	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	transports_are_mixed = true;
	refusals = 1;
	check(DIVERT(accept4));
	open_group(3);
	exchange(alice, bob, SMALL);
	check_eq(sent_by_device(alice), 1);
	refusals = 0;
	collect_for(300);
	exchange(carol, bob, SMALL);
	check_eq(sent_by_shm(carol), 1);
}

static atomic_int greetings;

static bool let_every_fourth_go(void)
{
	return refusals++ % 4 == 3;
}

static bool (*lets_greeting_go)(void) = let_every_fourth_go;
static void (*on_greeting)(void);

STAND_IN(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags))
{
	ssize_t ret;

	greetings++;
	errno = ETOOMANYREFS;
	if (!lets_greeting_go())
		return -1;
	ret = next_sendmsg(fd, message, flags);
	if (on_greeting)
		on_greeting();
	return ret;
}

SHM_TEST(shm_choice, a_greeting_waits_while_too_many_descriptors_are_on_their_way)
{
	check(DIVERT(sendmsg));
	open_group(2);
	exchange_each_protocol(alice, bob);
	check(refusals >= 8 && !sent_by_device(alice));
}

static bool let_no_answer_go(void)
{
	return greetings == 1 || on_greeting;
}

static void let_alice_hear_it(void)
{
	on_greeting = NULL;
	for (int i = 0; i < QUIET_MS; i++, sleep_ms(1))
		drive(alice);
}

/* The poll that gives the answer up finds room for it too. */
SHM_TEST(shm_choice, an_answer_that_has_been_given_up_is_not_sent_after_all)
{
	struct request *send, *receive;

	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	turn_background_off();
	transports_are_mixed = true;
	lets_greeting_go = let_no_answer_go;
	open_group(2);
	check(DIVERT(sendmsg));
	receive = start_receive(bob, LARGE, .peer = alice);
	send = start_send(alice, LARGE);
	UNTIL(greetings > 1)
		collect();
	sleep_ms(1300);
	on_greeting = let_alice_hear_it;
	for (int i = 0; i < QUIET_MS; i++)
		collect_from(bob);
	on_greeting = NULL;
	lets_greeting_go = let_every_fourth_go;
	expect_match(receive, send);
	check(!statistics_of(alice->ep).connections_lost &&
	      !statistics_of(bob->ep).connections_lost);
}

SHM_TEST(shm_choice, no_descriptor_waits_for_a_stopped_peer_however_often_it_is_dialled)
{
	int descriptors;

	must(setenv("FI_IBX_CONNECT_TIMEOUT", "1s", true));
	must(setenv("FI_IBX_PEER_TIMEOUT", "1s", true));
	turn_background_off();
	check(DIVERT(sendmsg));
	open_group(3);
	exchange(alice, carol, 0);
	pause_node(bob);
	greetings = 0;
	descriptors = count_descriptors();
	expect_failure(start_send(alice, SMALL), FI_ETIMEDOUT);
	check_eq(greetings, 0);
	check_eq(count_descriptors(), descriptors);
}
