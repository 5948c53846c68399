// SPDX-License-Identifier: BSD-2-Clause
/* Wrong calls on an RDM endpoint and its address vector are refused, and change nothing. */
#include "request.h"

RDM_TEST(rdm_misuse, an_endpoint_takes_one_vector_of_its_own_domain)
{
	struct fid_ep *ep;

	open_group(2);
	must(fi_endpoint(alice->domain, alice->info, &ep, NULL));
	own(alice, &ep->fid);
	check_eq(fi_ep_bind(ep, &bob->av->fid, 0), -FI_EDOMAIN);
	must(fi_ep_bind(ep, &alice->av->fid, 0));
	check_eq(fi_ep_bind(ep, &alice->av->fid, 0), -FI_EINVAL);
}

RDM_TEST(rdm_misuse, a_wrong_control_call_leaves_the_endpoint_working)
{
	struct request *receive;
	union name name;

	open_group(2);
	receive = start_receive(alice, SMALL);
	name = name_of(&bob->ep->fid);
	must(fi_enable(alice->ep));
	check_eq(fi_cancel(&alice->ep->fid, NULL), -FI_EINVAL);
	check_eq(fi_setname(&alice->ep->fid, &name, alice->info->src_addrlen), -FI_EOPBADSTATE);
	check_eq(
		fi_setopt(&alice->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(char){ 1 }, 1),
		-FI_EINVAL);
	expect_match(receive, start_send(bob, SMALL));
}

RDM_TEST(rdm_misuse, a_wrong_call_on_a_vector_leaves_its_addresses)
{
	union name wildcard = { .in6 = { 0 } };
	fi_addr_t address;

	open_group(2);
	wildcard.any.sa_family = name_of(&bob->ep->fid).any.sa_family;
	check_eq(fi_av_insert(alice->av, &wildcard, 1, &address, 0, NULL), 0);
	check_eq(address, FI_ADDR_NOTAVAIL);
	check_eq(fi_av_insert(alice->av, NULL, 1, &address, 0, NULL), -FI_EINVAL);
	check_eq(fi_av_remove(alice->av, &alice->peer, 1, FI_MORE), -FI_EBADFLAGS);
	check_eq(fi_av_remove(alice->av, NULL, 1, 0), -FI_EINVAL);
	exchange(alice, bob, SMALL);
}

RDM_TEST(rdm_misuse, an_atomic_needs_room_for_its_result_and_its_target)
{
	uint64_t operand[2] = { 1, 1 }, result[2];
	struct fi_ioc two = { operand, 2 }, one = { result, 1 };
	struct fi_rma_ioc target;
	struct fi_msg_atomic msg = { &two, NULL, 1, 0, &target, 1, FI_UINT64, FI_SUM };

	connect_group(2);
	msg.addr = alice->peer;
	target = (struct fi_rma_ioc){ bob->memory->address, 2, bob->memory->key };
	check_eq(fi_fetch_atomicmsg(alice->ep, &msg, &one, NULL, 1, 0), -FI_EINVAL);
	target.count = 1;
	check_eq(fi_atomicmsg(alice->ep, &msg, 0), -FI_EINVAL);
	exchange(alice, bob, 0);
	expect_zero(bob->memory->bytes, sizeof(operand));
}
