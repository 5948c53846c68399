// SPDX-License-Identifier: BSD-2-Clause
/* Version 1 of the wire protocol, by its numbers: what every later release has to speak. */
#define ABOUT_THE_DEVICE true

#include <stdlib.h>
#include <string.h>

#include "../survival/log.h"
#include "device.h"
#include "stranger.h"

enum {
	ACK = 1,
	LEAVE,
	MESSAGE,
	PUSH,
	PUSHED_PART,
	OFFER,
	PULL,
	PULLED,
	DONE,
	WRITTEN,
	ATOMIC,
	RESULT,
	PING,
	BYE,
	STAY,
	ACCESSED,
	FILL,
	MOVED,
	WRITE_PACKET,
	READ_PACKET
};
enum { TAGGED = 1, HAS_DATA = 2, ACK_NOW = 4, A_READ = 8 };
enum { TAG = 77, DATA = 0x0badcafe };

static void expect_text(struct request *receive, const char *text)
{
	await(receive);
	check_eq(receive->entry.err, 0);
	check_eq(receive->entry.tag, TAG);
	check_eq(receive->entry.len, strlen(text));
	expect_same(receive->received, (const uint8_t *)text, strlen(text));
}

RDM_TEST(rdm_wire, each_kind_of_message_is_understood)
{
	struct request *receive;
	struct packet packet;

	open_group(1);
	stranger_connect(alice);

	receive = start_receive(alice, SMALL, TAG);
	stranger_send(&(struct packet){ MESSAGE, TAGGED | HAS_DATA | ACK_NOW, 0, 0, TAG, DATA,
					"whole", 5 });
	expect_text(receive, "whole");
	check_eq(receive->entry.data, DATA);
	check_eq(stranger_receive(ACK).ack, 2 * 2);

	receive = start_receive(alice, SMALL, TAG);
	stranger_send(
		&(struct packet){ PUSH, TAGGED, 0, 0, TAG, 0, { 6, [8] = 'p', 'u', 's' }, 11 });
	stranger_send(&(struct packet){ PUSHED_PART, .payload = "hed", 3 });
	expect_text(receive, "pushed");

	receive = start_receive(alice, SMALL, TAG);
	stranger_send(&(struct packet){ OFFER, TAGGED, 0, 9, TAG, 0, { 6 }, 8 });
	packet = stranger_receive(PULL);
	check(packet.id == 9 && packet.tag == 6);
	stranger_send(&(struct packet){ PULLED, .ack = 2, .payload = "pulled", 6 });
	expect_text(receive, "pulled");
	check_eq(stranger_receive(DONE).id, 9);
	stranger_close();
}

RDM_TEST(rdm_wire, a_write_and_a_read_in_packets_are_understood)
{
	uint64_t address, five;
	struct packet packet;

	open_group(1);
	address = alice->memory->address + 3;
	five = UINT64_C(5) << 32 | alice->memory->key;
	check_eq(stranger_connect(alice) & (8 | 16), 8 | 16);
	stranger_send(&(struct packet){ WRITE_PACKET, .tag = address, five, "wrote", 5 });
	packet = stranger_receive(RESULT);
	check(!packet.tag && !packet.size);
	expect_same(alice->memory->bytes + 3, (const uint8_t *)"wrote", 6);
	stranger_send(&(struct packet){ READ_PACKET, .tag = address + 1, five });
	packet = stranger_receive(RESULT);
	check(!packet.tag && packet.size == 5);
	expect_same(packet.payload, (const uint8_t *)"rote", 5);
	stranger_send(&(struct packet){ READ_PACKET, .tag = address + MEMORY_SIZE - 7, five });
	packet = stranger_receive(RESULT);
	check(packet.tag == 1 && !packet.size);
	stranger_send(&(struct packet){ WRITE_PACKET, .tag = address, five, "longer", 6 });
	stranger_expect_hang_up();
	expect_same(alice->memory->bytes + 3, (const uint8_t *)"wrote", 6);
	stranger_close();
}

RDM_TEST(rdm_wire, a_peer_without_the_feature_is_not_moved)
{
	open_group(1);
	stranger_connect(alice);
	linger();
	check_eq(try_move(alice, insert_name(alice, bob, stranger_name()), false), -FI_EOPNOTSUPP);
	stranger_close();
}

