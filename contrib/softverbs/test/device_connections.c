/* SPDX-License-Identifier: BSD-2-Clause */
/* Resolutions that fail or take time, full backlogs, and addresses that move. */
#include <pthread.h>

#include "device.h"

enum { LOOKUP_REJECTED = 2 };

static const struct shape plain;

/* A second end that connects. */
static struct end other;

static void close_all(void)
{
	close_end(&other);
	close_ends();
}

TestSuite(connections, .fini = close_all, .timeout = 60);

static void create_id(struct end *end, enum rdma_port_space space)
{
	end->events = rdma_create_event_channel();
	must(end->events && !rdma_create_id(end->events, &end->id, end, space));
}

static int ask_address(struct end *end)
{
	struct sockaddr_in address = test_address(0);

	return rdma_resolve_addr(end->id, NULL, (struct sockaddr *)&address, PATIENCE_MS);
}

static void find_address(struct end *end)
{
	create_id(end, RDMA_PS_TCP);
	must(!ask_address(end));
	skip_event(end->events, RDMA_CM_EVENT_ADDR_RESOLVED);
}

static int ask_route(struct end *end)
{
	return rdma_resolve_route(end->id, PATIENCE_MS);
}

Test(connections, an_address_resolution_times_out_and_can_be_repeated)
{
	configure("FAIL_ADDRESS", "1");
	create_id(&near, RDMA_PS_TCP);
	expect_report(!ask_address(&near), "--fail-address 1");
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_ADDR_ERROR), -ETIMEDOUT);
	expect_report(ask_route(&near) && errno == EINVAL, "is only bound");
	must(!ask_address(&near));
	skip_event(near.events, RDMA_CM_EVENT_ADDR_RESOLVED);
}

Test(connections, a_route_resolution_times_out_and_can_be_repeated)
{
	configure("FAIL_ROUTE", "1");
	find_address(&near);
	expect_report(!ask_route(&near), "--fail-route 1");
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_ROUTE_ERROR), -ETIMEDOUT);
	must(!ask_route(&near));
	skip_event(near.events, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

Test(connections, a_route_takes_its_time_to_fail_or_to_come, .init = be_quiet)
{
	double start = seconds();

	configure("RESOLVE_TIME", "30");
	configure("FAIL_ROUTE", "1");
	find_address(&near);
	must(!ask_route(&near));
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_ROUTE_ERROR), -ETIMEDOUT);
	must(!ask_route(&near));
	skip_event(near.events, RDMA_CM_EVENT_ROUTE_RESOLVED);
	cr_assert_geq(seconds() - start, 0.06);
}

Test(connections, a_busy_administrator_refuses_until_a_query_ends)
{
	configure("RESOLVE_TIME", "600000");
	configure("SUBNET_QUERIES", "1");
	find_address(&near);
	find_address(&other);
	must(!ask_route(&near) && !ask_route(&other));
	cr_assert_eq(skip_event(other.events, RDMA_CM_EVENT_ROUTE_ERROR), -EBUSY);
	expect_report(ask_route(&near) && errno == EINVAL, "is resolving a route");
	close_end(&near);
	must(!ask_route(&other));
	cr_assert_not(is_readable(other.events->fd, 20));
}

static void *ask_route_in_thread(void *end)
{
	must(!ask_route(end) && is_readable(((struct end *)end)->events->fd, 0));
	return NULL;
}

static int next_status(struct end *end)
{
	struct rdma_cm_event *event;
	int status;

	must(!rdma_get_cm_event(end->events, &event));
	status = event->status;
	rdma_ack_cm_event(event);
	return status;
}

/* One can find the administrator busy only if it gets in while the other sleeps. */
Test(connections, a_blocking_resolution_sleeps_and_holds_up_no_other_thread)
{
	double start = seconds();
	pthread_t thread;

	configure("RESOLVE_TIME", "1000");
	configure("BLOCKING_ROUTES", "on");
	configure("SUBNET_QUERIES", "1");
	find_address(&near);
	find_address(&other);
	must(!pthread_create(&thread, NULL, ask_route_in_thread, &other));
	ask_route_in_thread(&near);
	must(!pthread_join(thread, NULL));
	cr_assert_geq(seconds() - start, 1.0);
	cr_assert_eq(next_status(&near) + next_status(&other), -EBUSY);
}

/* Near's request fills a backlog of one, and the other's finds it full. */
static void overfill(struct shape shape, int backlog)
{
	struct sockaddr_in address = test_address(0);

	create_id(&listener, shape.datagram ? RDMA_PS_UDP : RDMA_PS_TCP);
	must(!rdma_bind_addr(listener.id, (struct sockaddr *)&address));
	must(!rdma_listen(listener.id, backlog));
	request_connection(&near, shape, rdma_get_src_port(listener.id));
	request_connection(&other, shape, rdma_get_src_port(listener.id));
}

Test(connections, a_dropped_request_is_repeated_once_there_is_room)
{
	configure("CONNECT_TIMEOUT", "4000");
	overfill(plain, 1);
	cr_assert_not(is_readable(other.events->fd, 50));
	adopt_request(&far, take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST));
	close_end(&far);
	accept_connection(&far, plain);
	await_connection(&other, true);
	cr_assert_eq(far.remote.rkey, other.mr->rkey);
}

Test(connections, a_dropped_request_lapses_if_there_never_is)
{
	configure("CONNECT_TIMEOUT", "100");
	configure("BACKLOG", "1");
	overfill(plain, 128);
	cr_assert_eq(skip_event(other.events, RDMA_CM_EVENT_UNREACHABLE), -ETIMEDOUT);
	must(is_readable(listener.events->fd, PATIENCE_MS));
	adopt_request(&far, take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST));
	cr_assert_eq(far.remote.rkey, near.mr->rkey);
}

Test(connections, iwarp_rejects_when_the_backlog_is_full)
{
	struct rdma_cm_event *event;

	configure("PROFILE", "iwarp");
	configure("BACKLOG", "1");
	overfill(plain, 0);
	event = take_event(other.events, RDMA_CM_EVENT_REJECTED);
	cr_assert(event->status == -ECONNRESET && !event->param.conn.private_data_len);
	rdma_ack_cm_event(event);
	accept_connection(&far, plain);
	await_connection(&near, true);
}

Test(connections, a_lookup_is_rejected_when_the_backlog_is_full)
{
	configure("BACKLOG", "1");
	overfill((struct shape){ .datagram = true }, 128);
	cr_assert_eq(skip_event(other.events, RDMA_CM_EVENT_UNREACHABLE), LOOKUP_REJECTED);
}

static uint64_t works_after_moving(void)
{
	struct end *ends[] = { &near, &far };

	connect_ends(plain);
	for (int i = 0; i < 2; i++) {
		must(!skip_event(ends[i]->events, RDMA_CM_EVENT_ADDR_CHANGE));
		must(skip_event(ends[i]->events, RDMA_CM_EVENT_UNREACHABLE) == -ETIMEDOUT);
	}
	must(!post_receive(&far, 0, 8) && !perform(&near, IBV_WR_SEND, 0, 8));
	must(!next_completion(&far).status && !rdma_disconnect(near.id));
	return !skip_event(far.events, RDMA_CM_EVENT_DISCONNECTED);
}

Test(connections, a_connection_goes_on_working_when_its_address_moves, .init = be_quiet)
{
	configure("MOVE_ADDRESS", "100%");
	cr_assert(in_child(works_after_moving));
	configure("PROFILE", "iwarp");
	cr_assert(in_child(works_after_moving));
}
