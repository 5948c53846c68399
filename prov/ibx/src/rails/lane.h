// SPDX-License-Identifier: BSD-2-Clause
/*
 * What is known of a lane, and its *signals*: the frames that have no number. A signal that is lost
 * is not repeated as such. Its lane goes down, and the bond's task or sweep does what follows.
 *
 * Only a member's failure takes a lane down, and silence never does: the peer may be computing.
 */
#pragma once

#include "rails/errand.h"

/* These two may be called anywhere. */
void ibx_lane_fail(struct ibx_lane *lane, int error, int status);
void ibx_lane_note_heard(struct ibx_lane *lane);

/* The same for a whole bond, with the error of one of its errands. */
void ibx_bond_fail(struct ibx_bond *bond, int error);

/* Returns false, having sent nothing, if the lane has no partner or memory is short. */
bool ibx_lane_signal(struct ibx_lane *lane, enum ibx_frame_kind kind, const void *payload,
		     size_t size);

/* The same, unless the member has yet to send the last one of that kind. */
void ibx_lane_remind(struct ibx_lane *lane, enum ibx_frame_kind kind, const void *payload,
		     size_t size);

/* The one that packets should take, or NULL if all are down. */
struct ibx_lane *ibx_lane_choose(struct ibx_bond *bond);

/* The header of a frame that leaves now. */
struct ibx_frame_header ibx_frame_header(struct ibx_bond *bond, enum ibx_frame_kind kind);

/*
 * A probe lasts until the peer's process has taken it, and its member watches the peer's device
 * meanwhile. More of them would use up the credit of a busy peer, and RDMA would wait behind them.
 */
static inline void ibx_lane_probe(struct ibx_lane *lane)
{
	ibx_lane_remind(lane, IBX_FRAME_PROBE, NULL, 0);
}

static inline bool ibx_lane_is_probing(const struct ibx_lane *lane)
{
	return lane->signals & 1U << IBX_FRAME_PROBE;
}
