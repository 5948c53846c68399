// SPDX-License-Identifier: BSD-2-Clause
#include "transfer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "../rdm/device.h"
#include "kernel.h"

const enum call buffer_calls[] = { SEND, RECV, WRITEMSG, READ };

bool uses_cache(enum call call)
{
	if ((call == SEND || call == RECV) && device_registers_each_offer())
		return false;
	return device_is_iwarp() ? call == WRITEMSG : call != RECV || !device_is_rxe();
}

void connect_for_cache(void)
{
	kernel.guards = NO_GUARDS;
	endpoint_type = FI_EP_RDM;
	must(setenv("FI_IBX_CACHE_LIFETIME", "1h", false));
	connect_pair((struct options){ 0 });
	settle(&near);
}

bool arrives(struct side *side, enum call call, uint8_t *bytes, size_t size)
{
	return arrives_by(side, call, &(struct region){ bytes }, size);
}

bool arrives_by(struct side *side, enum call call, const struct region *buffer, size_t size)
{
	static atomic_uint transfers;
	uint8_t *bytes = buffer->bytes;
	struct side *other = side->other;
	bool inward = call == RECV || call == READ;
	uint8_t *source = inward ? other->memory->bytes : bytes;
	uint8_t *target = inward ? bytes : other->memory->bytes;
	uint8_t value = transfers++ % 255 + 1;

	memset(target, 0, size);
	memset(source, value, size);
	if (call == SEND)
		post(other, RECV, size);
	post(side, call, size, .local_region = buffer,
	     .flags = call == WRITEMSG ? FI_DELIVERY_COMPLETE : 0);
	if (call == RECV)
		post(other, SEND, size);
	expect_done(call == RECV ? side->rx : side->tx, 0);
	if (call == SEND || call == RECV)
		expect_done(call == SEND ? other->rx : other->tx, 0);
	return !memcmp(source, target, size);
}

int registrations_for(enum call call, uint8_t *bytes, size_t size)
{
	int before = device_use.regions_made;

	check_that(arrives(&near, call, bytes, size), "%s moved the wrong bytes", call_name(call));
	return device_use.regions_made - before;
}

/* After a discard, nothing is kept there until every other thread has slept or run on. */
void expect_cached(enum call call, uint8_t *bytes, size_t size)
{
	registrations_for(call, bytes, size);
	UNTIL(!registrations_for(call, bytes, size))
		sleep_ms(1);
}

void map_again(uint8_t *bytes, size_t size)
{
	check_eq(mmap(bytes, size, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
		 bytes);
}

/* The kernel hands out the highest gap that fits, so it comes last to the foot of a large one. */
uint8_t *map_apart(size_t size)
{
	enum { GAP = 1 << 30 };
	static uint8_t *next;
	uint8_t *bytes;

	if (!next) {
		next = mmap(NULL, GAP, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		check(next != MAP_FAILED);
		must(munmap(next, GAP));
	}
	bytes = next + PAGE_LIMIT;
	next = bytes + size;
	map_again(bytes, size);
	return bytes;
}

bool device_pins(void)
{
	return !device_is_softverbs();
}
