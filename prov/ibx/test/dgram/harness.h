// SPDX-License-Identifier: BSD-2-Clause
/* `near` and `far` as datagram endpoints. */
#pragma once

#include "../harness/operation.h"

void run_on_datagrams(void (*body)(void));

/* On iWARP the body does not run, and the test checks that the type is refused. */
#define DGRAM_TEST(suite, name) \
	static void suite##_##name##_steps(void); \
	TEST(suite, name) \
	{ \
		run_on_datagrams(suite##_##name##_steps); \
	} \
	static void suite##_##name##_steps(void)

/*
 * These take the fields of the options. Each side has the other in its vector, and after the second
 * its route too. `far` is at LAB_PEER_ADDR, if that is set.
 */
#define open_datagrams(...) open_datagram_pair((struct options){ __VA_ARGS__ })
#define connect_datagrams(...) \
	(open_datagrams(__VA_ARGS__), expect_traffic(&near), expect_traffic(&far))
void open_datagram_pair(struct options options);

/* One that the device has. */
const char *ipv6_address(void);

/* Closes the endpoint alone, and returns the name that it had. */
union name stop_endpoint(struct side *side);
void start_endpoint(struct side *side, union name name);

/* Drives the side alone for a while, and checks that none of its sends ends. */
void expect_sends_to_wait(struct side *side);

/* Injects until one arrives, and leaves none on its way. */
void inject_until_heard(struct side *side);
