// SPDX-License-Identifier: BSD-2-Clause
/*
 * The wire format of MSG endpoints: the private data of a request, an accept and a reject. After
 * it, a connection carries only the application's own bytes. docs/protocol.md specifies it.
 */
#pragma once

#include <assert.h>
#include <stdint.h>

#include "core/eq.h"
#include "verbs/connection.h"

enum {
	IBX_MSG_MAGIC = 0xb1,
	IBX_MSG_DATA_LIMIT = 50,
};

struct ibx_msg_hello {
	uint8_t magic;
	/* InfiniBand pads private data, so its length has to travel inside it. */
	uint8_t size;
	/* Little-endian. */
	uint32_t flush_key;
	uint8_t data[IBX_MSG_DATA_LIMIT];
} __attribute__((packed));

static_assert(sizeof(struct ibx_msg_hello) == IBX_HELLO_LIMIT, "a hello fills a request");

/* Leaves the flush key 0. Returns the size to send, or -FI_EINVAL if there is too much data. */
int ibx_msg_hello_write(struct ibx_msg_hello *hello, const void *data, size_t size);

/* Copies the application's data into the event. Returns false if the peer is no MSG endpoint. */
bool ibx_msg_hello_read(const struct ibx_cm_event *from, struct ibx_event *event,
			uint32_t *flush_key);

/* The fi_getopt() of both active and passive endpoints. */
int ibx_msg_getopt(struct fid *fid, int level, int name, void *value, size_t *size);