RDM_TEST(rdm_wire, a_long_message_is_pushed_under_the_receivers_stamp)
{
	struct request *send;
	struct packet packet;
	uint64_t size;

	open_group(1);
	stranger_connect(alice);
	insert_name(alice, bob, stranger_name());
	send = start_send(alice, EAGER_SIZE + 300, TAG, .peer = bob);
	packet = stranger_receive(PUSH);
	memcpy(&size, packet.payload, sizeof(size));
	check(packet.id == STRANGER_STAMP && packet.tag == TAG && size == send->size);
	check_eq(packet.size, sizeof(size) + EAGER_SIZE);
	expect_same(packet.payload + sizeof(size), contents(send), EAGER_SIZE);
	packet = stranger_receive(PUSHED_PART);
	check(packet.id == STRANGER_STAMP && packet.size == 300);
	expect_same(packet.payload, contents(send) + EAGER_SIZE, 300);
	expect_sent(send);
	stranger_close();
}

RDM_TEST(rdm_wire, a_peer_that_will_not_hold_back_is_cut_off_and_its_messages_stay)
{
	must(setenv("FI_IBX_UNEXPECTED_LIMIT", "0", true));
	open_group(1);
	stranger_connect(alice);
	for (int i = 0; i < STRANGER_WINDOW + 3; i++) {
		check_eq(device_use.queue_pairs, 2);
		stranger_send(
			&(struct packet){ MESSAGE, TAGGED, .tag = TAG, .payload = "more", 4 });
		linger();
	}
	stranger_expect_hang_up();
	stranger_close();
	for (int i = 0; i < STRANGER_WINDOW + 3; i++)
		expect_text(start_receive(alice, SMALL, TAG), "more");
}

RDM_TEST(rdm_wire, a_peer_cannot_pile_up_answers_by_withholding_credit)
{
	struct request *sends[STRANGER_WINDOW + 1];

	open_group(1);
	stranger_connect(alice);
	insert_name(alice, bob, stranger_name());
	FOR_EACH(send, sends)
		*send = start_send(alice, SMALL, .peer = bob);
	/* Or the first answer might yet find credit. */
	for (int i = 0; i < STRANGER_WINDOW; i++)
		stranger_receive(MESSAGE);
	stranger_send(&(struct packet){ BYE });
	stranger_send(&(struct packet){ BYE });
	stranger_expect_hang_up();
	stranger_close();
	expect_lost(sends[STRANGER_WINDOW]);
}

RDM_TEST(rdm_wire, a_message_and_a_close_are_sent_as_specified)
{
	struct packet packet;
	fi_addr_t address;
	union name name;
	ssize_t ret;

	open_group(1);
	stranger_connect(alice);
	name = stranger_name();
	check_eq(fi_av_insert(alice->av, &name, 1, &address, 0, NULL), 1);
	UNTIL((ret = fi_tinjectdata(alice->ep, "reply", 5, DATA, address, TAG)) != -FI_EAGAIN)
		collect();
	must(ret);
	packet = stranger_receive(MESSAGE);
	check(packet.flags == (TAGGED | HAS_DATA) && packet.ack == 2);
	check(packet.tag == TAG && packet.data == DATA && packet.size == 5);
	expect_same(packet.payload, (const uint8_t *)"reply", 5);
	close_endpoint(alice);
	check_eq(stranger_receive(LEAVE).size, 0);
	stranger_close();
}

/* A fetching sum of one uint64_t. */
static struct packet make_atomic(uint64_t address, uint64_t key, uint64_t operand)
{
	const uint64_t words[] = { 1 | 7 << 8 | 2 << 16 | 1 << 24 | UINT64_C(8) << 32, address, 8,
				   key, operand };
	struct packet packet = { ATOMIC, .size = sizeof(words) };

	memcpy(packet.payload, words, sizeof(words));
	return packet;
}

RDM_TEST(rdm_wire, an_atomic_reaches_only_registered_memory)
{
	uint64_t unregistered = 1;
	struct packet packet;

	open_group(1);
	stranger_connect(alice);
	alice->memory->bytes[0] = 5;
	packet = make_atomic(alice->memory->address, alice->memory->key, 2);
	stranger_send(&packet);
	packet = stranger_receive(RESULT);
	check(packet.tag == 0 && packet.size == 8 && packet.payload[0] == 5);
	check_eq(alice->memory->bytes[0], 7);

	packet = make_atomic((uintptr_t)&unregistered, alice->memory->key, 2);
	stranger_send(&packet);
	packet = stranger_receive(RESULT);
	check(packet.tag == 1 && packet.size == 0);
	check_eq(unregistered, 1);
	stranger_close();
}

RDM_TEST(rdm_wire, senders_that_go_in_the_middle_of_a_packet_use_up_no_buffers)
{
	enum { MORE_THAN_THE_BUFFERS = 260 };

	connect_group(2);
	for (int i = 0; i < MORE_THAN_THE_BUFFERS; i++) {
		situation("stranger %d", i);
		stranger_connect(alice);
		stranger_send_half(MESSAGE);
		stranger_close();
		expect_connections(1);
	}
	exchange(bob, alice, PUSH_SIZE);
}

