// SPDX-License-Identifier: BSD-2-Clause
#include "functional/capture.h"

#include <ifaddrs.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <netpacket/packet.h>
#include <unistd.h>

#include "common/report.h"

enum { ROCE_PORT = 4791, CHECKSUM_SIZE = 4, SEQUENCE_MASK = 0xffffff };

/* The sizes of the extended headers. */
enum { IMMEDIATE = 4, REMOTE = 16, SYNDROME = 4, ATOMIC = 28, ORIGINAL = 8 };

struct headers {
	struct iphdr ip;
	struct udphdr udp;
	struct {
		uint8_t opcode, flags;
		uint16_t partition;
		uint32_t destination, sequence;
	} transport;
};

#define OPCODE(name, extension) [name] = { #name, extension }

static const struct {
	const char *name;
	size_t extension;
} opcodes[] = {
	OPCODE(SEND_FIRST, 0),
	OPCODE(SEND_MIDDLE, 0),
	OPCODE(SEND_LAST, 0),
	OPCODE(SEND_LAST_WITH_IMMEDIATE, IMMEDIATE),
	OPCODE(SEND_ONLY, 0),
	OPCODE(SEND_ONLY_WITH_IMMEDIATE, IMMEDIATE),
	OPCODE(WRITE_FIRST, REMOTE),
	OPCODE(WRITE_MIDDLE, 0),
	OPCODE(WRITE_LAST, 0),
	OPCODE(WRITE_LAST_WITH_IMMEDIATE, IMMEDIATE),
	OPCODE(WRITE_ONLY, REMOTE),
	OPCODE(WRITE_ONLY_WITH_IMMEDIATE, REMOTE + IMMEDIATE),
	OPCODE(READ_REQUEST, REMOTE),
	OPCODE(READ_RESPONSE_FIRST, SYNDROME),
	OPCODE(READ_RESPONSE_MIDDLE, 0),
	OPCODE(READ_RESPONSE_LAST, SYNDROME),
	OPCODE(READ_RESPONSE_ONLY, SYNDROME),
	OPCODE(ACKNOWLEDGE, SYNDROME),
	OPCODE(ATOMIC_ACKNOWLEDGE, SYNDROME + ORIGINAL),
	OPCODE(COMPARE_SWAP, ATOMIC),
	OPCODE(FETCH_ADD, ATOMIC),
};

const char *ft_opcode_name(enum ft_opcode opcode)
{
	return opcodes[opcode].name;
}

static int interface_of(struct in_addr local)
{
	struct ifaddrs *list;
	int index = 0;

	if (getifaddrs(&list))
		ft_fail("getifaddrs: %m");
	for (struct ifaddrs *entry = list; entry && !index; entry = entry->ifa_next)
		if (entry->ifa_addr && entry->ifa_addr->sa_family == AF_INET &&
		    ((struct sockaddr_in *)entry->ifa_addr)->sin_addr.s_addr == local.s_addr)
			index = if_nametoindex(entry->ifa_name);
	freeifaddrs(list);
	if (!index)
		ft_fail("no interface has the endpoint's address");
	return index;
}

void ft_capture_open(struct ft_capture *capture, struct in_addr local)
{
	struct sockaddr_ll interface = { .sll_family = AF_PACKET,
					 .sll_protocol = htons(ETH_P_ALL),
					 .sll_ifindex = interface_of(local) };
	int room = 8 << 20;

	*capture = (struct ft_capture){ socket(AF_PACKET, SOCK_DGRAM, 0), local, { -1, -1 } };
	if (capture->socket < 0 ||
	    setsockopt(capture->socket, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof(room)) ||
	    bind(capture->socket, (struct sockaddr *)&interface, sizeof(interface)))
		ft_fail("cannot capture packets: %m");
}

void ft_capture_close(struct ft_capture *capture)
{
	close(capture->socket);
}

/* Sequence numbers have 24 bits, and wrap. */
static bool is_new(int32_t *newest, int32_t sequence)
{
	if (*newest >= 0 && ((*newest - sequence) & SEQUENCE_MASK) < SEQUENCE_MASK / 2)
		return false;
	*newest = sequence;
	return true;
}

static bool is_wanted(struct ft_capture *capture, const struct headers *headers)
{
	uint8_t opcode = headers->transport.opcode;
	bool request = opcode < READ_RESPONSE_FIRST || opcode > ATOMIC_ACKNOWLEDGE;

	if (headers->ip.version != IPVERSION || headers->ip.protocol != IPPROTO_UDP ||
	    ntohs(headers->udp.dest) != ROCE_PORT || opcode >= FT_COUNT(opcodes) ||
	    opcode == ACKNOWLEDGE || request != (headers->ip.saddr == capture->local.s_addr))
		return false;
	return is_new(&capture->newest[request],
		      ntohl(headers->transport.sequence) & SEQUENCE_MASK);
}

bool ft_capture_next(struct ft_capture *capture, struct ft_packet *packet)
{
	struct headers headers;
	ssize_t size;

	while ((size = recv(capture->socket, &headers, sizeof(headers), MSG_DONTWAIT)) >= 0) {
		if (size != sizeof(headers) || !is_wanted(capture, &headers))
			continue;
		packet->opcode = headers.transport.opcode;
		packet->payload = ntohs(headers.ip.tot_len) - sizeof(headers) -
				  opcodes[packet->opcode].extension -
				  (headers.transport.flags >> 4 & 3) - CHECKSUM_SIZE;
		return true;
	}
	return false;
}
