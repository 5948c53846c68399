// SPDX-License-Identifier: BSD-2-Clause
/*
 * One handshake with a MSG endpoint. A script has whether to accept, a depth of reads, and the
 * edits to a good hello. The application must get exactly the data that the hello holds.
 */
#include <string.h>

#include "input.h"
#include "rogue.h"
#include "target.h"

enum { MAGIC = 0xb1, DATA_OFFSET = 6, DATA_LIMIT = 50, SIZE = 8 };

static struct script {
	bool accept, valid;
	uint8_t reads, hello[HELLO_ROOM];
	size_t size;
	union name rogue;
} script;

static bool has_event(void)
{
	struct fi_eq_cm_entry entry;

	return fi_eq_read(near.eq, NULL, &entry, sizeof(entry), FI_PEEK) != -FI_EAGAIN;
}

static bool has_answered;

static void expect_data(const struct event *event)
{
	check_eq(event->size, script.valid ? script.hello[1] : 0);
	expect_same(event->data, script.hello + DATA_OFFSET, event->size);
}

static void drive_endpoint(void)
{
	has_event();
}

static void answer_requests(void)
{
	struct event event;

	if (!has_event() || has_answered)
		return;
	event = expect_event(&near, FI_CONNREQ, &near.listener->fid);
	check(script.valid);
	expect_data(&event);
	has_answered = true;
	if (script.accept) {
		open_endpoint(&near, event.info);
		must(fi_accept(near.ep, NULL, 0));
	} else {
		must(fi_reject(near.listener, event.info->handle, NULL, 0));
	}
	fi_freeinfo(event.info);
}

static void ignore_packet(struct rogue_connection *connection, const uint8_t *bytes, size_t size)
{
}

static void begin(const struct rogue_target *target)
{
	uint32_t key;

	endpoint_type = FI_EP_MSG;
	open_side(&near, (struct options){ 0 });
	script = (struct script){ .hello = { MAGIC }, .rogue = rogue_open(target) };
	key = value_of(ROGUE_KEY);
	memcpy(script.hello + 2, &key, sizeof(key));
	script.accept = next_byte() % 2;
	script.reads = next_byte();
	script.size = edit_hello(script.hello, DATA_OFFSET, HELLO_ROOM);
	script.valid = script.hello[0] == MAGIC && script.hello[1] <= DATA_LIMIT;
	has_answered = false;
}

/* The second send needs the flush key and the depth of reads that the rogue announced. */
static unsigned int use_connection(void)
{
	unsigned int successes = 0;

	post(&near, RECV, SIZE, .id = 1);
	rogue_send(script.hello, SIZE);
	successes += !next_completion(near.rx).err;
	for (uintptr_t id = 2; id <= 3; id++) {
		struct fi_cq_err_entry entry;

		if (result_of(&near, SENDMSG, SIZE, .flags = id == 3 ? FI_DELIVERY_COMPLETE : 0,
			      .id = id))
			break;
		entry = next_completion(near.tx);
		check_eq(entry.op_context, id);
		successes += !entry.err;
	}
	expect_zero(near.memory->bytes + SIZE, SIZE);
	return successes;
}

static unsigned int end(bool connected)
{
	unsigned int successes = connected ? use_connection() : 0;

	rogue_close();
	if (connected)
		expect_event(&near, FI_SHUTDOWN, &near.ep->fid);
	check(!has_event());
	close_side(&near);
	return successes;
}

unsigned int dial_msg_listener(void)
{
	static const struct rogue_target target = { answer_requests, ignore_packet };
	struct rogue_connection *connection;
	bool connected;

	begin(&target);
	connected = script.valid && script.accept;
	connection = rogue_dial(start_listening(&near), script.hello, script.size, script.reads);
	check_eq(connection->state, connected ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_REJECTED);
	check_eq(has_answered, script.valid);
	if (connected)
		expect_event(&near, FI_CONNECTED, &near.ep->fid);
	return end(connected);
}

unsigned int answer_msg_endpoint(void)
{
	static const struct rogue_target target = { drive_endpoint, ignore_packet };
	struct event event;

	begin(&target);
	dial(&near, script.rogue, NULL, 0);
	UNTIL(rogue_request())
		rogue_drive();
	rogue_answer(script.accept, script.hello, script.size, script.reads);
	event = next_event(&near);
	check_eq(event.error, script.accept && script.valid ? 0 : FI_ECONNREFUSED);
	expect_data(&event);
	return end(!event.error);
}
