// SPDX-License-Identifier: BSD-2-Clause
#include "link/rc/keys.h"

#include "link/rc/pins.h"
#include "link/rc/post.h"
#include "link/rc/room.h"
#include "verbs/status.h"

/* Some devices take no more for one bind. */
enum { LARGEST_MW = 1 << 30 };

static void free_mw(struct ibv_mw *mw)
{
	ibx_result("ibv_dealloc_mw", ibv_dealloc_mw(mw));
}

/* Where one may still be bound, only its end is sure to kill the key. */
static void release_mws(struct ibx_io *io)
{
	struct ibx_rc *rc = (struct ibx_rc *)io->transport;

	while (io->mw_count) {
		struct ibv_mw *mw = io->keys[--io->mw_count].mw;

		if (io->error || io->remote.count || rc->unused_mw_count == IBX_UNUSED_MWS)
			free_mw(mw);
		else
			rc->unused_mws[rc->unused_mw_count++] = mw;
	}
}

static bool take_mws(struct ibx_rc *rc, struct ibx_io *io)
{
	for (; io->mw_count < io->local.count; io->mw_count++) {
		struct ibv_mw *mw = rc->unused_mw_count ? rc->unused_mws[--rc->unused_mw_count] :
							  ibv_alloc_mw(rc->transport.ep->domain->pd,
								       IBV_MW_TYPE_2);

		if (!mw)
			return false;
		io->keys[io->mw_count].mw = mw;
	}
	return true;
}

static bool find_regions(struct ibx_io *io)
{
	if (io->has_regions)
		return true;
	if (!ibx_pins_cached(io))
		return false;
	for (uint32_t i = 0; i < io->pin_count; i++)
		io->keys[i].region = io->pins[i]->mr;
	return true;
}

static bool prepare_mws(struct ibx_rc *rc, struct ibx_io *io)
{
	if (io->local.size <= IBX_RDM_EAGER_SIZE || io->local.size > LARGEST_MW)
		return false;
	if (take_mws(rc, io) && find_regions(io))
		return true;
	release_mws(io);
	return false;
}

static void add_key(struct ibx_io *io, uint32_t key)
{
	const struct ibx_segment *segment = &io->local.at[io->remote.count];

	ibx_segments_add(&io->remote, segment->address, segment->size, key);
}

static void choose_path(struct ibx_rc *rc, struct ibx_io *io)
{
	const struct ibx_device *device = ibx_rc_device(rc);

	io->transport = &rc->transport;
	/* The receiver pulls the bytes, and the sender at least need not copy them. */
	if (device->replays_badly) {
		if (!io->registered)
			ibx_pins_cheap(io, 0);
		return;
	}
	if ((device->lends_mws && prepare_mws(rc, io)) ||
	    !ibx_pins_once(io, IBV_ACCESS_REMOTE_READ))
		return;
	for (uint32_t i = 0; i < io->pin_count; i++)
		add_key(io, io->pins[i]->mr->rkey);
}

static void bind_next(struct ibx_rc_link *link, struct ibx_io *io)
{
	uint32_t i = io->remote.count, key = ibv_inc_rkey(io->keys[i].mw->rkey);
	struct ibv_send_wr request = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { io->keys[i].mw,
			     key,
			     { io->keys[i].region, io->local.at[i].address, io->local.at[i].size,
			       IBV_ACCESS_REMOTE_READ } },
	};

	add_key(io, key);
	ibx_rc_post(link, io, &request, NULL, false);
}

int ibx_rc_lend(struct ibx_link *base, struct ibx_io *io)
{
	struct ibx_rc_link *link = (struct ibx_rc_link *)base;

	if (!io->transport)
		choose_path(ibx_rc_of(link), io);
	while (io->remote.count < io->mw_count) {
		if (ibx_rc_reserve_request(link, io))
			return -FI_EAGAIN;
		bind_next(link, io);
	}
	return 0;
}

int ibx_rc_revoke(struct ibx_link *base, struct ibx_io *io)
{
	struct ibx_rc_link *link = (struct ibx_rc_link *)base;

	while (io->remote.count) {
		struct ibv_send_wr request = { .opcode = IBV_WR_LOCAL_INV };

		if (ibx_rc_reserve_request(link, io))
			return -FI_EAGAIN;
		request.invalidate_rkey = io->remote.at[--io->remote.count].key;
		/* Drivers leave that to us, and the next bind starts from it. */
		io->keys[io->remote.count].mw->rkey = request.invalidate_rkey;
		ibx_rc_post(link, io, &request, NULL, false);
	}
	return 0;
}

void ibx_rc_unpin(struct ibx_io *io)
{
	release_mws(io);
	ibx_pins_release(io);
}

void ibx_keys_close(struct ibx_rc *rc)
{
	while (rc->unused_mw_count)
		free_mw(rc->unused_mws[--rc->unused_mw_count]);
}
