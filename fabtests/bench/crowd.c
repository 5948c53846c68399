// SPDX-License-Identifier: BSD-2-Clause
#include "bench/crowd.h"

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* The peers from `first` on, as their own process sees them. */
struct group {
	struct ft_member members[FT_GROUP];
	int first, count, socket;
	fi_addr_t hub;
};

static void say(int socket, const void *bytes, size_t size)
{
	if (write(socket, bytes, size) != (ssize_t)size)
		ft_fail("a process of the crowd is gone");
}

static void hear(int socket, void *bytes, size_t size)
{
	if (read(socket, bytes, size) != (ssize_t)size)
		ft_fail("a process of the crowd is gone");
}

static int group_size(const struct ft_crowd *crowd, int first)
{
	return crowd->count - first < FT_GROUP ? crowd->count - first : FT_GROUP;
}

static void await_greetings(struct group *group)
{
	bool greeted[FT_GROUP] = { false };
	struct fi_cq_tagged_entry entry;

	for (int i = 0; i < group->count; i++)
		FT_TRY(fi_trecv(group->members[i].ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	for (int left = group->count; left;)
		for (int i = 0; i < group->count; i++)
			if (!greeted[i])
				left -= greeted[i] = ft_poll(group->members[i].cq, &entry, 1);
}

static void echo(struct group *group, struct ft_messages messages)
{
	for (uint64_t number = messages.first; number < messages.first + messages.count; number++) {
		int place = number % messages.peers - group->first;
		struct ft_member *member;
		uint64_t heard;

		if (place < 0 || place >= group->count)
			continue;
		member = &group->members[place];
		FT_TRY(fi_trecv(member->ep, &heard, sizeof(heard), NULL, group->hub, number, 0,
				NULL));
		ft_member_reap(member, 1);
		ft_member_send(member, group->hub, heard, member->cq);
	}
}

/* An order without messages is to await the first ones. */
static void be_group(struct group *group, const char *provider, const char *address)
{
	struct ft_messages order;
	struct ft_host host;
	struct ft_name name;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	hear(group->socket, &name, sizeof(name));
	ft_host_open(&host, ft_member_hints(provider), address);
	group->hub = ft_host_insert(&host, &name);
	for (int i = 0; i < group->count; i++) {
		ft_member_open(&group->members[i], &host);
		name = ft_name_of(group->members[i].ep);
		say(group->socket, &name, sizeof(name));
	}
	for (;;) {
		hear(group->socket, &order, sizeof(order));
		if (order.count)
			echo(group, order);
		else
			await_greetings(group);
		say(group->socket, &order, sizeof(order));
	}
}

static void start_group(struct ft_crowd *crowd, int first, const char *provider,
			const char *address)
{
	struct group group = { .first = first, .count = group_size(crowd, first) };
	int ends[2];
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) || (child = fork()) < 0)
		ft_fail("cannot start the peers: %m");
	group.socket = ends[0];
	if (!child)
		be_group(&group, provider, address);
	close(ends[0]);
	crowd->sockets[first / FT_GROUP] = ends[1];
}

void ft_crowd_open(struct ft_crowd *crowd, const char *provider, const char *address, int count)
{
	struct ft_name hub, peer;

	crowd->count = count;
	for (int first = 0; first < count; first += FT_GROUP)
		start_group(crowd, first, provider, address);
	ft_host_open(&crowd->host, ft_member_hints(provider), address);
	ft_member_open(&crowd->hub, &crowd->host);
	hub = ft_name_of(crowd->hub.ep);
	for (int first = 0; first < count; first += FT_GROUP)
		say(crowd->sockets[first / FT_GROUP], &hub, sizeof(hub));
	for (int i = 0; i < count; i++) {
		hear(crowd->sockets[i / FT_GROUP], &peer, sizeof(peer));
		crowd->peers[i] = ft_host_insert(&crowd->host, &peer);
	}
}

static void greet_group(struct ft_crowd *crowd, int first)
{
	int socket = crowd->sockets[first / FT_GROUP];
	struct ft_messages order = { 0 };
	struct fi_cq_tagged_entry entry;
	bool sent[FT_GROUP] = { false };

	say(socket, &order, sizeof(order));
	while (!poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, 0)) {
		for (int i = 0; i < group_size(crowd, first); i++) {
			long result = sent[i] ? 0 :
						fi_tinject(crowd->hub.ep, NULL, 0,
							   crowd->peers[first + i], 0);

			sent[i] = result != -FI_EAGAIN && !ft_check_result(result, "fi_tinject");
		}
		ft_poll(crowd->hub.cq, &entry, 1);
	}
	hear(socket, &order, sizeof(order));
}

void ft_crowd_connect(struct ft_crowd *crowd)
{
	for (int first = 0; first < crowd->count; first += FT_GROUP)
		greet_group(crowd, first);
}

void ft_crowd_echo(struct ft_crowd *crowd, struct ft_messages messages)
{
	bool done[FT_COUNT(crowd->sockets)] = { false };

	for (int i = 0; i < messages.count; i++) {
		int group = (messages.first + i) % messages.peers / FT_GROUP;

		if (done[group])
			continue;
		say(crowd->sockets[group], &messages, sizeof(messages));
		hear(crowd->sockets[group], &messages, sizeof(messages));
		done[group] = true;
	}
}
