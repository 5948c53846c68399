// SPDX-License-Identifier: BSD-2-Clause
/*
 * Sending messages. One packet's worth goes at once, a few more are pushed behind each other, and
 * anything larger is offered for the receiver to read when it has a buffer.
 */
#include "core/arguments.h"
#include "core/mr.h"
#include "rdm/burst.h"
#include "rdm/keys.h"
#include "rdm/rendezvous.h"
#include "rdm/transmit.h"

static int choose_protocol(struct ibx_op *op, const struct fi_msg_tagged *msg)
{
	/* Only an offer tells its sender of the match. */
	bool matched = op->flags & FI_MATCH_COMPLETE && op->flags & op->ep->group.owed;

	if (matched || op->local.size > IBX_PUSH_SIZE) {
		if (op->registered)
			ibx_keys_use_regions(op, msg->msg_iov, msg->desc, msg->iov_count);
		return ibx_offer_prepare(op);
	}
	op->header.type =
		op->local.size > IBX_RDM_EAGER_SIZE ? IBX_PACKET_PUSH : IBX_PACKET_MESSAGE;
	return 0;
}

static int prepare(struct ibx_op *op, const struct fi_msg_tagged *msg)
{
	const struct ibx_endpoint *ep = &op->ep->base;
	int ret;

	if ((ret = ibx_local_segments(&op->local, msg->msg_iov, msg->desc, msg->iov_count,
				      ep->tx.iov_limit, &op->registered)) ||
	    (ret = ibx_check_transmit_size(ep, op->local.size, op->flags)))
		return ret;
	op->header.flags = op->flags & FI_TAGGED ? IBX_PACKET_TAGGED : 0;
	op->header.tag = msg->tag;
	if (op->flags & FI_REMOTE_CQ_DATA) {
		op->header.flags |= IBX_PACKET_HAS_DATA;
		op->header.data = msg->data;
	}
	return choose_protocol(op, msg);
}

static ssize_t send_general(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags,
			    uint32_t kind)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	struct ibx_op *op;
	int ret;

	if (ibx_burst_send(ep, msg, flags, kind))
		return 0;
	ret = ibx_rdm_begin(ep, &op, ibx_step_stream, msg->context, flags, kind | FI_SEND);
	return ret ? ret : ibx_rdm_request(ep, msg->addr, op, prepare(op, msg));
}

/* The fast path: a message that goes inline, on a link with room for it. */

void ibx_rdm_derive_send_forms(struct ibx_rdm *ep)
{
	ep->small_sge[0].addr = (uintptr_t)&ep->scratch;
	ep->small_request = (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .sg_list = ep->small_sge };
	for (int inject = 0; inject < 2; inject++) {
		const struct ibx_preset *form =
			&ep->base.presets[inject ? IBX_PRESET_INJECT : IBX_PRESET_SEND];
		bool fast = form->max_inline >= sizeof(struct ibx_header) &&
			    !(form->flags & FI_MATCH_COMPLETE) &&
			    ep->base.domain->device->max_sge > 1;
		struct ibx_small_form small = {
			form->flags, form->kind, form->inline_send_flags,
			fast ? form->max_inline - sizeof(struct ibx_header) + 1 : 0
		};

		ep->small_forms[false][inject] = small;
		small.flags ^= FI_MSG | FI_TAGGED;
		ep->small_forms[true][inject] = small;
	}
}

