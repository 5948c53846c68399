/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fast path of a call, which the owner inlines. `link` is an RC link that nothing blocks. Each
 * returns false, having sent nothing, if the call needs its general form.
 */
#pragma once

#include "core/single.h"
#include "link/rc/burst.h"

IBX_INLINE bool ibx_rc_send_inline(struct ibx_rc *rc, struct ibx_link *link,
				   struct ibx_short_send send, struct fi_ibx_traffic *traffic)
{
	const struct ibx_inline_preset *preset = &rc->presets[send.kind == FI_TAGGED][send.inject];
	struct ibx_send_queue *sq = &((struct ibx_rc_link *)link)->sq;
	struct ibx_header *header = &rc->scratch.header;

	if (unlikely(send.len >= preset->too_long) || unlikely(!send.buf && send.len) ||
	    !ibx_sq_is_open(sq) || unlikely(!link->credits.left) || ibx_regions_are_behind())
		return false;
	link->credits.left--;
	ibx_tally(traffic, send.len);
	ibx_header_store(header, ibx_short_header(send, ibx_credits_announce(&link->credits)));
	rc->inline_request.send_flags = preset->send_flags;
	/* The driver copies inline data anyway; only a word or two is cheaper to copy twice. */
	if (ibx_copy_words(rc->scratch.payload, send.buf, send.len)) {
		rc->inline_sge[0].length = sizeof(*header) + send.len;
		rc->inline_request.num_sge = 1;
	} else {
		rc->inline_sge[0].length = sizeof(*header);
		rc->inline_sge[1] = (struct ibv_sge){ (uintptr_t)send.buf, send.len, 0 };
		rc->inline_request.num_sge = send.len ? 2 : 1;
	}
	ibx_sq_post(sq, &rc->group, &rc->inline_request,
		    (struct ibx_work){ send.context, preset->flags, preset->kind });
	return true;
}

IBX_INLINE bool ibx_rc_transfer_single(struct ibx_endpoint *ep, struct ibx_rc *rc,
				       struct ibx_link *link, struct ibx_single single)
{
	return ibx_single_post(ep, &((struct ibx_rc_link *)link)->sq, &rc->group, single);
}
