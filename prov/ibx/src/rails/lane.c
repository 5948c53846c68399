// SPDX-License-Identifier: BSD-2-Clause
#include "rails/lane.h"

#include <stdlib.h>

#include "log.h"

struct signal {
	struct ibx_errand errand;
	struct ibx_frame_header header;
	char payload[];
};

static const char *device_of(const struct ibx_lane *lane)
{
	return lane->member->ep->base.domain->device->name;
}

void ibx_lane_fail(struct ibx_lane *lane, int error, int status)
{
	struct ibx_bond *bond = lane->bond;

	if (!lane->state || bond->has_ended || bond->base.error)
		return;
	/* A peer that has our LEAVE from one lane knows of no bond on the others. */
	if (lane->has_worked && ibx_link_works(&bond->base) && bond->base.state != IBX_LINK_LEFT) {
		ibx_warn(EP_CTRL, "the rail %s to %s is down: %s", device_of(lane),
			 ibx_address_text(bond->base.name), fi_strerror(error));
		ibx_bonds_of(bond)->ep->base.statistics.rails.failures++;
	}
	lane->state = IBX_LANE_DOWN;
	lane->has_worked = false;
	lane->is_upset = true;
	bond->error = error;
	bond->status = status;
	bond->was_turned_down |= error == FI_ECONNREFUSED || error == FI_ECONNRESET;
	ibx_bond_wake(bond);
}

/* Other codes say that an operation had no effect, which is not known of the bond's other work. */
void ibx_bond_fail(struct ibx_bond *bond, int error)
{
	if (error == FI_EHOSTUNREACH || error == FI_ETIMEDOUT)
		ibx_link_fail(&bond->base, FI_ETIMEDOUT);
	else
		ibx_link_fail(&bond->base,
			      error == FI_ENOMEM || error == FI_EIO ? error : FI_ECONNRESET);
}

void ibx_lane_note_heard(struct ibx_lane *lane)
{
	if (lane->state == IBX_LANE_UP)
		return;
	ibx_info(EP_CTRL, "the rail %s to %s is up", device_of(lane),
		 ibx_address_text(&lane->peer));
	lane->state = IBX_LANE_UP;
	lane->has_worked = true;
	ibx_bond_wake(lane->bond);
}

struct ibx_frame_header ibx_frame_header(struct ibx_bond *bond, enum ibx_frame_kind kind)
{
	return (struct ibx_frame_header){ kind, .to = bond->their_handle,
					  .from = bond->by_handle.key, .ack = bond->stream.taken };
}

static void end_signal(struct ibx_errand *errand)
{
	struct signal *signal = (struct signal *)errand;

	errand->lane->signals &= ~(1U << signal->header.kind);
	if (errand->error)
		ibx_lane_fail(errand->lane, errand->error, errand->status);
	if (errand->lane == errand->lane->bond->stream.creditor)
		ibx_bond_wake(errand->lane->bond);
	free(signal);
}

bool ibx_lane_signal(struct ibx_lane *lane, enum ibx_frame_kind kind, const void *payload,
		     size_t size)
{
	struct signal *signal = lane->state ? malloc(sizeof(*signal) + size) : NULL;

	if (!signal)
		return false;
	signal->header = ibx_frame_header(lane->bond, kind);
	ibx_copy(signal->payload, payload, size);
	lane->signals |= 1U << kind;
	if (lane == lane->bond->stream.creditor)
		lane->bond->stream.creditor = NULL;
	ibx_errand_send(&signal->errand, lane, end_signal, &signal->header,
			sizeof(signal->header) + size,
			kind == IBX_FRAME_PROBE ? FI_DELIVERY_COMPLETE : 0);
	return true;
}

void ibx_lane_remind(struct ibx_lane *lane, enum ibx_frame_kind kind, const void *payload,
		     size_t size)
{
	if (!(lane->signals & 1U << kind))
		ibx_lane_signal(lane, kind, payload, size);
}

/* Only the first lane has RDMA, so packets return to it. Otherwise they stay where they are. */
struct ibx_lane *ibx_lane_choose(struct ibx_bond *bond)
{
	struct ibx_lane *best = bond->lanes->state == IBX_LANE_UP ? bond->lanes : bond->current;

	IBX_FOR_LANES(lane, bond)
		if (lane->state > best->state)
			best = lane;
	return best->state > IBX_LANE_DOWN ? best : NULL;
}