RDM_TEST(rdm_wire, a_malformed_packet_ends_only_its_connection)
{
	static const struct {
		const char *what;
		struct packet packet;
	} cases[] = {
		{ "half a header", { MESSAGE, .size = -12 } },
		{ "no type", { 0 } },
		{ "an unknown type", { 200 } },
		{ "an acknowledgement of nothing", { MESSAGE, TAGGED, .ack = 40, .tag = TAG } },
		{ "more than a packet holds",
		  { MESSAGE, TAGGED, .tag = TAG, .size = EAGER_SIZE + 1 } },
		{ "a push shorter than its start", { PUSH, TAGGED, 0, 0, TAG, 0, { 1 }, 10 } },
		{ "a push without a size", { PUSH, TAGGED, .tag = TAG, .size = 4 } },
		{ "a push beyond the limit", { PUSH, TAGGED, 0, 0, TAG, 0, { 1, 0, 0x10 }, 8 } },
		{ "a part of no push", { PUSHED_PART, .size = 1 } },
		{ "an offer without a size", { OFFER, TAGGED, .tag = TAG, .size = 4 } },
		{ "an offer whose segments fall short",
		  { OFFER, TAGGED, 0, 0, TAG, 0, { 9, [16] = 8 }, 32 } },
		{ "a pull of no offer", { PULL, .tag = 1 } },
		{ "bytes that nobody pulled", { PULLED, .size = 1 } },
		{ "the end of no offer", { DONE } },
		{ "a result of no atomic", { RESULT } },
		{ "a refusal of no farewell", { STAY } },
		{ "an empty atomic", { ATOMIC } },
		{ "an atomic of an unknown type", { ATOMIC, .payload = { 0, 99, 2 }, 8 } },
		{ "an atomic without its operand",
		  { ATOMIC, .payload = { 0, 7, 2, 1, 8, [16] = 8 }, 32 } },
	};
	struct request *receive;

	capture_log("warn");
	connect_group(2);
	receive = start_receive(alice, SMALL, TAG);
	FOR_EACH(each, cases) {
		situation("%s", each->what);
		stranger_connect(alice);
		stranger_send(&each->packet);
		stranger_expect_hang_up();
		stranger_close();
		check(strstr(take_log(), ":ibx:"));
		expect_pending(receive);
	}
	expect_match(receive, start_send(bob, SMALL, TAG));
}

/*
 * A peer that closes at once may take the device's acknowledgement with it. Here that never comes,
 * because the stranger has run out of buffers; on iWARP that would end the connection.
 */
RDM_TEST(rdm_wire, what_the_peer_has_acknowledged_has_succeeded_whatever_the_device_says)
{
	struct request *sends[4];
	uint16_t ack = 0;

	if (device_is_iwarp())
		return;
	open_group(1);
	stranger_connect(alice);
	insert_name(alice, bob, stranger_name());
	for (int i = 0; i < STRANGER_BUFFERS; i++) {
		expect_sent(start_send(alice, SMALL, .peer = bob));
		stranger_send(&(struct packet){ ACK, .ack = ack += 2 });
	}
	sends[0] = start_send(alice, SMALL, .peer = bob);
	sends[1] = start_send(alice, MEDIUM, .peer = bob);
	sends[2] = start_send(alice, SMALL, .peer = bob, .flags = FI_DELIVERY_COMPLETE);
	sends[3] = start_send(alice, EAGER_SIZE + 1, .peer = bob);
	stranger_send(&(struct packet){ LEAVE, .ack = ack + 2 * 4 });
	for (int i = 0; i < 3; i++)
		expect_sent(sends[i]);
	expect_lost(sends[3]);
	stranger_close();
}

RDM_TEST(rdm_wire, a_notice_is_understood)
{
	struct packet notice = { ACCESSED, HAS_DATA, .tag = 5, .data = DATA, .size = 4 };
	struct fid_cntr *counter;

	open_group(1, GROUP_CAPS | FI_RMA_EVENT, .counters = true);
	counter = alice->counters[WRITES];
	must(fi_mr_bind(alice->memory->mr, &counter->fid, FI_REMOTE_WRITE));
	memcpy(notice.payload, &alice->memory->key, 4);
	/* The third feature depends on the device. */
	check_eq(stranger_connect(alice) & 3, 1 | 2);
	stranger_send(&(struct packet){ ACCESSED, A_READ, .tag = 5, .size = 4 });
	stranger_send(&notice);
	check_eq(expect_entry(alice->rx, 0, 0).data, DATA);
	check_eq(fi_cntr_read(counter), 1);
	notice.size = 20;
	stranger_send(&notice);
	stranger_expect_hang_up();
	stranger_close();
}
