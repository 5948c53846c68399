// SPDX-License-Identifier: BSD-2-Clause
/* Runs a script against an RDM endpoint. The numbers are those of docs/protocol.md. */
#include <string.h>

#include "input.h"
#include "packet.h"
#include "target.h"
#include "victim.h"

enum { WAIT_LIMIT = 3, MAGIC = 0xb2, INCOMPATIBLE = 3 };

struct hello {
	uint8_t magic, version, verdict, context;
	uint32_t features;
	uint64_t incarnation, serial;
	uint32_t flush_key, payload;
	uint16_t window, port;
	uint32_t stamp;
	uint8_t rest[HELLO_ROOM - 40];
};

static struct script {
	union name rogue;
	union packet packet;
	size_t packet_size;
	uint64_t serial;
	int waits;
} script;

static void hear(struct rogue_connection *connection, const uint8_t *bytes, size_t size)
{
	const union packet *packet = (const void *)bytes;

	learn_from_packet(bytes, size);
	connection->heard += !size || (packet->type != ACK && packet->type != LEAVE);
}

static void drive_well(void)
{
	for (int round = 0; round < 3; round++)
		rogue_drive();
}

static void send_packet(void)
{
	const struct rogue_connection *connection = rogue_current();

	script.packet_size = next_packet(&script.packet, connection ? connection->heard : 0);
	rogue_send(script.packet.bytes, script.packet_size);
}

static void repeat_packet(void)
{
	for (int count = next_byte() % REPEAT_LIMIT; count--;)
		rogue_send(script.packet.bytes, script.packet_size);
}

static void use_rdma(void)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
						      IBV_WR_RDMA_WRITE_WITH_IMM };
	enum ibv_wr_opcode opcode = opcodes[next_byte() % COUNT(opcodes)];
	uint64_t address = next_value(), key = next_value();

	rogue_transfer(opcode, address, key, next_value());
}

static void insert_rogue(void)
{
	check_eq(fi_av_insert(near.av, &script.rogue, 1, &near.peer, 0, NULL), 1);
}

static void remove_rogue(void)
{
	must(fi_av_remove(near.av, &near.peer, 1, 0));
	drive_well();
	insert_rogue();
}

static struct hello good_hello(void)
{
	return (struct hello){ MAGIC,
			       1,
			       .incarnation = 1,
			       ++script.serial,
			       value_of(ROGUE_KEY),
			       8192,
			       6,
			       ntohs(script.rogue.in.sin_port),
			       1 };
}

static bool is_acceptable(const struct hello *hello)
{
	return hello->magic == MAGIC && hello->version && !hello->context &&
	       hello->payload >= 8192 && hello->window >= 2 && hello->window <= 8192 && hello->port;
}

static struct hello learn_from(const struct rogue_connection *connection)
{
	struct hello theirs;

	memcpy(&theirs, connection->hello, sizeof(theirs));
	check(is_acceptable(&theirs) && theirs.version == 1);
	define_value(FLUSH_KEY, theirs.flush_key);
	define_value(INCARNATION, theirs.incarnation);
	define_value(STAMP, theirs.stamp);
	return theirs;
}

static void dial_with(struct hello hello, size_t size, uint8_t reads)
{
	union name name = name_of(&near.ep->fid);
	struct rogue_connection *connection;

	/* Nothing tells the endpoint's own requests from those of another on its host. */
	if (hello.port == ntohs(name.in.sin_port))
		return;
	connection = rogue_dial(name, (uint8_t *)&hello, size, reads);
	check_eq(learn_from(connection).verdict == INCOMPATIBLE, !is_acceptable(&hello));
	check(is_acceptable(&hello) || connection->state == RDMA_CM_EVENT_REJECTED);
}

static void reconnect(void)
{
	dial_with(good_hello(), offsetof(struct hello, rest), 16);
	rogue_send((uint8_t[HEADER_SIZE]){ PING }, HEADER_SIZE);
}

static void dial_endpoint(void)
{
	struct hello hello = good_hello();
	uint8_t reads = next_byte();
	size_t size = edit_hello((uint8_t *)&hello, offsetof(struct hello, rest), HELLO_ROOM);

	dial_with(hello, size, reads);
}

/* The endpoint backs off longer each time, so only a few of these are taken. */
static void await_request(void)
{
	if (rogue_request() || script.waits++ >= WAIT_LIMIT)
		return;
	rogue_hang_up_all();
	UNTIL(rogue_request()) {
		victim_want_peer();
		rogue_drive();
	}
	learn_from(rogue_request());
}

static void answer(bool accept)
{
	struct hello hello = good_hello();
	struct rogue_connection *connection;
	uint8_t reads = next_byte();
	size_t size;

	await_request();
	size = edit_hello((uint8_t *)&hello, offsetof(struct hello, rest), HELLO_ROOM);
	connection = rogue_request();
	if (!connection)
		return;
	rogue_answer(accept, (uint8_t *)&hello, size, reads);
	UNTIL(!connection->id || connection->heard ||
	      connection->state != RDMA_CM_EVENT_ESTABLISHED)
		rogue_drive();
	check(!connection->heard || (is_acceptable(&hello) && hello.version == 1));
}

static void accept_request(void)
{
	answer(true);
}

static void reject_request(void)
{
	answer(false);
}

static void hang_up(void)
{
	rogue_hang_up(rogue_current());
}

static unsigned int run(enum step end)
{
	static void (*const steps[STEPS])(void) = {
		send_packet,	     repeat_packet,   use_rdma,	     victim_receive,
		victim_send,	     victim_transfer, victim_fetch,  victim_cancel,
		victim_reach_itself, remove_rogue,    reconnect,     dial_endpoint,
		accept_request,	     reject_request,  await_request, hang_up,
	};
	static const struct rogue_target target = { victim_drive, hear, expect_no_secret };

	victim_open(false);
	script = (struct script){ rogue_open(&target) };
	insert_rogue();
	if (end == DIAL)
		reconnect();
	for (int i = 0; i < STEP_LIMIT && has_input(); i++) {
		drive_well();
		steps[next_byte() % end]();
	}
	drive_well();
	rogue_stop_listening();
	rogue_hang_up_all();
	UNTIL(victim_wind_down())
		rogue_drive();
	rogue_close();
	return victim_close();
}

unsigned int fuzz_packets(const uint8_t *bytes, size_t size)
{
	start_input(bytes, size);
	return run(DIAL);
}

unsigned int fuzz_handshake(const uint8_t *bytes, size_t size)
{
	start_input(bytes, size);
	switch (next_byte() % HANDSHAKES) {
	case DIAL_MSG:
		return dial_msg_listener();
	case ANSWER_MSG:
		return answer_msg_endpoint();
	default:
		return run(STEPS);
	}
}
