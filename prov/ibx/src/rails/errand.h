// SPDX-License-Identifier: BSD-2-Clause
/*
 * An *errand* is one call that a member makes for a bond. It is never turned away: whatever becomes
 * of it, its `end` is called once, later, and in a handler. A bond lasts until its last has ended.
 */
#pragma once

#include "rails/rails.h"

struct ibx_errand {
	struct ibx_principal principal;
	struct ibx_list of_bond, reported;
	struct ibx_lane *lane;
	/* It has to free the errand, or to use it again. */
	void (*end)(struct ibx_errand *errand);
	/* Its buffers are the application's, so that its bond cannot end before it. */
	bool borrows;
	int error, status;
	/* Of a receive. */
	size_t size;
};

/* Before its call. Returns the principal for that. */
struct ibx_principal *ibx_errand_begin(struct ibx_errand *errand, struct ibx_lane *lane,
				       void (*end)(struct ibx_errand *errand), bool borrows);

/* After it, with what it has returned. */
void ibx_errand_note_call(struct ibx_errand *errand, ssize_t ret);

/* Both of those around a send of the errand's own bytes, as a frame. */
void ibx_errand_send(struct ibx_errand *errand, struct ibx_lane *lane,
		     void (*end)(struct ibx_errand *errand), void *bytes, size_t size,
		     uint64_t flags);

/* Takes back a receive that is not matched, or a transmit that has not started. */
bool ibx_errand_withdraw(struct ibx_errand *errand);

/* Makes all that borrow end soon, without the peer's help. None that waits behind them starts. */
void ibx_errands_recall(struct ibx_bond *bond);

/* Ends those that have been reported. */
void ibx_errands_settle(struct ibx_bonds *bonds);

/* It has opened, or never will. */
void ibx_bond_end_greeting(struct ibx_bond *bond);

/* The owner is done with it. It is freed now, or with its last errand. */
void ibx_bond_release(struct ibx_bond *bond);

/* The link between the lane's members, or NULL. */
struct ibx_link *ibx_lane_link(const struct ibx_lane *lane);

/* Gives it a partner, or with a port of 0 none. Without memory it has none either. */
void ibx_lane_aim(struct ibx_lane *lane, const union ibx_address *peer);
