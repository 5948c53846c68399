/* SPDX-License-Identifier: BSD-2-Clause */
/* An RDM endpoint with a queue of its own, for tagged messages without descriptors or contexts. */
#ifndef FT_MEMBER_H
#define FT_MEMBER_H

#include "bench/host.h"

struct ft_member {
	struct fid_ep *ep;
	struct fid_cq *cq;
	/* In its own host's vector. */
	fi_addr_t address;
};

/* Two that are connected, in one domain. */
struct ft_couple {
	struct ft_host host;
	struct ft_member near, far;
};

struct fi_info *ft_member_hints(const char *provider);
void ft_member_open(struct ft_member *member, struct ft_host *host);
void ft_couple_open(struct ft_couple *couple, const struct fi_info *hints, const char *address);

/* Connects two new members of a host. */
void ft_members_open(struct ft_member *near, struct ft_member *far, struct ft_host *host);

/* Injects a message whose 8 bytes repeat its tag. While it is refused, both queues are read. */
static inline void ft_member_send(struct ft_member *from, fi_addr_t to, uint64_t tag,
				  struct fid_cq *other)
{
	long result;

	while ((result = fi_tinject(from->ep, &tag, sizeof(tag), to, tag)) == -FI_EAGAIN) {
		fi_cq_read(other, NULL, 0);
		fi_cq_read(from->cq, NULL, 0);
	}
	ft_check_result(result, "fi_tinject");
}

static inline void ft_couple_send(struct ft_couple *couple, uint64_t tag)
{
	ft_member_send(&couple->near, couple->far.address, tag, couple->far.cq);
}

/* Reads this many completions. */
void ft_member_reap(struct ft_member *member, long count);

#endif
