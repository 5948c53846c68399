/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One RDM endpoint, the hub, with many peers. They are in groups, each in a child process that
 * sleeps until it is given work, and that ends with the hub's.
 */
#ifndef FT_CROWD_H
#define FT_CROWD_H

#include "bench/member.h"

enum { FT_GROUP = 100, FT_LARGEST_CROWD = 100 * FT_GROUP };

struct ft_crowd {
	struct ft_host host;
	struct ft_member hub;
	int count;
	fi_addr_t peers[FT_LARGEST_CROWD];
	int sockets[FT_LARGEST_CROWD / FT_GROUP];
};

/* Message number n has the tag n, and goes to peer n % peers. */
struct ft_messages {
	uint64_t first;
	int count, peers;
};

/* Call it before any other use of libfabric. */
void ft_crowd_open(struct ft_crowd *crowd, const char *provider, const char *address, int count);

/* The hub connects to all of a group at once, and to one group after another. */
void ft_crowd_connect(struct ft_crowd *crowd);

/* Returns when the peers have received these from the hub, and sent them back. */
void ft_crowd_echo(struct ft_crowd *crowd, struct ft_messages messages);

#endif
