// SPDX-License-Identifier: BSD-2-Clause
/* What the key in an offer allows. A stranger learns it, and `bob` tries it. */
#include <stdlib.h>
#include <string.h>

#include "../rdm/stranger.h"
#include "transfer.h"

enum { OFFER = 6, DONE = 9, MARGIN = 100, SIZE = BUFFER_SIZE - 2 * MARGIN };

static fi_addr_t stranger;

static uint8_t *meet_stranger(const char *lifetime)
{
	union name name;

	must(setenv("FI_IBX_CACHE_LIFETIME", lifetime, true));
	must(setenv("SOFTVERBS_QUIET", "yes", true));
	connect_group(2);
	stranger_connect(alice);
	name = stranger_name();
	check_eq(fi_av_insert(alice->av, &name, 1, &stranger, 0, NULL), 1);
	return map_apart(BUFFER_SIZE) + MARGIN;
}

static struct packet offer(const uint8_t *bytes, size_t size, struct region *offered)
{
	struct packet packet;

	must(fi_send(alice->ep, bytes, size, NULL, stranger, NULL));
	packet = stranger_receive(OFFER);
	check_eq(packet.size, 32);
	*offered = (struct region){ .address = (uintptr_t)bytes };
	memcpy(&offered->key, packet.payload + 24, 4);
	return packet;
}

static struct region send_to_stranger(const uint8_t *bytes, size_t size)
{
	static uint16_t received;
	struct region offered;
	struct packet packet = offer(bytes, size, &offered);

	stranger_send(&(struct packet){ DONE, .ack = 2 * ++received, .id = packet.id });
	expect_entry(alice->tx, 0, 0);
	return offered;
}

static bool allows(struct region key, enum call call, int offset)
{
	key.address += offset;
	post(bob, call, 1, .remote_region = &key, .flags = FI_DELIVERY_COMPLETE);
	return !next_entry(bob->tx).err;
}

RDM_TEST(cache_key, lets_a_peer_read_the_offered_bytes_and_no_more)
{
	uint8_t *bytes = meet_stranger("1h");
	struct region key;

	/* An entry for a read has more bytes and, on iWARP, lets a peer write. */
	post(alice, READ, BUFFER_SIZE, .local_region = &(struct region){ bytes - MARGIN });
	expect_entry(alice->tx, 0, 0);
	key = send_to_stranger(bytes, SIZE);
	check(allows(key, READMSG, 0) && allows(key, READMSG, SIZE - 1));
	check(!allows(key, READMSG, -1) && !allows(key, READMSG, SIZE));
	check(!allows(key, WRITEMSG, 0));
	stranger_close();
}

RDM_TEST(cache_key, expires_although_a_part_of_its_bytes_is_offered_again_and_again)
{
	uint8_t *bytes = meet_stranger("200ms");
	struct region key = send_to_stranger(bytes, SIZE);

	UNTIL(send_to_stranger(bytes, SIZE - 1).key != key.key)
		sleep_ms(5);
	UNTIL(!allows(key, READMSG, SIZE - 1))
		;
	stranger_close();
}

RDM_TEST(cache_key, outlives_its_expiry_only_while_it_is_on_offer)
{
	uint8_t *bytes = meet_stranger("1ms");
	struct region key;

	offer(bytes, SIZE, &key);
	linger();
	check(allows(key, READMSG, 0));
	stranger_close();
	check(next_entry(alice->tx).err);
	check(!allows(key, READMSG, 0));
}

RDM_TEST(cache_key, is_not_kept_after_a_failure)
{
	struct region key;

	offer(meet_stranger("1h"), SIZE, &key);
	stranger_close();
	check(next_entry(alice->tx).err);
	check(!allows(key, READMSG, 0));
}
