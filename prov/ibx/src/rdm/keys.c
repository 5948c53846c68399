// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/keys.h"

#include "core/mr.h"
#include "rdm/pins.h"
#include "rdm/transmit.h"
#include "verbs/status.h"

/* Some devices take no more for one bind. */
enum { LARGEST_WINDOW = 1 << 30 };

void ibx_keys_use_regions(struct ibx_op *op, const struct iovec *iov, void **desc, size_t count)
{
	uint32_t found = 0;

	for (size_t i = 0; i < count; i++) {
		if (!iov[i].iov_len)
			continue;
		if (!ibx_mr_region(desc[i])->is_bindable)
			return;
		op->windows[found++].over = ibx_mr_region(desc[i])->local;
	}
	op->has_bindable_regions = true;
}

static void free_window(struct ibv_mw *window)
{
	ibx_result("ibv_dealloc_mw", ibv_dealloc_mw(window));
}

static void give_back(struct ibx_rdm *ep, struct ibv_mw *window)
{
	if (ep->unused_window_count < IBX_UNUSED_WINDOWS)
		ep->unused_windows[ep->unused_window_count++] = window;
	else
		free_window(window);
}

static bool take_windows(struct ibx_op *op)
{
	struct ibx_rdm *ep = op->ep;

	for (; op->window_count < op->local.count; op->window_count++) {
		struct ibv_mw *window = ep->unused_window_count ?
						ep->unused_windows[--ep->unused_window_count] :
						ibv_alloc_mw(ep->base.domain->pd, IBV_MW_TYPE_2);

		if (!window)
			return false;
		op->windows[op->window_count].window = window;
	}
	return true;
}

static bool find_bindable(struct ibx_op *op)
{
	if (op->has_bindable_regions)
		return true;
	if (!ibx_op_pin_cached(op))
		return false;
	for (uint32_t i = 0; i < op->pin_count; i++)
		op->windows[i].over = op->pins[i]->mr;
	return true;
}

static bool prepare_windows(struct ibx_op *op)
{
	if (op->local.size <= IBX_RDM_EAGER_SIZE || op->local.size > LARGEST_WINDOW)
		return false;
	if (take_windows(op) && find_bindable(op))
		return true;
	while (op->window_count)
		give_back(op->ep, op->windows[--op->window_count].window);
	return false;
}

static void add_key(struct ibx_op *op, uint32_t key)
{
	const struct ibx_segment *segment = &op->local.at[op->remote.count];

	ibx_segments_add(&op->remote, segment->address, segment->size, key);
}

static void choose_kind(struct ibx_op *op)
{
	const struct ibx_device *device = op->ep->base.domain->device;

	op->transferring = true;
	/* The receiver pulls the bytes, and the sender at least need not copy them. */
	if (device->replays_badly) {
		if (!op->registered)
			ibx_op_pin_cheaply(op, 0);
		return;
	}
	if ((device->lends_mws && prepare_windows(op)) ||
	    !ibx_op_pin_once(op, IBV_ACCESS_REMOTE_READ))
		return;
	for (uint32_t i = 0; i < op->pin_count; i++)
		add_key(op, op->pins[i]->mr->rkey);
}

static void bind_next(struct ibx_link *link, struct ibx_op *op)
{
	const struct ibx_segment *segment = &op->local.at[op->remote.count];
	struct ibx_window *next = &op->windows[op->remote.count];
	uint32_t key = ibv_inc_rkey(next->window->rkey);
	struct ibv_send_wr request = {
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = { next->window,
			     key,
			     { next->over, segment->address, segment->size,
			       IBV_ACCESS_REMOTE_READ } },
	};

	add_key(op, key);
	ibx_link_post(link, op, &request, NULL, false);
}

int ibx_keys_make(struct ibx_link *link, struct ibx_op *op)
{
	if (!op->transferring)
		choose_kind(op);
	while (op->remote.count < op->window_count) {
		if (ibx_link_reserve(link, 1, 0, 0))
			return -FI_EAGAIN;
		bind_next(link, op);
	}
	return 0;
}

static int step_invalidate(struct ibx_link *link, struct ibx_op *op)
{
	while (op->remote.count) {
		struct ibv_send_wr request = { .opcode = IBV_WR_LOCAL_INV };

		if (ibx_link_reserve(link, 1, 0, 0))
			return -FI_EAGAIN;
		request.invalidate_rkey = op->remote.at[--op->remote.count].key;
		/* Drivers leave that to us, and the next bind starts from it. */
		op->windows[op->remote.count].window->rkey = request.invalidate_rkey;
		ibx_link_post(link, op, &request, NULL, false);
	}
	return 0;
}

/* The message has arrived, whatever became of the link after that. */
static bool finish_delivered(struct ibx_op *op)
{
	op->error = 0;
	return ibx_op_finish_transmit(op);
}

void ibx_keys_withdraw(struct ibx_link *link, struct ibx_op *op)
{
	if (!op->window_count)
		return;
	op->step = step_invalidate;
	op->finish = finish_delivered;
	op->references++;
	ibx_link_reply(link, op);
}

/* After a failure a window may still be bound, and only its end is sure to kill the key. */
void ibx_keys_release(struct ibx_op *op)
{
	while (op->window_count) {
		struct ibv_mw *window = op->windows[--op->window_count].window;

		if (op->error)
			free_window(window);
		else
			give_back(op->ep, window);
	}
}

void ibx_keys_close(struct ibx_rdm *ep)
{
	while (ep->unused_window_count)
		free_window(ep->unused_windows[--ep->unused_window_count]);
}
