/* SPDX-License-Identifier: BSD-2-Clause */
/* rdma_cm, as it behaves on InfiniBand and RoCE. Holds on any such device. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <unistd.h>

#include "harness.h"

TestSuite(connection, .fini = close_ends, .timeout = 60);

enum { REQUEST_DATA = 56, ACCEPT_DATA = 196, REJECT_DATA = 148 };
enum { NO_LISTENER = 8, CONSUMER_REJECT = 28 };

static const struct shape plain;

static void expect_padded(const struct rdma_cm_event *event, const char *text, size_t size)
{
	const uint8_t *data = event->param.conn.private_data;

	cr_assert_eq(event->param.conn.private_data_len, size);
	cr_assert(!memcmp(data, text, strlen(text)) &&
		  is_zero(data + strlen(text), size - strlen(text)));
}

static struct rdma_conn_param saying(const char *text)
{
	struct rdma_conn_param param = parameters(plain);

	param.private_data = text;
	param.private_data_len = strlen(text);
	return param;
}

Test(connection, each_side_learns_what_the_other_offered)
{
	struct rdma_conn_param param = saying("hello");
	in_port_t port = start_listener(plain);
	struct rdma_cm_event *event;

	resolve(&near, plain, port);
	equip(&near, plain);
	param.initiator_depth = 2;
	must(!rdma_connect(near.id, &param));
	event = take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST);
	expect_padded(event, "hello", REQUEST_DATA);
	cr_assert(event->listen_id == listener.id && event->id->context == &listener);
	cr_assert_eq(event->param.conn.responder_resources, 2);
	cr_assert_eq(event->param.conn.qp_num, near.qp->qp_num);
	cr_assert_eq(rdma_get_src_port(event->id), port);
	cr_assert_eq(rdma_get_dst_port(event->id), rdma_get_src_port(near.id));
	adopt_request(&far, event);

	equip(&far, plain);
	param = saying("welcome");
	must(!rdma_accept(far.id, &param));
	event = take_event(near.events, RDMA_CM_EVENT_ESTABLISHED);
	expect_padded(event, "welcome", ACCEPT_DATA);
	rdma_ack_cm_event(event);
	skip_event(far.events, RDMA_CM_EVENT_ESTABLISHED);
	cr_assert(state_of(near.qp) == IBV_QPS_RTS && state_of(far.qp) == IBV_QPS_RTS);
	cr_assert(rdma_notify(far.id, IBV_EVENT_COMM_EST) == -1 && errno == EISCONN);
}

Test(connection, a_request_holds_56_bytes)
{
	static const uint8_t data[REQUEST_DATA + 1];
	struct rdma_conn_param param = { .private_data = data, .private_data_len = sizeof(data) };

	resolve(&near, plain, start_listener(plain));
	equip(&near, plain);
	cr_assert(rdma_connect(near.id, &param) == -1 && errno == EINVAL);
}

Test(connection, a_reject_carries_data_and_flushes_the_queue_pair)
{
	struct rdma_cm_event *event;

	request_connection(&near, plain, start_listener(plain));
	must(!post_receive(&near, 0, 8));
	adopt_request(&far, take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST));
	must(!rdma_reject(far.id, "busy", 4));
	event = take_event(near.events, RDMA_CM_EVENT_REJECTED);
	cr_assert_eq(event->status, CONSUMER_REJECT);
	expect_padded(event, "busy", REJECT_DATA);
	rdma_ack_cm_event(event);
	cr_assert_eq(next_completion(&near).status, IBV_WC_WR_FLUSH_ERR);
}

Test(connection, nobody_listens)
{
	struct sockaddr_in address = test_address(0);

	must(!rdma_create_id(NULL, &far.id, NULL, RDMA_PS_TCP));
	must(!rdma_bind_addr(far.id, (struct sockaddr *)&address));
	request_connection(&near, plain, rdma_get_src_port(far.id));
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_REJECTED), NO_LISTENER);
}

Test(connection, closing_a_listener_rejects_its_unread_requests)
{
	request_connection(&near, plain, start_listener(plain));
	must(is_readable(listener.events->fd, PATIENCE_MS));
	close_end(&listener);
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_REJECTED), CONSUMER_REJECT);
}

Test(connection, a_withdrawn_request_gives_no_event_and_cannot_be_accepted)
{
	struct rdma_conn_param param = parameters(plain);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask;

	request_connection(&near, plain, start_listener(plain));
	adopt_request(&far, take_event(listener.events, RDMA_CM_EVENT_CONNECT_REQUEST));
	close_end(&near);
	for (int naps = 0; naps < PATIENCE_MS && !rdma_init_qp_attr(far.id, &attr, &mask); naps++)
		usleep(1000);
	cr_assert_not(is_readable(far.events->fd, 20));
	cr_assert(rdma_accept(far.id, &param) == -1 && errno == EINVAL);
}

Test(connection, a_disconnect_stops_each_side_when_that_side_calls)
{
	connect_ends(plain);
	must(!post_receive(&near, 0, 8) && !post_receive(&far, 0, 8));
	must(!rdma_disconnect(near.id));
	cr_assert_eq(next_completion(&near).status, IBV_WC_WR_FLUSH_ERR);
	cr_assert_eq(skip_event(far.events, RDMA_CM_EVENT_DISCONNECTED), 0);
	cr_assert(state_of(far.qp) == IBV_QPS_RTS && !is_readable(near.events->fd, 20));
	must(!rdma_disconnect(far.id));
	cr_assert_eq(next_completion(&far).status, IBV_WC_WR_FLUSH_ERR);
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_DISCONNECTED), 0);
}

Test(connection, a_killed_peer_disconnects)
{
	kill_child(connect_child(plain, stay_idle));
	cr_assert_eq(skip_event(near.events, RDMA_CM_EVENT_DISCONNECTED), 0);
}

Test(connection, the_application_can_run_the_queue_pair_itself)
{
	struct rdma_conn_param param = parameters(plain);
	struct ibv_qp_init_attr attributes;

	resolve(&near, plain, start_listener(plain));
	equip(&near, plain);
	rdma_destroy_qp(near.id);
	attributes = qp_attributes(&near, plain);
	near.qp = ibv_create_qp(near.pd, &attributes);
	must(near.qp);
	param.qp_num = near.qp->qp_num;
	must(!rdma_connect(near.id, &param));
	accept_connection(&far, plain);
	skip_event(near.events, RDMA_CM_EVENT_CONNECT_RESPONSE);
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		must(!rdma_init_qp_attr(near.id, &attr, &mask) &&
		     !ibv_modify_qp(near.qp, &attr, mask));
	}
	cr_assert_not(is_readable(far.events->fd, 20));
	must(!rdma_establish(near.id));
	await_connection(&far, false);
	must(!post_receive(&near, 0, 8));
	cr_assert_eq(perform(&far, IBV_WR_SEND, 0, 8), IBV_WC_SUCCESS);
}

Test(connection, the_accepting_side_may_send_before_the_other_is_ready)
{
	request_connection(&near, plain, start_listener(plain));
	must(!post_receive(&near, 0, 8));
	accept_connection(&far, plain);
	must(!post(&far, IBV_WR_SEND, 0, 8));
	await_connection(&near, true);
	cr_assert_eq(next_completion(&near).status, IBV_WC_SUCCESS);
	cr_assert_eq(next_completion(&far).status, IBV_WC_SUCCESS);
}

Test(connection, a_port_has_one_owner)
{
	struct sockaddr_in address = test_address(start_listener(plain));
	struct sockaddr_in wildcard = { .sin_family = AF_INET, .sin_port = address.sin_port };

	must(!rdma_create_id(NULL, &near.id, NULL, RDMA_PS_TCP));
	cr_assert(rdma_bind_addr(near.id, (struct sockaddr *)&address) && errno == EADDRINUSE);
	cr_assert(rdma_bind_addr(near.id, (struct sockaddr *)&wildcard) && errno == EADDRNOTAVAIL);
	close_end(&listener);
	cr_assert_eq(rdma_bind_addr(near.id, (struct sockaddr *)&wildcard), 0);
	cr_assert_null(near.id->verbs);
}

Test(connection, waiting_events_move_with_their_id)
{
	struct sockaddr_in address = test_address(start_listener(plain));
	struct rdma_cm_event *event;

	near.events = rdma_create_event_channel();
	must(near.events && !rdma_create_id(listener.events, &near.id, NULL, RDMA_PS_TCP));
	must(!rdma_resolve_addr(near.id, NULL, (struct sockaddr *)&address, PATIENCE_MS));
	must(is_readable(listener.events->fd, PATIENCE_MS) &&
	     !rdma_migrate_id(near.id, near.events));
	cr_assert_not(is_readable(listener.events->fd, 0));
	must(!fcntl(listener.events->fd, F_SETFL, O_NONBLOCK));
	cr_assert(rdma_get_cm_event(listener.events, &event) == -1 && errno == EAGAIN);
	skip_event(near.events, RDMA_CM_EVENT_ADDR_RESOLVED);
}

Test(connection, an_id_without_a_channel_waits_in_each_call)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_NUMERICHOST, .ai_port_space = RDMA_PS_TCP };
	struct sockaddr_in address = test_address(start_listener(plain));
	struct rdma_addrinfo *found;

	hints.ai_dst_addr = (struct sockaddr *)&address;
	hints.ai_dst_len = sizeof(address);
	must(!rdma_getaddrinfo(NULL, NULL, &hints, &found));
	must(!rdma_create_id(NULL, &near.id, NULL, RDMA_PS_TCP));
	cr_assert_eq(rdma_resolve_addr(near.id, NULL, found->ai_dst_addr, PATIENCE_MS), 0);
	cr_assert_eq(rdma_resolve_route(near.id, PATIENCE_MS), 0);
	cr_assert_eq(near.id->verbs, listener.id->verbs);
	rdma_freeaddrinfo(found);
}
