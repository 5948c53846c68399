/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die, stop and fork; many connections; many threads; and a system that says no. */
#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device.h"
#include "sanitizers.h"

TestSuite(processes, .init = be_quiet, .fini = close_ends, .timeout = 120);

static const struct shape plain;

static void receive_and_idle(void)
{
	for (int i = 0; i < DEPTH; i++)
		must(!post_receive(&near, 0, 20000));
	must(!perform(&near, IBV_WR_SEND, 0, 0));
	stay_idle();
}

static pid_t connect_receiver(void)
{
	pid_t child = connect_child(plain, receive_and_idle);

	must(!post_receive(&near, 0, 0) && !next_completion(&near).status);
	return child;
}

Test(processes, a_killed_peer_acknowledges_nothing_more)
{
	kill_child(connect_receiver());
	must(!post(&near, IBV_WR_SEND, 0, 8) && !post(&near, IBV_WR_RDMA_WRITE, 0, 8));
	cr_assert_eq(next_completion(&near).status, IBV_WC_RETRY_EXC_ERR);
	cr_assert_eq(next_completion(&near).status, IBV_WC_WR_FLUSH_ERR);
}

Test(processes, a_send_that_waits_for_a_receive_fails_when_the_peer_dies)
{
	pid_t child = connect_child(plain, stay_idle);

	must(!post(&near, IBV_WR_SEND, 0, 8));
	cr_assert(has_no_completion(&near));
	kill_child(child);
	cr_assert_eq(next_completion(&near).status, IBV_WC_RETRY_EXC_ERR);
}

Test(processes, a_stopped_peer_still_acknowledges)
{
	pid_t child = connect_receiver();
	int status;

	/* Long enough for the child to finish its own send, and let go of every lock. */
	must(has_no_completion(&near));
	must(!kill(child, SIGSTOP) && waitpid(child, &status, WUNTRACED) == child);
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, 8), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, 20000), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 20000), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_READ, 0, 8), IBV_WC_SUCCESS);
	cr_assert_eq(perform(&near, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8), IBV_WC_SUCCESS);
	cr_assert_not(is_readable(near.events->fd, 20));
	kill_child(child);
}

