// SPDX-License-Identifier: BSD-2-Clause
/*
 * Asserts the packets that each call puts on the wire. The two sides must be on different Soft-RoCE
 * devices, and each captures its own requests and the responses to them.
 */
#include <rdma/fi_cm.h>
#include <stdio.h>

#include "common/atomic.h"
#include "common/transfer.h"
#include "functional/capture.h"

/* A message on an RDM endpoint starts with this much of the provider's own. */
enum { RDM_HEADER = 24 };
enum { SMALL = 44, TAIL = 101, MOST_PACKETS = 4 };

struct packets {
	size_t count;
	struct ft_packet at[MOST_PACKETS];
};

/* How a kind of call travels: within one MTU, and above it. */
struct shape {
	enum ft_opcode only, first, middle, last;
};

static struct ft_link link;
static struct ft_capture capture;

static void add(struct packets *packets, enum ft_opcode opcode, size_t payload)
{
	if (packets->count == MOST_PACKETS)
		ft_fail("one call made more than %d packets", MOST_PACKETS);
	packets->at[packets->count++] = (struct ft_packet){ opcode, payload };
}

/* The steps' control messages, the provider's empty writes, and on RDM its credits. */
static bool is_bystander(const struct ft_packet *packet)
{
	if (packet->opcode != SEND_ONLY)
		return packet->opcode == WRITE_ONLY && !packet->payload;
	if (link.options.type == FI_EP_MSG)
		return packet->payload == sizeof(struct ft_control);
	return packet->payload == RDM_HEADER + sizeof(struct ft_control) || packet->payload < SMALL;
}

static void print_packets(const struct packets *packets)
{
	for (size_t i = 0; i < packets->count; i++)
		printf(" %s (0x%02x, %zu B)", ft_opcode_name(packets->at[i].opcode),
		       packets->at[i].opcode, packets->at[i].payload);
	putchar('\n');
}

/* Every step ends with a barrier, so by now its packets have all been captured. */
static void expect_packets(const char *name, const struct packets *expected)
{
	struct packets seen = { 0 };
	struct ft_packet packet;
	bool same;

	while (ft_capture_next(&capture, &packet))
		if (!is_bystander(&packet))
			add(&seen, packet.opcode, packet.payload);
	same = seen.count == expected->count;
	for (size_t i = 0; same && i < seen.count; i++)
		same = seen.at[i].opcode == expected->at[i].opcode &&
		       seen.at[i].payload == expected->at[i].payload;
	printf("  %-20s", name);
	print_packets(&seen);
	if (!same) {
		printf("  %-20s", "expected");
		print_packets(expected);
		ft_fail("%s: the wrong packets", name);
	}
}

/* On Soft-RoCE a long read is cut up, so that no answer takes more than one packet. */
static void expect_pieces(const char *name, size_t size)
{
	size_t requests = 0, answers = 0, bytes = 0;
	struct ft_packet packet;

	while (ft_capture_next(&capture, &packet)) {
		if (packet.opcode == READ_REQUEST) {
			requests++;
		} else if (packet.opcode == READ_RESPONSE_ONLY) {
			answers++;
			bytes += packet.payload;
		} else if (!is_bystander(&packet)) {
			ft_fail("%s: a packet %s", name, ft_opcode_name(packet.opcode));
		}
	}
	printf("  %-20s %zu READ_REQUEST, %zu READ_RESPONSE_ONLY (%zu B)\n", name, requests,
	       answers, bytes);
	if (requests != answers || bytes != size)
		ft_fail("%s: the wrong packets for %zu bytes", name, size);
}

static void try_read(const struct ft_call *call, size_t mtu)
{
	struct packets one = { 2, { { READ_REQUEST, 0 }, { READ_RESPONSE_ONLY, SMALL } } };

	ft_transfer(&link, call, SMALL);
	expect_packets(call->name, &one);
	ft_transfer(&link, call, 2 * mtu + TAIL);
	expect_pieces(call->name, 2 * mtu + TAIL);
}

