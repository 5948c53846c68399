// SPDX-License-Identifier: BSD-2-Clause
/*
 * The ranks of one host all talk to all, in processes that may have 1,024 descriptors and lack the
 * privileges that would lift an ordinary user's limits. It prints the most that any rank uses, and
 * fails if a byte is wrong or a message took the device.
 */
#include <dirent.h>
#include <linux/capability.h>
#include <rdma/fi_ext_ibx.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/member.h"
#include "bench/words.h"
#include "common/pattern.h"

enum { MOST_RANKS = 512, DESCRIPTORS = 1024, LARGEST = 40000, NAP_MS = 100, PATIENCE_S = 600 };

static struct board {
	struct ft_name names[MOST_RANKS];
	atomic_int arrivals;
	struct use {
		long shared_bytes, descriptors;
	} uses[MOST_RANKS];
} * board;

static struct ft_host host;
static struct ft_member own;
static int rank, rank_count;

static void become_ordinary(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS, DESCRIPTORS }) ||
	    syscall(SYS_capset, &header, none))
		ft_fail("cannot take an ordinary user's limits: %m");
}

/* There may be far more ranks than processors, so none spins. */
static long doze(void)
{
	struct fi_cq_tagged_entry entries[64];
	long count = fi_cq_sread(own.cq, entries, FT_COUNT(entries), NULL, NAP_MS);

	return count == -FI_EAGAIN ? 0 : ft_check_result(count, "fi_cq_sread");
}

static void meet(void)
{
	static int meetings;

	board->arrivals++;
	for (meetings++; board->arrivals < meetings * rank_count;)
		doze();
}

/* All receives have one buffer, and all messages the same bytes. */
static void talk_to_all(size_t size)
{
	static uint8_t in[LARGEST], out[LARGEST];

	ft_pattern_fill(out, size, size);
	for (int peer = 0; peer < rank_count; peer++)
		if (peer != rank)
			FT_TRY(fi_trecv(own.ep, in, size, NULL, peer, size, 0, NULL));
	for (int step = 1; step < rank_count; step++)
		FT_TRY(fi_tsend(own.ep, out, size, NULL, (rank + step) % rank_count, size, NULL));
	for (long left = 2L * (rank_count - 1); left;)
		left -= doze();
	if (memcmp(in, out, size) != 0)
		ft_fail("a message of %zu bytes is wrong", size);
}

static void check_transport(void)
{
	struct fi_ibx_statistics_ops *ops;
	struct fi_ibx_statistics all;

	FT_TRY(fi_open_ops(&own.ep->fid, FI_IBX_STATISTICS_OPS, 0, (void **)&ops, NULL));
	FT_TRY(ops->read(own.ep, &all, sizeof(all)));
	if (memcmp(&all.sent, &all.shm.sent, sizeof(all.sent)) != 0)
		ft_fail("the device has carried messages");
}

/* A memfd's blocks are its pages in memory, whoever has touched them. */
static struct use measure_use(void)
{
	DIR *all = opendir("/proc/self/fd");
	struct use use = { 0 };
	struct dirent *entry;

	while (all && (entry = readdir(all))) {
		char target[64] = "";
		struct stat file;

		use.descriptors +=
			readlinkat(dirfd(all), entry->d_name, target, sizeof(target) - 1) > 0;
		if (strstr(target, "/memfd:ibx-") && !fstatat(dirfd(all), entry->d_name, &file, 0))
			use.shared_bytes += file.st_blocks * 512;
	}
	if (!all || closedir(all) || !use.shared_bytes)
		ft_fail("cannot find ibx's shared memory");
	return use;
}

static void be_rank(const char *address)
{
	static const size_t sizes[] = { 8, 200, 2000, 8192, 32768, LARGEST };
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	ft_host_open(&host, ft_member_hints("ibx"), address);
	FT_TRY(fi_cq_open(host.domain, &attr, &own.cq, NULL));
	own.ep = ft_host_endpoint(&host, host.info, &host.av->fid, own.cq, 0);
	board->names[rank] = ft_name_of(own.ep);
	meet();
	for (int peer = 0; peer < rank_count; peer++)
		ft_host_insert(&host, &board->names[peer]);
	for (size_t i = 0; i < FT_COUNT(sizes); i++)
		talk_to_all(sizes[i]);
	check_transport();
	board->uses[rank] = measure_use();
	meet();
	_exit(0);
}

static void report(void)
{
	struct use most = { 0 };
	long total = 0;

	for (const struct use *use = board->uses; use < board->uses + rank_count; use++) {
		total += use->shared_bytes;
		if (use->shared_bytes > most.shared_bytes)
			most.shared_bytes = use->shared_bytes;
		if (use->descriptors > most.descriptors)
			most.descriptors = use->descriptors;
	}
	printf("%d ranks, each with %ld KiB of shared memory on average and %ld at most, and at most %ld descriptors\n",
	       rank_count, total / rank_count / 1024, most.shared_bytes / 1024, most.descriptors);
}

int main(int argc, char **argv)
{
	int status;

	if (argc != 3 || (rank_count = ft_number(argv[2], MOST_RANKS)) < 2)
		ft_exit(FT_BAD_USAGE, "expected ADDRESS RANKS, of which there are at least two");
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (board == MAP_FAILED)
		ft_fail("mmap: %m");
	become_ordinary();
	alarm(PATIENCE_S);
	for (; rank < rank_count; rank++) {
		pid_t child = fork();

		if (child < 0)
			ft_fail("fork: %m");
		if (!child)
			be_rank(argv[1]);
	}
	while (wait(&status) > 0)
		if (status)
			ft_fail("a rank has failed");
	report();
	return 0;
}
