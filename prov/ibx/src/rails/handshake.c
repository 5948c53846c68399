// SPDX-License-Identifier: BSD-2-Clause
#include "rails/handshake.h"

#include <stdlib.h>

#include "link/hello.h"
#include "link/state.h"
#include "log.h"
#include "rails/lane.h"

static const union ibx_address *name_of(const struct ibx_member *member)
{
	return &member->ep->rc.transport.name;
}

static struct ibx_wire_rail to_wire(const union ibx_address *address, uint32_t speed)
{
	struct ibx_wire_rail rail = { .port = ibx_address_port(address), .speed = speed };

	memcpy(rail.host, ibx_address_host(address), ibx_address_host_size(address));
	return rail;
}

/* It has the family, and the scope or partition, of the member that is to reach it. */
static union ibx_address from_wire(const struct ibx_wire_rail *rail,
				   const struct ibx_member *member)
{
	union ibx_address address = *name_of(member);

	memcpy(ibx_address_host(&address), rail->host, ibx_address_host_size(&address));
	ibx_address_set_port(&address, rail->port);
	return address;
}

static void pair(struct ibx_lane *lane, const struct ibx_wire_rail *rail)
{
	union ibx_address peer = from_wire(rail, lane->member);

	ibx_lane_aim(lane, &peer);
	lane->speed = ibx_max(ibx_min(lane->member->speed, rail->speed), 1);
}

/* Its handle is one that no other endpoint, and no earlier bond, is likely to have had. */
static struct ibx_bond *create(struct ibx_bonds *bonds, enum ibx_link_state state,
			       struct ibx_hello hello)
{
	struct ibx_wire_greeting *greeting = calloc(1, sizeof(*greeting));
	struct ibx_bond *bond;

	hello.window = IBX_BOND_WINDOW;
	hello = ibx_hello_complete(&bonds->transport, hello);
	bond = greeting ? ibx_bond_create(bonds, state, hello.incarnation ^ hello.serial) : NULL;
	if (!bond) {
		free(greeting);
		return NULL;
	}
	greeting->hello = hello;
	bond->greeting = greeting;
	bond->created_at = ibx_now();
	bond->was_requested = state == IBX_LINK_REQUESTED;
	bonds->unopened += bond->was_requested;
	return bond;
}

static const char *objection_to_terms(const struct ibx_hello *hello)
{
	return hello->window < IBX_ACCESS_WINDOW ||
			       hello->features & (IBX_FEATURE_JOINS | IBX_FEATURE_NO_RDMA) ?
		       "it asks for a kind of link that has no rails" :
		       NULL;
}

int ibx_bond_dial(struct ibx_transport *transport, const struct ibx_dial *dial,
		  struct ibx_link **link)
{
	struct ibx_bonds *bonds = (struct ibx_bonds *)transport;
	struct ibx_bond *bond = create(bonds, IBX_LINK_DIALLING, dial->hello);

	if (!bond)
		return -FI_ENOMEM;
	bond->greeting->name = to_wire(&dial->to, 0);
	IBX_FOR_LANES(lane, bond) {
		bond->greeting->rails[lane - bond->lanes] =
			to_wire(name_of(lane->member), lane->member->speed);
		ibx_lane_aim(lane, &dial->rails[lane - bond->lanes]);
	}
	if (!bond->lanes->state) {
		ibx_bond_release(bond);
		return -FI_ENOMEM;
	}
	ibx_list_append(&transport->links, &bond->base.list);
	ibx_bond_greet(bond);
	ibx_bonds_dispatch(bonds);
	*link = &bond->base;
	return 0;
}

void ibx_bond_hear_answer(struct ibx_bond *bond, const struct ibx_frame_header *header,
			  const struct ibx_wire_greeting *answer)
{
	struct ibx_link *link = &bond->base;
	const char *why;

	link->hello = answer->hello;
	if (header->kind == IBX_FRAME_REJECT) {
		ibx_link_fail_dial(link,
				   link->hello.verdict == IBX_VERDICT_CROSSED ? IBX_DIAL_CROSSED :
				   link->hello.verdict == IBX_VERDICT_BUSY    ? IBX_DIAL_MAY_PASS :
										IBX_DIAL_FINAL,
				   FI_ECONNREFUSED);
		return;
	}
	IBX_FOR_LANES(lane, bond)
		pair(lane, &answer->rails[lane - bond->lanes]);
	if ((why = ibx_accept_objection(link->transport, &link->hello)) ||
	    (why = objection_to_terms(&link->hello)) || !bond->lanes->state) {
		ibx_warn(EP_CTRL, "leaving %s: %s", ibx_address_text(link->name),
			 why ? why : "it has no first rail");
		ibx_link_fail_dial(link, IBX_DIAL_FINAL, FI_ECONNREFUSED);
		return;
	}
	if (!bond->current->state)
		bond->current = bond->lanes;
	bond->their_handle = header->from;
	ibx_link_agree(link, IBX_BOND_WINDOW);
	ibx_link_open_dialled(link);
}

