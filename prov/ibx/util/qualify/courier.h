// SPDX-License-Identifier: BSD-2-Clause
/* Carries orders and answers between two hosts. Unlike node_wait(), it listens while it sends. */
#pragma once

#include "order.h"

/* Posts the receive that stays posted from here on. */
bool courier_start(struct node *node);

/* Returns once the bytes have gone. */
bool courier_send(struct node *node, uint64_t tag, const void *bytes, size_t size);

/* What has come. The tag is 0 if that is nothing, and the bytes end with zeros. */
struct delivery {
	uint64_t tag;
	size_t size;
	union {
		struct order order;
		struct answer answer;
	};
};

bool courier_poll(struct node *node, struct delivery *delivery);