static int count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	int count = 0;

	must(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

/* Sanitizers add their own private memory, so only the device's shared memory is counted. */
static long shared_kilobytes(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[256];
	long kilobytes = -1;

	must(status);
	while (fgets(line, sizeof(line), status)) {
		if (!strncmp(line, "RssShmem:", 9))
			kilobytes = strtol(line + 9, NULL, 10);
	}
	must(!fclose(status) && kilobytes >= 0);
	return kilobytes;
}

enum { SLOTS = 1024, SLOT_SIZE = 12288, SENDERS = 2 };

static uint32_t message_size(uint32_t number)
{
	static const uint32_t sizes[] = { 8, 64, 200, 8, 3000, 16, 8, SLOT_SIZE };

	return sizes[number % 8];
}

/* Each message starts and ends with its number. */
static void send_numbers(void)
{
	/* Until the receiver has shortened its RNR timer. */
	must(!raise(SIGSTOP));
	for (uint32_t number = 0; number < UINT32_MAX; number++) {
		uint32_t size = message_size(number);

		memcpy(near.buffer, &number, sizeof(number));
		memcpy(near.buffer + size - sizeof(number), &number, sizeof(number));
		must(!perform(&near, IBV_WR_SEND, 0, size));
	}
}

struct sender {
	struct child child;
	struct end end;
	uint32_t received;
};

/* Receives complete in the order of their posts, so a lost or repeated one shows at once. */
static void check_message(struct sender *senders, struct ibv_wc wc)
{
	static uint32_t slot;
	struct sender *sender = &senders[wc.qp_num == senders[1].end.qp->qp_num];
	const uint8_t *message = far.buffer + wc.wr_id;
	uint32_t number = sender->received++;

	must(!wc.status && wc.wr_id == slot++ % SLOTS * SLOT_SIZE);
	must(wc.byte_len == message_size(number) && !memcmp(message, &number, sizeof(number)));
	must(!memcmp(message + wc.byte_len - sizeof(number), &number, sizeof(number)));
	must(!post_receive(&far, wc.wr_id, SLOT_SIZE));
}

static void serve_and_kill_senders(uint32_t messages)
{
	struct sender senders[SENDERS] = { 0 };
	struct ibv_wc wc;

	for (int i = 0; i < SENDERS; i++)
		senders[i].child = fork_child(plain, send_numbers);
	for (int i = 0; i < SENDERS; i++) {
		release_child(senders[i].child, rdma_get_src_port(listener.id));
		accept_into(&senders[i].end, &far);
		await_connection(&senders[i].end, false);
		must(waitpid(senders[i].child.pid, NULL, WUNTRACED) > 0);
	}
	for (int i = 0; i < SENDERS; i++)
		must(!kill(senders[i].child.pid, SIGCONT));
	for (int i = 0; i < SENDERS; i++) {
		for (uint32_t j = 0; j < messages; j++)
			check_message(senders, next_completion(&far));
		kill_child(senders[i].child.pid);
	}
	for (int i = 0; i < SENDERS; i++)
		move_to(senders[i].end.qp, IBV_QPS_ERR);
	while (ibv_poll_cq(far.cq, 1, &wc) > 0)
		check_message(senders, wc);
	for (int i = 0; i < SENDERS; i++)
		close_end(&senders[i].end);
}

/* The service thread lets go of a dead peer a moment after its death. */
static bool descriptors_fall_to(int count)
{
	for (int naps = 0; naps < PATIENCE_MS && count_descriptors() > count; naps++)
		usleep(1000);
	return count_descriptors() <= count;
}

Test(processes, senders_killed_at_any_moment_lose_no_receive_and_leave_nothing)
{
	struct shape shape = { .depth = SLOTS,
			       .cq_size = SLOTS,
			       .buffer_size = SLOTS * SLOT_SIZE,
			       .shared_receives = true };
	int descriptors;
	long kilobytes = 0;

	connect_ends(shape);
	for (int slot = 0; slot < SLOTS; slot++)
		must(!post_receive(&far, slot * SLOT_SIZE, SLOT_SIZE));
	descriptors = count_descriptors();
	for (uint32_t round = 0; round < 100; round++) {
		serve_and_kill_senders(100 + 7 * round);
		must(descriptors_fall_to(descriptors));
		if (round == 50)
			kilobytes = shared_kilobytes();
	}
	cr_assert_leq(shared_kilobytes(), kilobytes + 64);
}

static void send_under_trace(void)
{
	must(!ptrace(PTRACE_TRACEME, 0, NULL, NULL) && !raise(SIGSTOP));
	must(!post(&near, IBV_WR_SEND, 0, 8));
	stay_idle();
}

static void step(pid_t child)
{
	must(!ptrace(PTRACE_SINGLESTEP, child, NULL, NULL) && waitpid(child, NULL, 0) == child);
}

/* Chance would hardly ever kill a sender in the few instructions after its message shows. */
Test(processes, a_sender_killed_just_after_delivering_holds_nobody_up)
{
	connect_ends((struct shape){ .shared_receives = true });
	for (int further = 0; further < 12; further++) {
		struct child child = fork_child(plain, send_under_trace);
		struct end victim = { 0 };
		struct ibv_wc wc;

		must(!post_receive(&far, 0, 8) && !post_receive(&far, 8, 8));
		release_child(child, rdma_get_src_port(listener.id));
		accept_into(&victim, &far);
		must(waitpid(child.pid, NULL, 0) == child.pid);
		for (int steps = 0; !ibv_poll_cq(far.cq, 1, &wc); steps++) {
			must(steps < 1000000);
			step(child.pid);
		}
		for (int steps = 0; steps < further; steps++)
			step(child.pid);
		cr_assert_eq(post(&near, IBV_WR_SEND, 0, 8), 0);
		kill_child(child.pid);
		cr_assert(wc.wr_id == 0 && next_completion(&far).wr_id == 8);
		cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
		close_end(&victim);
	}
}

Test(processes, a_thousand_connections_are_cheap)
{
	enum { CONNECTIONS = 1000 };
	static struct rdma_cm_id *ids[2 * CONNECTIONS];
	struct shape shape = { .depth = 128 };
	struct rdma_conn_param param = parameters(shape);
	struct sockaddr_in address;
	int descriptors;
	long kilobytes;

	connect_ends(shape);
	address = test_address(rdma_get_src_port(listener.id));
	descriptors = count_descriptors();
	kilobytes = shared_kilobytes();
	for (int i = 0; i < CONNECTIONS; i++) {
		struct ibv_qp_init_attr attributes = qp_attributes(&near, shape);

		must(!rdma_create_id(near.events, &ids[i], NULL, RDMA_PS_TCP));
		must(!rdma_resolve_addr(ids[i], NULL, (struct sockaddr *)&address, PATIENCE_MS));
		skip_event(near.events, RDMA_CM_EVENT_ADDR_RESOLVED);
		must(!rdma_resolve_route(ids[i], PATIENCE_MS));
		skip_event(near.events, RDMA_CM_EVENT_ROUTE_RESOLVED);
		must(!rdma_create_qp(ids[i], near.pd, &attributes) &&
		     !rdma_connect(ids[i], &param));
	}
	for (int i = CONNECTIONS; i < 2 * CONNECTIONS; i++) {
		struct rdma_cm_event *event =
			take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST);
		struct ibv_qp_init_attr attributes = qp_attributes(&far, shape);

		ids[i] = event->id;
		rdma_ack_cm_event(event);
		must(!rdma_create_qp(ids[i], far.pd, &attributes) && !rdma_accept(ids[i], &param));
	}
	for (int i = 0; i < CONNECTIONS; i++) {
		struct end from = near, to = far;

		skip_event(near.events, RDMA_CM_EVENT_ESTABLISHED);
		from.qp = ids[i]->qp;
		to.qp = ids[CONNECTIONS + i]->qp;
		must(!post_receive(&to, 0, 8) && !perform(&from, IBV_WR_SEND, 0, 8));
		must(next_completion(&to).qp_num == to.qp->qp_num);
	}
	cr_assert_lt(count_descriptors() - descriptors, CONNECTIONS / 20);
	cr_assert_lt(shared_kilobytes() - kilobytes, 2 * CONNECTIONS * 8);
	for (int i = 0; i < 2 * CONNECTIONS; i++)
		rdma_destroy_ep(ids[i]);
}