IBX_INLINE bool send_small(struct fid_ep *fid, struct ibx_plain_send small)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	const struct ibx_small_form *form = &ep->small_forms[small.kind == FI_TAGGED][small.inject];
	struct ibx_link *link = ibx_link_at(ep, small.to);
	struct ibx_header *header = &ep->scratch.header;

	if (unlikely(!link) || unlikely(small.len >= form->too_long) ||
	    unlikely(!small.buf && small.len) || !ibx_sq_is_open(&link->sq) ||
	    unlikely(!link->credits) || ibx_regions_are_behind())
		return false;
	link->credits--;
	ibx_tally(&ep->base.statistics.sent.eager, small.len);
	*header = ibx_plain_header(link, small);
	ep->small_request.send_flags = form->send_flags;
	/* The driver copies inline data anyway; only a word or two is cheaper to copy twice. */
	if (ibx_copy_words(ep->scratch.payload, small.buf, small.len)) {
		ep->small_sge[0].length = sizeof(*header) + small.len;
		ep->small_request.num_sge = 1;
	} else {
		ep->small_sge[0].length = sizeof(*header);
		ep->small_sge[1] = (struct ibv_sge){ (uintptr_t)small.buf, small.len, 0 };
		ep->small_request.num_sge = small.len ? 2 : 1;
	}
	ibx_sq_post(&link->sq, &ep->group, &ep->small_request,
		    (struct ibx_work){ small.context, form->flags, form->kind });
	return true;
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	return send_general(fid,
			    &(struct fi_msg_tagged){ msg->msg_iov, msg->desc, msg->iov_count,
						     msg->addr, 0, 0, msg->context, msg->data },
			    flags, FI_MSG);
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_general(fid, msg, flags, FI_TAGGED);
}

static IBX_NOINLINE ssize_t send_longer(struct fid_ep *fid, const struct ibx_plain_send *send)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	uint64_t flags;

	if (ibx_burst_send_plain(ep, send))
		return 0;
	flags = send->inject ? FI_INJECT | IBX_NO_ENTRY : ep->base.tx.op_flags;
	return send_general(
		fid,
		&(struct fi_msg_tagged){ &(struct iovec){ (void *)send->buf, send->len },
					 (void **)&send->desc, 1, send->to, send->tag, 0,
					 send->context, send->data },
		flags | (send->has_data ? FI_REMOTE_CQ_DATA : 0), send->kind);
}

IBX_INLINE ssize_t send_plain(struct fid_ep *fid, struct ibx_plain_send send)
{
	struct ibx_plain_send copy;

	if (likely(send_small(fid, send)))
		return 0;
	/* A copy, so that on the other path the arguments can stay in registers. */
	copy = send;
	return send_longer(fid, &copy);
}

#define SEND_PLAIN(kind, ...) \
	send_plain(fid, \
		   (struct ibx_plain_send){ kind, .buf = buf, .len = len, .to = to, __VA_ARGS__ })

static ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc, fi_addr_t to,
			void *context)
{
	return SEND_PLAIN(FI_MSG, .desc = desc, .context = context);
}

static ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t to)
{
	return SEND_PLAIN(FI_MSG, .inject = true);
}

static ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			   fi_addr_t to, uint64_t tag, void *context)
{
	return SEND_PLAIN(FI_TAGGED, .desc = desc, .tag = tag, .context = context);
}

static ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return SEND_PLAIN(FI_TAGGED, .desc = desc, .tag = tag, .context = context, .has_data = true,
			  .data = data);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t to,
			     uint64_t tag)
{
	return SEND_PLAIN(FI_TAGGED, .inject = true, .tag = tag);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
				 fi_addr_t to, uint64_t tag)
{
	return SEND_PLAIN(FI_TAGGED, .inject = true, .tag = tag, .has_data = true, .data = data);
}

void ibx_rdm_set_send_ops(struct ibx_endpoint *ep)
{
	ep->msg_ops.send = msg_send;
	ep->msg_ops.sendmsg = msg_sendmsg;
	ep->msg_ops.inject = msg_inject;
	ep->tagged_ops.send = tagged_send;
	ep->tagged_ops.sendmsg = tagged_sendmsg;
	ep->tagged_ops.senddata = tagged_senddata;
	ep->tagged_ops.inject = tagged_inject;
	ep->tagged_ops.injectdata = tagged_injectdata;
}
