// SPDX-License-Identifier: BSD-2-Clause
#include "rails/errand.h"

#include <stdlib.h>

#include "rdm/calls.h"
#include "rdm/queue.h"

static void report(struct ibx_principal *principal, struct ibx_completion *outcome)
{
	struct ibx_errand *errand = (struct ibx_errand *)principal;
	struct ibx_bond *bond = errand->lane->bond;
	struct ibx_bonds *bonds = ibx_bonds_of(bond);

	errand->error = outcome->error;
	errand->status = outcome->status;
	errand->size = outcome->entry.len;
	bond->unseen_failures += !!errand->error;
	ibx_list_append(&bonds->reported, &errand->reported);
	if (bonds->is_running)
		ibx_poller_defer(&bonds->ep->rc.ticker.poller, &bonds->task);
}

struct ibx_principal *ibx_errand_begin(struct ibx_errand *errand, struct ibx_lane *lane,
				       void (*end)(struct ibx_errand *errand), bool borrows)
{
	*errand = (struct ibx_errand){ .principal.report = report, .lane = lane, end, borrows };
	ibx_list_init(&errand->principal.ops);
	ibx_list_init(&errand->reported);
	ibx_list_append(&lane->bond->errands, &errand->of_bond);
	lane->bond->borrowers += borrows;
	return &errand->principal;
}

void ibx_errand_note_call(struct ibx_errand *errand, ssize_t ret)
{
	if (ret)
		report(&errand->principal, &(struct ibx_completion){ .error = -ret });
}

void ibx_errand_send(struct ibx_errand *errand, struct ibx_lane *lane,
		     void (*end)(struct ibx_errand *errand), void *bytes, size_t size,
		     uint64_t flags)
{
	struct fi_msg_tagged msg = { &(struct iovec){ bytes, size }, NULL, 1, .addr = lane->place };

	ibx_errand_note_call(errand,
			     ibx_rdm_send(lane->member->ep, &msg, FI_TRIGGER | flags, FI_MSG,
					  ibx_errand_begin(errand, lane, end, false)));
}

bool ibx_errand_withdraw(struct ibx_errand *errand)
{
	struct ibx_op *op = ibx_list_first(&errand->principal.ops, struct ibx_op, among_principals);

	if (!ibx_list_is_empty(&errand->reported))
		return true;
	return op ? ibx_request_withdraw(op) :
		    ibx_receive_cancel(&errand->lane->member->ep->base, &errand->principal);
}

struct ibx_link *ibx_lane_link(const struct ibx_lane *lane)
{
	struct ibx_session *session;

	return !lane->state || ibx_session_look_up(lane->member->ep, lane->place, &session) ?
		       NULL :
		       session->link;
}

/* Nothing but the end of its link takes back a call that is under way. */
void ibx_errands_recall(struct ibx_bond *bond)
{
	IBX_LIST_FOREACH(at, &bond->errands) {
		struct ibx_errand *errand = ibx_container(at, struct ibx_errand, of_bond);
		struct ibx_link *link;

		if (!ibx_errand_withdraw(errand) && errand->borrows &&
		    (link = ibx_lane_link(errand->lane)))
			ibx_link_fail(link, FI_ECONNRESET);
	}
}

void ibx_lane_aim(struct ibx_lane *lane, const union ibx_address *peer)
{
	struct ibx_av *av = (struct ibx_av *)lane->member->av;

	if (lane->state && !ibx_address_compare(&lane->peer, peer))
		return;
	if (lane->state)
		ibx_av_remove(av, &lane->place, 1);
	lane->peer = *peer;
	lane->state = !ibx_address_port(peer) || ibx_av_add(av, peer, NULL, &lane->place) ?
			      IBX_LANE_NONE :
			      IBX_LANE_UNTRIED;
}

static void free_if_done(struct ibx_bond *bond)
{
	if (!bond->has_ended || !ibx_list_is_empty(&bond->errands))
		return;
	IBX_FOR_LANES(lane, bond)
		ibx_lane_aim(lane, &(union ibx_address){ .in6 = { 0 } });
	ibx_bonds_of(bond)->lingering--;
	free(bond);
}

void ibx_bond_end_greeting(struct ibx_bond *bond)
{
	ibx_bonds_of(bond)->unopened -= bond->greeting && bond->was_requested;
	free(bond->greeting);
	bond->greeting = NULL;
}

void ibx_bond_release(struct ibx_bond *bond)
{
	ibx_task_cancel(&bond->task);
	ibx_bond_end_greeting(bond);
	ibx_hash_remove(&ibx_bonds_of(bond)->by_handle, &bond->by_handle);
	ibx_bonds_of(bond)->lingering++;
	bond->has_ended = true;
	free_if_done(bond);
}

void ibx_errands_settle(struct ibx_bonds *bonds)
{
	struct ibx_errand *errand;

	while ((errand = ibx_list_first(&bonds->reported, struct ibx_errand, reported))) {
		struct ibx_bond *bond = errand->lane->bond;

		ibx_list_remove(&errand->reported);
		ibx_list_remove(&errand->of_bond);
		bond->borrowers -= errand->borrows;
		bond->unseen_failures -= !!errand->error;
		if (errand->error || errand->borrows)
			ibx_bond_wake(bond);
		errand->end(errand);
		free_if_done(bond);
	}
}
