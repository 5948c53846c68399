// SPDX-License-Identifier: BSD-2-Clause
#include "rdm/move.h"

#include "rdm/dial.h"
#include "rdm/hold.h"
#include "rdm/match/unexpected.h"
#include "rdm/op.h"

static bool is_open(const struct ibx_link *link)
{
	return link && link->state == IBX_LINK_OPEN && !link->error;
}

static bool may_take_spare(const struct ibx_session *session, uint32_t features)
{
	return is_open(session->link) && !session->spare &&
	       (!(features & IBX_FEATURE_NO_RDMA) ||
		session->link->credits.window >= IBX_ACCESS_WINDOW);
}

void ibx_move_hear_request(struct ibx_session *session, struct ibx_link *link)
{
	if (!may_take_spare(session, link->hello.features) ||
	    link->hello.incarnation != session->link->hello.incarnation)
		ibx_link_ops(link)->refuse(link, IBX_VERDICT_INCOMPATIBLE);
	else if (!ibx_link_ops(link)->accept(link))
		ibx_session_attach(session, link);
}

static void swap_links(struct ibx_session *session)
{
	struct ibx_link *old = session->link;

	ibx_assert(!session->fast_rma);
	old->gate = old->rma_gate = NULL;
	ibx_session_use(session, session->spare);
	session->spare = old;
	session->moves++;
	if (old->retirement)
		ibx_link_retire(session->link);
	ibx_link_ops(session->link)->wake(session->link);
}

static bool is_between_operations(const struct ibx_session *session)
{
	const struct ibx_op *next = ibx_op_first_queued(&session->requests);

	return ibx_list_is_empty(&session->replies) && !(next && next->active);
}

void ibx_move_advance(struct ibx_session *session)
{
	struct ibx_link *link = session->link;

	if (!link->is_vacating && is_open(session->spare) && !link->transport->is_closing) {
		ibx_link_block(link, IBX_BLOCKED_BY_MOVE, true);
		if (ibx_link_works(link) && is_between_operations(session)) {
			ibx_link_vacate(link);
			ibx_messages_drop_keys(&session->inflow);
		}
	}
	if (ibx_link_is_vacated(link))
		swap_links(session);
	else if (link->is_vacating)
		ibx_link_stall(link);
}

void ibx_move_note_end(struct ibx_session *session, struct ibx_link *link)
{
	bool was_done_with;

	if (ibx_link_is_vacated(session->link))
		swap_links(session);
	was_done_with = link == session->spare &&
			(link->state < IBX_LINK_OPEN || link->state == IBX_LINK_PARTED);
	if (link == session->link)
		swap_links(session);
	session->spare = NULL;
	if (session->hold.link == link)
		ibx_hold_forget(&session->hold);
	ibx_link_ops(session->link)->wake(session->link);
	if (was_done_with)
		return;
	session->loss = link->state == IBX_LINK_PEER_LEFT ? IBX_PEER_LEFT : IBX_LOST;
	ibx_link_fail_with(session->link, link);
}

static int start(struct ibx_session *session, bool without_rdma)
{
	uint32_t needed = IBX_FEATURE_MOVES | (without_rdma ? IBX_FEATURE_RMA_PACKETS : 0);
	uint32_t features = IBX_FEATURE_JOINS | (without_rdma ? IBX_FEATURE_NO_RDMA : 0);

	if (!may_take_spare(session, features))
		return -FI_EAGAIN;
	if (needed & ~session->link->hello.features)
		return -FI_EOPNOTSUPP;
	return ibx_session_start_link(session, features);
}

static int move(struct fid_ep *fid, fi_addr_t peer, bool without_rdma)
{
	struct ibx_rdm *ep = (struct ibx_rdm *)fid;
	struct ibx_session *session;
	int ret;

	ibx_lock(&ep->base.lock);
	if (!(ret = ibx_rdm_check_call(ep, IBX_TX_COUNTED)) &&
	    !(ret = ibx_session_look_up(ep, peer, &session)))
		ret = start(session, without_rdma);
	ibx_unlock(&ep->base.lock);
	return ret;
}

struct ibx_move_ops ibx_move_ops = { move };