static struct shape shape_of(const struct ft_call *call)
{
	bool data = ft_call_has_data(call);

	if (call->kind == FI_WRITE)
		return (struct shape){ data ? WRITE_ONLY_WITH_IMMEDIATE : WRITE_ONLY, WRITE_FIRST,
				       WRITE_MIDDLE,
				       data ? WRITE_LAST_WITH_IMMEDIATE : WRITE_LAST };
	/* On RDM, a message's CQ data is in the header. */
	data = data && link.options.type == FI_EP_MSG;
	return (struct shape){ data ? SEND_ONLY_WITH_IMMEDIATE : SEND_ONLY, SEND_FIRST, SEND_MIDDLE,
			       data ? SEND_LAST_WITH_IMMEDIATE : SEND_LAST };
}

static void try_call(const struct ft_call *call, size_t mtu)
{
	bool headed = link.options.type == FI_EP_RDM && call->kind & (FI_MSG | FI_TAGGED);
	size_t header = headed ? RDM_HEADER : 0;
	/* The longest eager message on RDM may end one header past two MTUs. */
	size_t large = 2 * mtu + (headed ? 0 : TAIL);
	struct packets one = { 0 }, several = { 0 };
	struct shape shape = shape_of(call);

	add(&one, shape.only, header + SMALL);
	ft_transfer(&link, call, SMALL);
	expect_packets(call->name, &one);
	if (ft_call_injects(call))
		return;
	add(&several, shape.first, mtu);
	add(&several, shape.middle, mtu);
	add(&several, shape.last, header + large - 2 * mtu);
	ft_transfer(&link, call, large);
	expect_packets(call->name, &several);
}

static void try_atomic(enum ft_atomic_form form)
{
	bool comparing = form == FT_COMPARE_ATOMIC;
	struct ft_atomic atomic = { form, comparing ? FI_CSWAP : FI_SUM, FI_UINT64 };
	struct packets expected = { 0 };

	add(&expected, comparing ? COMPARE_SWAP : FETCH_ADD, 0);
	add(&expected, ATOMIC_ACKNOWLEDGE, 0);
	ft_atomic(&link, &atomic);
	expect_packets(ft_atomic_name(form), &expected);
}

static void start_capture(void)
{
	struct sockaddr_in name;
	size_t size = sizeof(name);

	if (fi_getname(&link.ep->fid, &name, &size) || name.sin_family != AF_INET)
		ft_fail("capturing needs an IPv4 address");
	ft_capture_open(&capture, name.sin_addr);
}

int main(int argc, char **argv)
{
	bool connected;
	size_t mtu;

	ft_parse_options(&link.options, argc, argv,
			 "Captures the packets of each call, and checks their RC opcodes.");
	if (!link.options.all_sizes)
		ft_exit(FT_BAD_USAGE, "-S does not apply: the sizes follow from the MTU");
	connected = link.options.type == FI_EP_MSG;
	/* RDM makes a request for each piece of a long vector, and of unregistered memory. */
	link.plain_buffers = !connected;
	ft_open(&link, FI_RMA | (connected ? FI_ATOMIC : FI_TAGGED));
	if (!link.info->nic || !link.info->nic->link_attr)
		ft_fail("the provider does not tell its MTU");
	mtu = link.info->nic->link_attr->mtu;
	start_capture();
	for (const struct ft_call *call = ft_calls; call->name; call++)
		if (call->kind == FI_READ)
			try_read(call, mtu);
		else if (call->kind != FI_TAGGED || !connected)
			try_call(call, mtu);
	for (enum ft_atomic_form form = FT_ATOMIC; connected && form <= FT_COMPARE_ATOMIC; form++)
		try_atomic(form);
	ft_capture_close(&capture);
	ft_close(&link);
	return 0;
}
