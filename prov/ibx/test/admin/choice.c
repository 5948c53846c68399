// SPDX-License-Identifier: BSD-2-Clause
/* FI_IBX_DEVICES and FI_IBX_INTERFACES decide what fi_getinfo offers. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../harness/pair.h"
#include "../survival/log.h"

enum { NAME_SIZE = 64 };

static const struct {
	const char *variable, *before, *after;
	bool offered;
} lists[] = {
	{ "FI_IBX_DEVICES", "other, ", ":[1-9]", true },
	{ "FI_IBX_DEVICES", "^other,", "0", true },
	{ "FI_IBX_DEVICES", "", ":200", false },
	{ "FI_IBX_DEVICES", "*,^other,", "", false },
	{ "FI_IBX_INTERFACES", "", "*", true },
	{ "FI_IBX_INTERFACES", "^", "", false },
};

/* Of the test's address. A child looks them up, as its parent must not have used libfabric. */
static struct {
	char device[NAME_SIZE], interface[NAME_SIZE];
} * names;

static void look_up_names(int unused)
{
	struct fi_info *info = discover(make_hints((struct options){ 0 }), test_address());
	const struct sockaddr *address = info->src_addr;
	struct ifaddrs *all;

	snprintf(names->device, NAME_SIZE, "%s", info->domain_attr->name);
	must(getifaddrs(&all));
	for (const struct ifaddrs *at = all; at; at = at->ifa_next)
		if (at->ifa_addr && at->ifa_addr->sa_family == address->sa_family &&
		    !memcmp(at->ifa_addr, address, info->src_addrlen))
			snprintf(names->interface, NAME_SIZE, "%s", at->ifa_name);
	check(*names->interface);
	freeifaddrs(all);
	fi_freeinfo(info);
}

static void try_list(int index)
{
	bool devices = strstr(lists[index].variable, "DEVICES");
	char list[2 * NAME_SIZE];

	snprintf(list, sizeof(list), "%s%s%s", lists[index].before,
		 devices ? names->device : names->interface, lists[index].after);
	situation("%s=%s", lists[index].variable, list);
	must(setenv(lists[index].variable, list, true));
	if (lists[index].offered)
		fi_freeinfo(discover(make_hints((struct options){ 0 }), test_address()));
	else
		expect_no_offer();
}

TEST(choice, a_list_keeps_or_leaves_out_a_device_a_port_or_an_interface)
{
	names = mmap(NULL, sizeof(*names), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	check(names != MAP_FAILED);
	must(reap(start_child(look_up_names, 0)));
	FOR_EACH(list, lists)
		must(reap(start_child(try_list, list - lists)));
}

TEST(choice, a_list_that_leaves_nothing_is_named_once)
{
	must(setenv("FI_IBX_DEVICES", "misspelt", true));
	capture_log("warn");
	expect_no_offer();
	check(strstr(take_log(), "FI_IBX_DEVICES leaves it out"));
	expect_no_offer();
	check(!strstr(take_log(), "FI_IBX_DEVICES"));
}
