/* SPDX-License-Identifier: BSD-2-Clause */
/* Another process, or this one, as a target: its segment, its memory and a link to wake it. */
#ifndef SV_PEER_H
#define SV_PEER_H

#include <sys/uio.h>

#include "link.h"
#include "segment.h"
#include "settings.h"

/* A datagram's routing header is a part of its own. */
#define SV_MAX_PARTS (SV_MAX_SGE + 1)

struct sv_peer {
	struct sv_segment *segment;
	struct sv_link *link;
	pid_t pid;
	uint32_t node;
	bool self;
	int references;
	LIST_ENTRY(sv_peer) entry;
};

/* Local memory, as a list. */
struct sv_buffer {
	const struct iovec *parts;
	int count;
};

enum sv_direction { SV_TO_PEER, SV_FROM_PEER };

/* This process as a peer, for work on its own segment. It has no link. */
extern struct sv_peer sv_self;

/* These take a reference, or return NULL with errno. Any lock may be held. */
struct sv_peer *sv_peer_get(uint32_t node);
struct sv_peer *sv_peer_get_process(pid_t pid);

/* Accepts NULL. */
void sv_peer_put(struct sv_peer *peer);

/* Forgets the peer, if there is one, behind a link that has closed. */
void sv_peer_lost(const struct sv_link *link);

/* Asks the peer to look at one of its objects. In this process, the object must stay alive. */
void sv_peer_wake(struct sv_peer *peer, enum sv_message_type type, uint32_t handle);

/* Copies between part of a buffer and the peer's memory. Returns an errno: ESRCH if it died. */
int sv_peer_copy(const struct sv_peer *peer, enum sv_direction direction, struct sv_buffer buffer,
		 size_t offset, uint64_t address, size_t length);

static inline int sv_peer_copy_bytes(const struct sv_peer *peer, enum sv_direction direction,
				     void *bytes, uint64_t address, size_t length)
{
	struct iovec part = { bytes, length };

	return sv_peer_copy(peer, direction, (struct sv_buffer){ &part, 1 }, 0, address, length);
}

void sv_peers_before_fork(void);
void sv_peers_after_fork(bool child);

#endif
