// SPDX-License-Identifier: BSD-2-Clause
#include "msg/outbox.h"

#include "msg/endpoint.h"

static size_t entry_size(const struct ibx_msg_endpoint *ep)
{
	return ep->base.inject_size > ep->base.max_inline ? ep->base.inject_size :
							    sizeof(struct ibx_length_note);
}

/* An entry is filled before there is room in the queue, and lasts to the end of its operation. */
static size_t entry_count(const struct ibx_msg_endpoint *ep)
{
	return ep->sq.capacity + IBX_SQ_MIN_CAPACITY;
}

static int open_outbox(struct ibx_msg_endpoint *ep)
{
	size_t size = entry_count(ep) * entry_size(ep);
	struct ibx_outbox *outbox = &ep->outbox;
	uintptr_t start;

	free(outbox->entries);
	outbox->entries = malloc(size);
	start = (uintptr_t)outbox->entries;
	if (start)
		outbox->pin = ibx_pin_once(&ep->base.domain->registrar,
					   (struct ibx_range){ start, start + size }, 0);
	return outbox->pin ? 0 : -FI_ENOMEM;
}

int ibx_outbox_put(struct ibx_msg_endpoint *ep, enum ibx_outbox_use use,
		   struct ibx_segments *segments)
{
	int ret = ep->outbox.pin ? 0 : open_outbox(ep);
	size_t size = segments->size;
	char *entry;

	if (ret)
		return ret;
	entry = ep->outbox.entries + (ep->sq.head + use) % entry_count(ep) * entry_size(ep);
	ibx_segments_read(segments, entry, size);
	ibx_segments_set(segments, entry, size, ep->outbox.pin->mr->lkey);
	return 0;
}

void ibx_outbox_close(struct ibx_outbox *outbox)
{
	if (outbox->pin)
		ibx_pin_release(outbox->pin);
	free(outbox->entries);
}
