// SPDX-License-Identifier: BSD-2-Clause
/* The server's process: its event loop, and the orders that it takes from the test. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../rdm/request.h"
#include "census.h"
#include "process.h"
#include "session.h"

enum {
	BUFFERS = 2,
	/* Some are left over, which are less than the minimum. */
	BUFFER_SIZE = 10 * sizeof(struct rpc_request) + 24,
	BATCH = 8,
	/* Lists of unused structures are as long as the busiest moment made them. */
	HEAP_SLACK = 64 << 10,
};

enum order { NO_ORDER, START, MEASURE, COMPARE, STOP };

struct service *service;

static _Atomic enum order *order;
static int bell;
static pid_t process;

static void post_buffer(uintptr_t id)
{
	post(server, RECVMSG, BUFFER_SIZE, id * BUFFER_SIZE, .flags = FI_MULTI_RECV, .id = id);
}

static void open_server(void)
{
	struct options options = rpc_options();

	if (endpoint_type == FI_EP_MSG) {
		open_side(server, options);
		service->name = start_listening(server);
		return;
	}
	options.caps |= FI_SOURCE_ERR;
	open_side(server, options);
	open_endpoint(server, NULL);
	server->peer = FI_ADDR_UNSPEC;
	must(fi_setopt(&server->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
		       &(size_t){ sizeof(struct rpc_request) }, sizeof(size_t)));
	for (uintptr_t id = 1; id <= BUFFERS; id++)
		post_buffer(id);
	service->name = name_of(&server->ep->fid);
}

static void handle_entry(const struct fi_cq_tagged_entry *entry, fi_addr_t source, int error)
{
	uintptr_t id = (uintptr_t)entry->op_context;
	struct rpc_request request;

	if (id >= FIRST_STEP) {
		step_ended(id, error);
		return;
	}
	check_eq(-error, 0);
	if (entry->flags & FI_RECV) {
		check(entry->len == sizeof(request) && source != FI_ADDR_NOTAVAIL);
		serve_request(source, memcpy(&request, entry->buf, sizeof(request)));
	}
	if (entry->flags & FI_MULTI_RECV) {
		service->buffers_used_up++;
		post_buffer(id);
	}
}

static void handle_error(void)
{
	union name name;
	struct fi_cq_err_entry error = { .err_data = &name, .err_data_size = sizeof(name) };
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	struct fi_cq_tagged_entry entry;

	check_eq(fi_cq_readerr(server->rx, &error, 0), 1);
	if (error.err == FI_EADDRNOTAVAIL) {
		service->strangers++;
		source = insert_address(server, name);
		error.err = 0;
	}
	handle_entry(memcpy(&entry, &error, sizeof(entry)), source, error.err);
}

static bool read_entries(void)
{
	struct fi_cq_tagged_entry entries[BATCH];
	fi_addr_t sources[BATCH];
	ssize_t count = fi_cq_readfrom(server->rx, entries, BATCH, sources);

	check(count > 0 || count == -FI_EAGAIN || count == -FI_EAVAIL);
	if (count == -FI_EAVAIL)
		handle_error();
	for (ssize_t i = 0; i < count; i++)
		handle_entry(&entries[i], sources[i], 0);
	return count != -FI_EAGAIN;
}

static void read_events(void)
{
	struct event event;

	while (poll_event(server, &event)) {
		if (event.info)
			accept_session(event.info);
		else if (event.error || event.type == FI_SHUTDOWN)
			abandon_session(event.fid->context);
	}
}

/*
 * softverbs' completion queue becomes resident as it is used, which would look like a leak. Only
 * the write is sure to take the device.
 */
static void wear_in_queue(void)
{
	fi_addr_t self = insert_address(server, service->name);

	for (uint64_t i = 0; i < scaled(1 << 15, 1); i++) {
		must(fi_trecv(server->ep, NULL, 0, NULL, self, UNUSED_TAG, 0, NULL));
		must(fi_tsend(server->ep, NULL, 0, NULL, self, UNUSED_TAG, NULL));
		must(fi_writedata(server->ep, NULL, 0, NULL, UINT64_MAX, self, 0, 0, NULL));
		for (int entry = 0; entry < 4; entry++)
			expect_done(server->rx, 0);
	}
	must(fi_av_remove(server->av, &self, 1, 0));
	UNTIL(!held(QUEUE_PAIRS))
		drive(server);
}

static void obey(void)
{
	static struct census before;
	struct census after;
	eventfd_t rings;

	if (eventfd_read(bell, &rings))
		return;
	if (*order == MEASURE) {
		if (endpoint_type == FI_EP_RDM)
			wear_in_queue();
		before = take_census();
	} else if (*order == COMPARE) {
		after = expect_no_growth(&before, HEAP_SLACK);
		print_growth("The server", &before, &after);
	}
	if (*order != STOP)
		*order = NO_ORDER;
}

static void add_to_set(int set, int fd)
{
	must(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
}

static void run_loop(void)
{
	struct fid *queues[] = { &server->rx->fid, &server->eq->fid };
	int set = epoll_create1(EPOLL_CLOEXEC), fd, sessions, ret;

	add_to_set(set, bell);
	FOR_EACH(queue, queues) {
		must(fi_control(*queue, FI_GETWAIT, &fd));
		add_to_set(set, fd);
	}
	for (obey(); *order != STOP; obey()) {
		read_events();
		while (read_entries())
			;
		sessions = retire_sessions();
		ret = fi_trywait(server->fabric, queues, COUNT(queues));
		if (ret == -FI_EAGAIN)
			continue;
		must(ret);
		service->sessions = sessions;
		service->queue_pairs = held(QUEUE_PAIRS);
		check_eq(epoll_wait(set, &(struct epoll_event){ 0 }, 1, -1), 1);
		service->wake_ups++;
	}
	must(close(set));
}

static void serve(int unused)
{
	start_census();
	open_server();
	run_loop();
	check_eq(retire_sessions(), 0);
	for (uintptr_t id = 1; id <= BUFFERS && endpoint_type == FI_EP_RDM; id++) {
		must(fi_cancel(&server->ep->fid, (void *)id));
		check(expect_error(server->rx, id, FI_ECANCELED).flags & FI_MULTI_RECV);
	}
	expect_nothing(server);
}

static void give_order(enum order given)
{
	*order = given;
	must(eventfd_write(bell, 1));
	UNTIL(given == STOP || *order == NO_ORDER)
		;
}

void start_server(void)
{
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	prepare_children();
	service = share_memory(sizeof(*service));
	order = share_memory(sizeof(*order));
	bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	check(bell >= 0);
	process = start_child(serve, 0);
	give_order(START);
}

void stop_server(void)
{
	expect_clients(0);
	give_order(STOP);
	must(reap(process));
	must(close(bell));
}

void expect_clients(int count)
{
	UNTIL(service->sessions <= count && service->queue_pairs <= count)
		;
}

void measure_server(void)
{
	expect_clients(0);
	give_order(MEASURE);
}

void expect_flat_server(void)
{
	expect_clients(0);
	give_order(COMPARE);
}
