// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/op.h"

#include <stdlib.h>

#include "rdm/keys.h"
#include "rdm/pins.h"

bool ibx_op_finish_transmit(struct ibx_op *op)
{
	if (!(op->flags & IBX_KIND_FLAGS) || op->ep->closing)
		return true;
	if (op->error)
		ibx_endpoint_fail_work(&op->ep->base, op->context, op->flags, op->error,
				       op->status);
	else
		ibx_endpoint_transmitted(&op->ep->base, op->context, op->flags);
	return true;
}

struct ibx_op *ibx_op_create(struct ibx_rdm *ep, ibx_step *step, void *context, uint32_t flags)
{
	struct ibx_op *op = ep->unused_ops;

	if (op)
		ep->unused_ops = op->context;
	else if (!(op = malloc(sizeof(*op))))
		return NULL;
	op->step = step;
	op->finish = ibx_op_finish_transmit;
	op->ep = ep;
	op->link = NULL;
	op->references = 1;
	op->error = op->status = 0;
	op->context = context;
	op->flags = flags;
	op->registered = op->transferring = op->has_bindable_regions = op->active = false;
	op->header = (struct ibx_header){ 0 };
	op->bytes = NULL;
	op->size = 0;
	op->pin_count = op->window_count = 0;
	ibx_segments_clear(&op->local);
	ibx_segments_clear(&op->remote);
	return op;
}

void ibx_op_discard(struct ibx_op *op)
{
	if (op->bytes)
		free(op->bytes);
	op->context = op->ep->unused_ops;
	op->ep->unused_ops = op;
}

void ibx_op_release(struct ibx_op *op, int error, int status)
{
	if (!op->error) {
		op->error = error;
		op->status = status;
	}
	if (--op->references)
		return;
	/* Before it is reported: the application may then free the memory. */
	if (op->pin_count | op->window_count) {
		ibx_keys_release(op);
		ibx_op_unpin(op);
	}
	if (op->active) {
		op->active = false;
		op->link->active--;
		ibx_link_unstall(op->link);
	}
	if (op->finish(op))
		ibx_op_discard(op);
}

void ibx_ops_free(struct ibx_rdm *ep)
{
	struct ibx_op *op;

	while ((op = ep->unused_ops)) {
		ep->unused_ops = op->context;
		free(op);
	}
	ibx_keys_close(ep);
	ibx_cache_flush(ep->base.domain->pd);
}

void ibx_op_wait(struct ibx_op *op, struct ibx_list *list)
{
	op->references++;
	ibx_list_append(list, &op->waiting);
}

void ibx_op_end_wait(struct ibx_op *op, int error)
{
	ibx_list_remove(&op->waiting);
	ibx_op_release(op, error, 0);
}