/* The side that accepts */

static void pair_with_theirs(struct ibx_lane *lane, const struct ibx_wire_greeting *request,
			     int theirs)
{
	struct ibx_wire_rail *answer = &lane->bond->greeting->rails[theirs];

	if (lane->state || answer->port || !request->rails[theirs].port)
		return;
	pair(lane, &request->rails[theirs]);
	if (lane->state)
		*answer = to_wire(name_of(lane->member), lane->member->speed);
}

/*
 * The first rails go together, as the names do. The others pair up by subnet, and what is left in
 * order: routers may join them. A pair that does not work stays down.
 */
static void pair_all(struct ibx_bond *bond, const struct ibx_wire_greeting *request)
{
	pair_with_theirs(bond->lanes, request, 0);
	for (int by_subnet = 1; by_subnet >= 0; by_subnet--) {
		IBX_FOR_LANES(lane, bond) {
			for (int theirs = 1; theirs < IBX_RAIL_LIMIT && lane != bond->lanes;
			     theirs++) {
				union ibx_address peer =
					from_wire(&request->rails[theirs], lane->member);

				if (!by_subnet ||
				    ibx_interface_on_subnet(
					    &lane->member->ep->base.domain->interface, &peer))
					pair_with_theirs(lane, request, theirs);
			}
		}
	}
}

/* The first member has the host of the name, so there a request cannot claim another host's. */
static bool comes_from(const struct ibx_wire_greeting *request, const struct ibx_member *member,
		       const union ibx_address *source)
{
	for (int theirs = !!member->rail; theirs < (member->rail ? IBX_RAIL_LIMIT : 1); theirs++) {
		union ibx_address listed = from_wire(&request->rails[theirs], member);

		if (!ibx_address_compare(&listed, source))
			return true;
	}
	return false;
}

bool ibx_bond_hear_request(struct ibx_bonds *bonds, const struct ibx_member *member,
			   const union ibx_address *source, uint64_t handle,
			   const struct ibx_wire_greeting *request)
{
	union ibx_address from = from_wire(request->rails, bonds->members);
	union ibx_address to = from_wire(&request->name, bonds->members);
	struct ibx_bond *bond;
	struct ibx_lane *lane;
	const char *why;

	if (bonds->transport.is_closing || !request->rails->port ||
	    !comes_from(request, member, source) ||
	    ibx_address_compare(&to, &bonds->transport.name))
		return false;
	bond = create(bonds, IBX_LINK_REQUESTED, (struct ibx_hello){ 0 });
	if (!bond)
		return true;
	bond->base.hello = request->hello;
	bond->their_handle = handle;
	pair_all(bond, request);
	lane = &bond->lanes[member - bonds->members];
	if (lane->state && !ibx_address_compare(&lane->peer, source))
		ibx_lane_note_heard(lane);
	ibx_address_set_port(&from, request->hello.port);
	if ((why = ibx_request_objection(&bonds->transport, &request->hello)) ||
	    (why = objection_to_terms(&request->hello)))
		ibx_warn(EP_CTRL, "refusing %s: %s", ibx_address_text(&from), why);
	if (why || !bond->lanes->state)
		ibx_bond_refuse(&bond->base, why ? IBX_VERDICT_INCOMPATIBLE : IBX_VERDICT_NONE);
	else
		ibx_link_on_request(&bond->base, &from, &to);
	return true;
}

int ibx_bond_accept(struct ibx_link *link)
{
	struct ibx_bond *bond = (struct ibx_bond *)link;

	/* A new serial: one that has waited for its place is later than the links before it. */
	bond->greeting->hello = ibx_hello_complete(link->transport, bond->greeting->hello);
	ibx_list_append(&link->transport->links, &link->list);
	ibx_link_agree(link, IBX_BOND_WINDOW);
	ibx_link_note_accepted(link);
	ibx_bond_greet(bond);
	ibx_bond_wake(bond);
	return 0;
}

/* If the reject is lost, the request comes again. */
void ibx_bond_refuse(struct ibx_link *link, enum ibx_verdict verdict)
{
	struct ibx_bond *bond = (struct ibx_bond *)link;

	bond->greeting->hello.verdict = verdict;
	IBX_FOR_LANES(lane, bond)
		if (verdict && (lane->state == IBX_LANE_UP || lane == bond->lanes))
			ibx_lane_signal(lane, IBX_FRAME_REJECT, bond->greeting,
					sizeof(*bond->greeting));
	ibx_bonds_dispatch((struct ibx_bonds *)link->transport);
	ibx_bond_release(bond);
}
