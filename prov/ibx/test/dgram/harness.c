// SPDX-License-Identifier: BSD-2-Clause
#include "harness.h"

#include <netdb.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* An exit status that no sanitizer uses. */
enum { REFUSED = 42 };

static const struct options plain = { .caps = FI_MSG };

static void expect_refusal(void)
{
	struct fi_info *hints, *all = discover(NULL, NULL);
	struct fid_ep *ep;

	for (const struct fi_info *info = all; info; info = info->next)
		check(info->ep_attr->type != FI_EP_DGRAM);
	fi_freeinfo(all);
	open_side(&near, plain);
	endpoint_type = FI_EP_DGRAM;
	hints = make_hints(plain);
	check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &all), -FI_ENODATA);
	check_eq(fi_endpoint(near.domain, hints, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(hints);
}

static void exit_without_datagrams(int unused)
{
	if (device_has_datagrams())
		return;
	expect_refusal();
	close_pair();
	_exit(REFUSED);
}

/* A child looks at the device, since the body may have settings to make before its first use. */
void run_on_datagrams(void (*body)(void))
{
	int status = reap(start_child(exit_without_datagrams, 0));

	if (WIFEXITED(status) && WEXITSTATUS(status) == REFUSED)
		return;
	must(status);
	endpoint_type = FI_EP_DGRAM;
	body();
}

void open_datagram_pair(struct options options)
{
	options.caps |= FI_MSG;
	close_pair();
	open_side(&near, options);
	options.address = options.address ? options.address : getenv("LAB_PEER_ADDR");
	open_side(&far, options);
	join(&near, &far);
}

const char *ipv6_address(void)
{
	struct fi_info *hints = make_hints(plain), *info;
	static char host[NI_MAXHOST];

	hints->addr_format = FI_SOCKADDR_IN6;
	info = discover(hints, NULL);
	must(getnameinfo(info->src_addr, info->src_addrlen, host, sizeof(host), NULL, 0,
			 NI_NUMERICHOST));
	fi_freeinfo(info);
	return host;
}

union name stop_endpoint(struct side *side)
{
	union name name = name_of(&side->ep->fid);

	close_early(side, &side->ep->fid);
	side->ep = NULL;
	return name;
}

void start_endpoint(struct side *side, union name name)
{
	create_endpoint(side, NULL);
	must(fi_setname(&side->ep->fid, &name, side->info->src_addrlen));
	bind_endpoint(side);
	must(fi_enable(side->ep));
}

void expect_sends_to_wait(struct side *side)
{
	struct fi_cq_err_entry entry;

	for (int64_t end = now_ms() + QUIET_MS; now_ms() < end; sleep_ms(1))
		check(!poll_completion(side->tx, &entry));
}

void inject_until_heard(struct side *side)
{
	enum { ID = 0x4ea2d, LAST = 2 };
	struct fi_cq_err_entry entry;

	post(side->other, RECV, LAST, .id = ID);
	UNTIL(poll_completion(side->other->rx, &entry)) {
		try_post(side, INJECT, 1);
		sleep_ms(5);
		drive(side);
	}
	check(!entry.err && entry.op_context == (void *)ID);
	post(side, INJECT, LAST);
	do
		post(side->other, RECV, LAST, .id = ID);
	while (expect_done(side->other->rx, ID).len != LAST);
}
