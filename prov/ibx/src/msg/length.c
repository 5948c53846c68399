// SPDX-License-Identifier: BSD-2-Clause
#include "msg/length.h"

#include <endian.h>
#include <stdlib.h>

#include "log.h"
#include "msg/endpoint.h"

int ibx_lengths_open(struct ibx_msg_endpoint *ep)
{
	struct ibx_lengths *lengths = &ep->lengths;
	const struct ibx_device *device = ep->base.domain->device;
	size_t size;

	if (lengths->mr || !(ep->base.caps & FI_REMOTE_WRITE) || !device->tells_immediates ||
	    ibx_has_quirk(device, IBX_IGNORES_IOVA))
		return 0;
	/*
	 * One for each receive that may be waiting to be polled, and one for the write that has
	 * none yet. A power of two, so that serials can wrap around.
	 */
	lengths->note_count = ibx_round_up_pow2(ep->base.receiver->rx.size + 1);
	size = sizeof(struct ibx_mailbox) + lengths->note_count * sizeof(struct ibx_length_note);
	free(lengths->mailbox);
	lengths->mailbox = ibx_domain_allocate_at_zero(ep->base.domain, size);
	if (!lengths->mailbox)
		return -FI_ENOMEM;
	lengths->mailbox->note_count = htole64(lengths->note_count);
	return ibx_register(ep->base.domain->pd, lengths->mailbox, size, 0,
			    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
				    IBV_ACCESS_REMOTE_WRITE,
			    &lengths->mr);
}

void ibx_lengths_close(struct ibx_lengths *lengths)
{
	if (lengths->mr)
		ibx_result("ibv_dereg_mr", ibv_dereg_mr(lengths->mr));
	free(lengths->mailbox);
}

struct ibx_flush_word ibx_lengths_flush_word(const struct ibx_msg_endpoint *ep)
{
	if (ep->lengths.mr)
		return (struct ibx_flush_word){ ep->lengths.mr->rkey, 0 };
	return ibx_domain_flush_word(ep->base.domain);
}

static int ask_for_count(struct ibx_msg_endpoint *ep)
{
	struct ibv_sge sge;
	struct ibv_send_wr request;
	int ret;

	if ((ret = ibx_msg_landing(ep, &ep->landing.note_count, &sge)) ||
	    (ret = ibx_msg_make_room(ep, 1, FI_WRITE)))
		return ret;
	ibx_sq_make_flush(&ep->sq, &request);
	request.sg_list = &sge;
	request.send_flags = IBV_SEND_SIGNALED;
	ibx_sq_submit(&ep->sq, &request, 1, (struct ibx_work){ 0 });
	ep->lengths.asked_at = ep->sq.head;
	return 0;
}

static int learn_count(struct ibx_msg_endpoint *ep)
{
	int ret = ep->lengths.asked_at ? 0 : ask_for_count(ep);

	if (ret || ep->sq.tail >= ep->lengths.asked_at)
		return ret;
	ibx_ticker_progress(ep->tx_ticker);
	return ep->sq.tail >= ep->lengths.asked_at ? 0 : -FI_EAGAIN;
}

int ibx_lengths_make_note(struct ibx_msg_endpoint *ep, struct ibv_send_wr *request,
			  struct ibv_sge *sge, size_t size)
{
	uint32_t serial = ep->base.statistics.sent.eager.count + ep->lengths.data_writes + 1;
	struct ibx_length_note note = { htole32(serial), htole32(size) };
	struct ibx_segments copy = { 0 };
	int ret = learn_count(ep);
	uint64_t count = le64toh(ep->landing.note_count);

	ibx_segments_add(&copy, (uintptr_t)&note, sizeof(note), 0);
	if (ret || !count || (ret = ibx_outbox_put(ep, IBX_OUTBOX_NOTE, &copy)))
		return ret;
	*sge = (struct ibv_sge){ copy.at->address, sizeof(note), copy.at->key };
	*request = (struct ibv_send_wr){
		.sg_list = sge,
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { sizeof(struct ibx_mailbox) + serial % count * sizeof(note),
			     ep->sq.flush.key },
	};
	return 1;
}

size_t ibx_lengths_take(struct ibx_msg_endpoint *ep, size_t size)
{
	struct ibx_lengths *lengths = &ep->lengths;
	struct ibx_length_note *note;

	if (!lengths->mr)
		return size;
	note = &lengths->mailbox->notes[ep->rq.tail % lengths->note_count];
	if (le32toh(note->serial) == ep->rq.tail && note->size)
		size = le32toh(note->size);
	*note = (struct ibx_length_note){ 0 };
	return size;
}
