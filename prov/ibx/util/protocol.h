// SPDX-License-Identifier: BSD-2-Clause
/*
 * What a client says to --listen. Each request is a tagged message, and gets one answer. The
 * listener's CPU fills and shows the memory that RMA works on, so no transfer vouches for itself.
 */
#pragma once

enum { LARGEST_TRANSFER = 65536 };

enum request {
	/* Carries the client's name. The answer is a struct target, of LARGEST_TRANSFER bytes. */
	REQUEST_HELLO = 0x69627801,
	/* The answer is the same bytes. */
	REQUEST_ECHO,
	/* Copies the bytes into the target. The answer is empty. */
	REQUEST_FILL,
	/* Carries a uint64_t. The answer is that many bytes of the target. */
	REQUEST_SHOW,
	REQUEST_GOODBYE,
	/* Carries a struct introduction. The answer describes the listener's host, in JSON. */
	REQUEST_QUALIFY,
	/* Only these and a goodbye follow it. See qualify/order.h. */
	REQUEST_ORDER,
};
