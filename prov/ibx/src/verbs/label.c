// SPDX-License-Identifier: BSD-2-Clause
#include "verbs/label.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The kernel sends no longer part to a reader whose buffer is this long. */
enum { PART_SIZE = 8192 };

static bool describes(const struct nlmsghdr *message, const char *label,
		      const union ibx_address *address)
{
	const struct rtattr *at = IFA_RTA(NLMSG_DATA(message));
	int left = IFA_PAYLOAD(message), agreements = 0;

	for (; RTA_OK(at, left); at = RTA_NEXT(at, left)) {
		if (at->rta_type == IFA_LABEL)
			agreements += !strncmp(RTA_DATA(at), label, RTA_PAYLOAD(at));
		else if (at->rta_type == IFA_LOCAL)
			agreements += !memcmp(RTA_DATA(at), &address->in.sin_addr,
					      sizeof(address->in.sin_addr));
	}
	return agreements == 2;
}

/* Returns the interface's number, or 0. */
static unsigned int read_answer(int fd, const char *label, const union ibx_address *address)
{
	struct nlmsghdr part[PART_SIZE / sizeof(struct nlmsghdr)];
	ssize_t left;

	while ((left = TEMP_FAILURE_RETRY(recv(fd, part, sizeof(part), 0))) > 0) {
		for (const struct nlmsghdr *at = part; NLMSG_OK(at, left);
		     at = NLMSG_NEXT(at, left)) {
			if (at->nlmsg_type != RTM_NEWADDR)
				return 0;
			if (describes(at, label, address))
				return ((const struct ifaddrmsg *)NLMSG_DATA(at))->ifa_index;
		}
	}
	return 0;
}

static unsigned int ask_kernel(const char *label, const union ibx_address *address)
{
	struct {
		struct nlmsghdr header;
		struct ifaddrmsg body;
	} request = { { sizeof(request), RTM_GETADDR, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
		      { .ifa_family = AF_INET } };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	unsigned int index = 0;

	if (fd < 0)
		return 0;
	if (send(fd, &request, sizeof(request), 0) > 0)
		index = read_answer(fd, label, address);
	close(fd);
	return index;
}

/* The colon is only a custom: a label may be any word. */
void ibx_label_owner(const char *label, const union ibx_address *address, char name[IF_NAMESIZE])
{
	if (ibx_address_is_ipv6(address) || if_nametoindex(label) ||
	    !if_indextoname(ask_kernel(label, address), name))
		snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(label, ":"), label);
}
