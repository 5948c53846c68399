// SPDX-License-Identifier: BSD-2-Clause
/* Small duties that libfabric's man pages give a provider. */
#include <dlfcn.h>
#include <rdma/fi_tagged.h>

#include "../dgram/harness.h"
#include "../rdm/group.h"

static void receive_with_a_level(void)
{
	connect_pair((struct options){ FI_MSG });
	post(&far, RECVMSG, SMALL, .flags = FI_TRANSMIT_COMPLETE, .id = 1);
	post(&near, SEND, SMALL);
	check_eq(expect_done(far.rx, 1).flags, FI_MSG | FI_RECV);
}

TEST_EACH_TYPE(manual, a_receive_may_ask_for_transmit_completion)
{
	receive_with_a_level();
}

DGRAM_TEST(manual, so_may_one_of_a_datagram)
{
	receive_with_a_level();
}

TEST(manual, a_counter_has_default_flags_and_they_are_none)
{
	uint64_t flags = FI_COMPLETION;

	open_side(&near, (struct options){ .counters = true });
	check_eq(fi_control(&near.counters[SENDS]->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
	must(fi_control(&near.counters[SENDS]->fid, FI_GETOPSFLAG, &flags));
	check_eq(flags, 0);
	must(fi_control(&near.counters[SENDS]->fid, FI_SETOPSFLAG, &flags));
}

TEST_EACH_TYPE(manual, an_entry_names_the_first_open_fabric_and_domain_and_may_outlive_them)
{
	struct fi_info *before, *after;

	open_pair((struct options){ 0 });
	before = discover(make_hints((struct options){ 0 }), test_address());
	check_eq(before->fabric_attr->fabric, near.fabric);
	check_eq(before->domain_attr->domain, near.domain);
	close_pair();
	after = discover(before, test_address());
	check(!after->fabric_attr->fabric && !after->domain_attr->domain);
	fi_freeinfo(after);
}

TEST(manual, a_domain_is_not_opened_with_a_key_that_would_protect_nothing)
{
	struct fid_domain *domain;

	open_side(&near, (struct options){ 0 });
	near.info->domain_attr->auth_key_size = 1;
	check_eq(fi_domain(near.fabric, near.info, &domain, NULL), -FI_EINVAL);
	near.info->domain_attr->auth_key_size = 0;
}

/* The fields that follow those of libfabric 1.17, whose headers may have built this. */
struct newer_domain_attr {
	uint32_t tclass;
	size_t max_ep_auth_key;
	uint32_t max_group_id;
};

RDM_TEST(manual, the_newest_api_gets_its_own_fields)
{
	struct fi_info *hints = make_hints((struct options){ FI_TAGGED }), *info, *refused;
	const size_t size = offsetof(struct fi_cq_err_entry, err_data_size) + sizeof(size_t);
	union {
		struct fi_cq_err_entry entry;
		fi_addr_t words[16];
	} got = { .words = { 0 } };

	must(fi_getinfo(fi_version(), test_address(), NULL, FI_SOURCE, hints, &info));
	if (fi_version() >= FI_VERSION(2, 0)) {
		/* The version that we were linked to would drop the field. */
		__typeof__(fi_getinfo) *newest = dlsym(RTLD_DEFAULT, "fi_getinfo");

		((struct newer_domain_attr *)&hints->domain_attr->tclass)->max_group_id = 1;
		check_eq(newest(fi_version(), NULL, NULL, 0, hints, &refused), -FI_ENODATA);
	}
	fi_freeinfo(hints);
	open_side_from(&near, info, (struct options){ 0 });
	open_endpoint(&near, NULL);
	must(fi_trecvmsg(near.ep, &(struct fi_msg_tagged){ .addr = FI_ADDR_UNSPEC }, FI_PEEK));
	check_eq(fi_cq_readerr(near.rx, &got.entry, 0), 1);
	check_eq(got.words[size / sizeof(fi_addr_t)],
		 fi_version() >= FI_VERSION(1, 20) ? FI_ADDR_NOTAVAIL : 0);
}
