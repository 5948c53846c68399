// SPDX-License-Identifier: BSD-2-Clause
/* All that a datagram endpoint sends. docs/protocol.md specifies it. Integers are little-endian. */
#pragma once

#include <assert.h>
#include <endian.h>

#include "info/attributes.h"

enum { IBX_DGRAM_MAGIC = 0xb3, IBX_DGRAM_VERSION = 1 };

/* The private data of a request for the way to an endpoint, and of its answer. */
struct ibx_dgram_hello {
	uint8_t magic, version;
	uint16_t reserved;
	uint32_t incarnation;
};

/* An answer, or the reject of a request that came through another port than the endpoint's. */
struct ibx_dgram_answer {
	struct ibx_dgram_hello hello;
	/* That of its name, or all zero if it listens nowhere else. */
	uint8_t host[16];
};

/* The sender's host follows, and then the payload. */
struct ibx_dgram_header {
	uint8_t magic, version;
	uint16_t port;
	/* The incarnations of the sender, and of the endpoint that it means. */
	uint32_t from, to;
};

static_assert(sizeof(struct ibx_dgram_hello) == 8, "the wire format is fixed");
static_assert(sizeof(struct ibx_dgram_header) == IBX_DGRAM_HEADER_SIZE, "the wire format is fixed");

static inline size_t ibx_dgram_payload_offset(const union ibx_address *name)
{
	return sizeof(struct ibx_dgram_header) + ibx_address_host_size(name);
}
