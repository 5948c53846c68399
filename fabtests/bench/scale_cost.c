// SPDX-License-Identifier: BSD-2-Clause
/*
 * The instructions that one RDM endpoint spends as its peers, its queues or its address vector
 * grow. The peers' own are not counted. The device has to deliver within the post, as softverbs
 * does, or waiting is counted too. count-scale runs this under callgrind.
 */
#include "bench/crowd.h"
#include "bench/meter.h"
#include "bench/mpi_use.h"
#include "bench/words.h"

/* In the longer count, each of 1,000 peers goes through a whole window of credit. */
enum { FEW_ROUNDS = 256, MANY_ROUNDS = 4000, SETTLING_SECONDS = 8 };
enum { MOST = 1000000, PATIENCE_SECONDS = 600 };

#define FOR_WINDOW(statement) \
	for (uint64_t tag = first_tag; tag < first_tag + WINDOW; tag++) \
	statement

static struct ft_crowd crowd;
static struct ft_couple couple;
static uint64_t in[WINDOW], first_tag, ignore;
static int peers_in_use;

static void expect(struct ft_member *to, fi_addr_t from, uint64_t tag)
{
	FT_TRY(fi_trecv(to->ep, &in[tag % WINDOW], sizeof(*in), NULL, from, tag, ignore, NULL));
}

void poll_queues(void)
{
	fi_cq_read(crowd.hub.cq ? crowd.hub.cq : couple.far.cq, NULL, 0);
}

static void end_round(void)
{
	FOR_WINDOW(if (in[tag % WINDOW] != tag) ft_fail("the data did not arrive"))
		;
	first_tag += WINDOW;
}

/* An operation is one message sent and one received. */
static void echo_round(void)
{
	struct ft_member *hub = &crowd.hub;

	COUNTED(FOR_WINDOW({
		fi_addr_t peer = crowd.peers[tag % peers_in_use];

		expect(hub, peer, tag);
		ft_member_send(hub, peer, tag, hub->cq);
	}));
	ft_crowd_echo(&crowd, (struct ft_messages){ first_tag, WINDOW, peers_in_use });
	COUNTED(ft_member_reap(hub, WINDOW));
	end_round();
}

static void idle_round(void)
{
	struct fi_cq_tagged_entry entries[WINDOW];

	COUNTED(for (int i = 0; i < WINDOW; i++) ft_poll(crowd.hub.cq, entries, WINDOW));
}

static void pass_second(void)
{
	skip_second();
	idle_round();
}

/* The first seconds retire what the traffic has left. The count takes in one round of polls. */
static void count_idle_second(void)
{
	start_count();
	for (int i = 0; i < SETTLING_SECONDS; i++)
		pass_second();
	CALLGRIND_ZERO_STATS;
	pass_second();
	stop_count("idle_second", 1);
}

static void count_peers(const char *provider, const char *address, int count)
{
	ft_crowd_open(&crowd, provider, address, count);
	ft_crowd_connect(&crowd);
	peers_in_use = 1;
	measure("one_peer_in_use", echo_round, FEW_ROUNDS);
	peers_in_use = count;
	measure("all_peers_in_turn", echo_round, MANY_ROUNDS);
	measure("empty_poll", idle_round, LONG_ROUNDS);
	count_idle_second();
}

static void send_window(void)
{
	FOR_WINDOW(ft_couple_send(&couple, tag))
		;
	fi_cq_read(couple.near.cq, NULL, 0);
}

static void posted_round(void)
{
	COUNTED(FOR_WINDOW(expect(&couple.far, couple.near.address, tag)));
	send_window();
	COUNTED(ft_member_reap(&couple.far, WINDOW));
	end_round();
}

static void unexpected_round(void)
{
	send_window();
	COUNTED(fi_cq_read(couple.far.cq, NULL, 0);
		FOR_WINDOW(expect(&couple.far, couple.near.address, tag));
		ft_member_reap(&couple.far, WINDOW));
	end_round();
}

/* The receives and the messages that wait have tags of their own, and are never matched. */
static void count_matching(const char *name, int depth)
{
	char label[40];

	for (int i = 0; i < depth; i++)
		expect(&couple.far, couple.near.address, first_tag++);
	snprintf(label, sizeof(label), "posted_%s", name);
	measure(label, posted_round, FEW_ROUNDS);
	for (int i = 0; i < depth; i++) {
		ft_couple_send(&couple, first_tag++);
		fi_cq_read(couple.far.cq, NULL, 0);
	}
	snprintf(label, sizeof(label), "unexpected_%s", name);
	measure(label, unexpected_round, FEW_ROUNDS);
}

static void count_addresses(int count)
{
	start_count();
	COUNTED(ft_host_insert_unused(&couple.host, count));
	stop_count("insert", count);
}

int main(int argc, char **argv)
{
	enum { PEERS, OPEN_MPI, MPICH, ADDRESSES };
	static const char *const uses[] = { "peers", "openmpi", "mpich", "addresses", NULL };
	struct fi_info *hints;
	int use, count;

	if (argc != 5)
		ft_exit(FT_BAD_USAGE,
			"expected PROVIDER ADDRESS peers|openmpi|mpich|addresses COUNT");
	use = ft_choice(argv[3], uses);
	count = ft_number(argv[4], use == PEERS ? FT_LARGEST_CROWD : MOST);
	hints = ft_member_hints(argv[1]);
	alarm(PATIENCE_SECONDS);
	if (use == PEERS) {
		count_peers(argv[1], argv[2], count);
	} else if (use == ADDRESSES) {
		ft_couple_open(&couple, hints, argv[2]);
		count_addresses(count);
	} else {
		const struct ft_mpi *mpi = use == MPICH ? &ft_mpich : &ft_open_mpi;

		ft_ask_as_mpi(hints, mpi);
		first_tag = mpi->communicator;
		ignore = mpi->ignore;
		ft_couple_open(&couple, hints, argv[2]);
		count_matching(argv[3], count);
	}
	_exit(0);
}