enum { THREADS = 3, PER_THREAD = 5000 };

/* Sends unique numbers, and adds up whichever ones it happens to poll. */
static void *exchange_numbers(void *argument)
{
	uint64_t *sum = argument, first = *sum;

	*sum = 0;
	for (uint64_t number = first; number < first + PER_THREAD; number++) {
		struct request request;
		struct ibv_wc wc;

		prepare(&request, &near, IBV_WR_SEND, 0, sizeof(number));
		request.sge.addr = (uintptr_t)&number;
		request.wr.send_flags |= IBV_SEND_INLINE;
		must(!submit(&near, &request) && !next_completion(&near).status);
		wc = next_completion(&far);
		*sum += *(uint64_t *)(far.buffer + wc.wr_id);
		must(!wc.status && !post_receive(&far, wc.wr_id, sizeof(number)));
	}
	return NULL;
}

Test(processes, threads_share_queue_pairs_and_completion_queues)
{
	uint64_t sums[THREADS], total = 0, count = THREADS * PER_THREAD;
	pthread_t threads[THREADS];

	connect_ends(plain);
	/* Fewer receives than threads, so that the service thread has to retry as well. */
	must(!post_receive(&far, 0, 8) && !post_receive(&far, 8, 8));
	for (int i = 0; i < THREADS; i++) {
		sums[i] = i * PER_THREAD;
		must(!pthread_create(&threads[i], NULL, exchange_numbers, &sums[i]));
	}
	for (int i = 0; i < THREADS; i++) {
		must(!pthread_join(threads[i], NULL));
		total += sums[i];
	}
	cr_assert_eq(total, count * (count - 1) / 2);
}

static uint64_t tidy_up_the_parents_objects(void)
{
	int error = post(&near, IBV_WR_RDMA_WRITE, 0, 8);

	close_ends();
	connect_ends(plain);
	return error == EIO && !perform(&near, IBV_WR_RDMA_WRITE, 0, 8);
}

Test(processes, a_child_cannot_harm_its_parent_and_can_use_the_device_itself)
{
	connect_ends(plain);
	cr_assert(in_child(tidy_up_the_parents_objects));
	fill(near.buffer, 8, 1);
	cr_assert_eq(perform(&near, IBV_WR_RDMA_WRITE, 0, 8), IBV_WC_SUCCESS);
	cr_assert(is_filled(far.buffer, 8, 1) && !is_readable(far.events->fd, 20));
}

/* TSan would keep several times 2 GiB of history for this one message. */
#ifndef UNDER_TSAN
enum { WINDOW = 4 << 20 };
#define LONGEST (UINT64_C(1) << 31)

/* One small file mapped again and again, and then a window of its own for the last bytes. */
static void widen_buffer(void)
{
	uint8_t *buffer = mmap(NULL, LONGEST + WINDOW, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int file = memfd_create("window", 0);

	must(buffer != MAP_FAILED && file >= 0 && !ftruncate(file, WINDOW));
	for (size_t offset = 0; offset < LONGEST - WINDOW; offset += WINDOW)
		must(mmap(buffer + offset, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
			  file, 0) != MAP_FAILED);
	must(!close(file) && !ibv_dereg_mr(near.mr));
	near.buffer = buffer;
	near.mr = ibv_reg_mr(near.pd, buffer, LONGEST + WINDOW, IBV_ACCESS_LOCAL_WRITE);
	must(near.mr);
}

static void receive_the_longest(void)
{
	widen_buffer();
	must(!post_receive(&near, 0, LONGEST) && next_completion(&near).byte_len == LONGEST);
	must(is_filled(near.buffer + LONGEST - WINDOW, WINDOW, 2) && !near.buffer[LONGEST]);
}

Test(processes, a_message_can_be_as_long_as_the_port_says)
{
	pid_t child = connect_child(plain, receive_the_longest);
	struct ibv_port_attr port;

	cr_assert(!ibv_query_port(near.id->verbs, 1, &port) && port.max_msg_sz == LONGEST);
	widen_buffer();
	fill(near.buffer + LONGEST - WINDOW, WINDOW, 2);
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, LONGEST), IBV_WC_SUCCESS);
	reap(child);
	cr_assert_eq(perform(&near, IBV_WR_SEND, 0, LONGEST + 1), IBV_WC_LOC_LEN_ERR);
}
#endif

static uint64_t connect_under_seccomp(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(rules[0]), rules };

	must(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	     !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	request_connection(&near, plain, rdma_get_src_port(listener.id));
	return skip_event(near.events, RDMA_CM_EVENT_UNREACHABLE) == -EPERM;
}

Test(processes, a_forbidden_system_call_is_named)
{
	start_listener(plain);
	expect_report(in_child(connect_under_seccomp),
		      "a seccomp policy that allows process_vm_readv");
}
