// SPDX-License-Identifier: BSD-2-Clause
/*
 * The time that each call of an RDM endpoint takes among COUNT others of every kind: posted
 * receives, unexpected messages, addresses, regions and cache entries. Run it on softverbs. It is
 * timed, since the cache cannot run under callgrind.
 */
#include <rdma/fi_ext_ibx.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bench/clock.h"
#include "bench/guards.h"
#include "bench/member.h"
#include "bench/words.h"

enum { MOST = 1000000, BATCHES = 15, BATCH = 100, PATIENCE_SECONDS = 600 };

/* A buffer of this size comes to be cached after so many transfers. */
enum { BUFFER_SIZE = 12288, USES = 24, LARGE_SIZE = 131072 };

/*
 * The upper bits of a tag set the bystanders apart. A receive for any tag ignores the lower ones.
 */
#define BYSTANDER (UINT64_C(1) << 40)
#define ANY_TAG (BYSTANDER - 1)

static struct ft_couple couple;
static struct ft_member other;
static struct fid_mr *target;
static char target_bytes[LARGE_SIZE], *buffers;
static uint64_t word, tag;
static long count;
static struct fi_context context;

/* Few, so that the times show the work, and not how much of a table fits the processor's cache. */
static uint64_t next_tag(void)
{
	return tag = tag % 64 + 1;
}

static void expect(fi_addr_t from, uint64_t wanted, uint64_t ignore, void *by)
{
	FT_TRY(fi_trecv(couple.far.ep, &word, sizeof(word), NULL, from, wanted, ignore, by));
}

static void send_early(void)
{
	ft_couple_send(&couple, next_tag());
	fi_cq_read(couple.far.cq, NULL, 0);
}

static void reap(void)
{
	ft_member_reap(&couple.far, 1);
	if (word != tag)
		ft_fail("the data did not arrive");
}

static void take_error(int error)
{
	struct fi_cq_err_entry entry = { 0 };

	if (fi_cq_readerr(couple.far.cq, &entry, 0) != 1 || entry.err != error)
		ft_fail("expected the error %s", fi_strerror(error));
}

static void probe(uint64_t flags)
{
	struct iovec iov = { &word, sizeof(word) };

	FT_TRY(fi_trecvmsg(
		couple.far.ep,
		&(struct fi_msg_tagged){ &iov, NULL, 1, FI_ADDR_UNSPEC, tag, 0, &context, 0 },
		flags));
}

static void write_from(void *bytes, size_t size)
{
	FT_TRY(fi_write(couple.near.ep, bytes, size, NULL, couple.far.address,
			ft_host_base(&couple.host, target_bytes), fi_mr_key(target), NULL));
	ft_member_reap(&couple.near, 1);
}

static void *map(size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED)
		ft_fail("cannot map %zu bytes", size);
	return bytes;
}

/* The calls */

static void receive_first(fi_addr_t from, uint64_t ignore)
{
	expect(from, next_tag(), ignore, NULL);
	ft_couple_send(&couple, tag);
	reap();
}

static void receive_late(fi_addr_t from, uint64_t ignore)
{
	send_early();
	expect(from, tag, ignore, NULL);
	reap();
}

static void posted(void)
{
	receive_first(couple.near.address, 0);
}

static void posted_any_source(void)
{
	receive_first(FI_ADDR_UNSPEC, 0);
}

static void posted_any_tag(void)
{
	receive_first(couple.near.address, ANY_TAG);
}

static void unexpected(void)
{
	receive_late(couple.near.address, 0);
}

static void unexpected_any_source(void)
{
	receive_late(FI_ADDR_UNSPEC, 0);
}

static void unexpected_any_tag(void)
{
	receive_late(couple.near.address, UINT64_MAX);
}

static void unexpected_any_both(void)
{
	receive_late(FI_ADDR_UNSPEC, ANY_TAG);
}

static void peek_in_vain(void)
{
	probe(FI_PEEK);
	take_error(FI_ENOMSG);
}

static void claim(void)
{
	send_early();
	probe(FI_PEEK | FI_CLAIM);
	ft_member_reap(&couple.far, 1);
	probe(FI_CLAIM);
	reap();
}

static void cancel(void)
{
	expect(couple.near.address, next_tag(), 0, &context);
	FT_TRY(fi_cancel(&couple.far.ep->fid, &context));
	take_error(FI_ECANCELED);
}

static void cancel_in_vain(void)
{
	FT_TRY(fi_cancel(&couple.far.ep->fid, &context));
}

static void empty_poll(void)
{
	fi_cq_read(couple.far.cq, NULL, 0);
}

static void replace_address(void)
{
	fi_addr_t index = other.address + 1 + tag * count / 65;
	struct ft_name name;

	FT_TRY(fi_av_lookup(couple.host.av, index, &name, &(size_t){ sizeof(name) }));
	FT_TRY(fi_av_remove(couple.host.av, &index, 1, 0));
	ft_host_insert(&couple.host, &name);
	posted();
}

static void region(void)
{
	FT_TRY(fi_close(&ft_host_register(&couple.host, buffers, BUFFER_SIZE)->fid));
}

static void cache_hit(void)
{
	write_from(buffers + next_tag() % 16 * (count / 16) * BUFFER_SIZE, BUFFER_SIZE);
}

static void cache_miss(void)
{
	void *bytes = map(LARGE_SIZE);

	write_from(bytes, LARGE_SIZE);
	munmap(bytes, LARGE_SIZE);
}

/* The bystanders */

static void fill_cache(void)
{
	struct fi_ibx_statistics_ops *ops;
	struct fi_ibx_statistics statistics;

	buffers = map(count * BUFFER_SIZE);
	for (long i = 0; i < count * USES; i++)
		write_from(buffers + i / USES * BUFFER_SIZE, BUFFER_SIZE);
	FT_TRY(fi_open_ops(&couple.near.ep->fid, FI_IBX_STATISTICS_OPS, 0, (void **)&ops, NULL));
	FT_TRY(ops->read(couple.near.ep, &statistics, sizeof(statistics)));
	if (statistics.cache_pinned_bytes < (uint64_t)count * BUFFER_SIZE)
		ft_fail("the cache did not take every buffer");
}

static void gather_bystanders(void)
{
	char *contexts = ft_allocate(2 * count);

	ft_member_open(&other, &couple.host);
	ft_host_insert_unused(&couple.host, count);
	fill_cache();
	for (long i = 0; i < count; i++) {
		ft_member_send(&other, couple.far.address, BYSTANDER + i, couple.far.cq);
		fi_cq_read(couple.far.cq, NULL, 0);
		expect(couple.near.address, 2 * BYSTANDER + i, 0, &contexts[2 * i]);
		expect(FI_ADDR_UNSPEC, (3 + i) * BYSTANDER, ANY_TAG, &contexts[2 * i + 1]);
		ft_host_register(&couple.host, buffers + i * BUFFER_SIZE, sizeof(word));
	}
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* The mean takes in what the first call does for all later ones, such as building an index. */
static void time_call(const char *name, void (*call)(void))
{
	double times[BATCHES], total = 0;

	for (int batch = 0; batch < BATCHES; total += times[batch++]) {
		double started = ft_nanoseconds();

		for (int i = 0; i < BATCH; i++)
			call();
		times[batch] = (ft_nanoseconds() - started) / BATCH;
	}
	qsort(times, BATCHES, sizeof(*times), compare);
	printf("%-24s %8ld %10.0f %10.0f\n", name, count, times[BATCHES / 2], total / BATCHES);
}

#define TIME(call) time_call(#call, call)

int main(int argc, char **argv)
{
	struct fi_info *hints;

	if (argc != 3)
		ft_exit(FT_BAD_USAGE, "expected ADDRESS COUNT");
	count = ft_number(argv[2], MOST);
	alarm(PATIENCE_SECONDS);
	ft_refuse_guards();
	setenv("FI_IBX_CACHE_ENTRIES", "unlimited", true);
	setenv("FI_IBX_CACHE_LIFETIME", "unlimited", true);
	hints = ft_member_hints("ibx");
	hints->caps |= FI_RMA | FI_SOURCE;
	hints->rx_attr->size = 2 * count + BATCH;
	ft_couple_open(&couple, hints, argv[1]);
	target = ft_host_register(&couple.host, target_bytes, sizeof(target_bytes));
	gather_bystanders();
	/* For a while after a handshake, ibx looks for more on every poll. */
	usleep(100000);

	printf("%-24s %8s %10s %10s\n", "call", "others", "median ns", "mean ns");
	TIME(posted);
	TIME(posted_any_source);
	TIME(posted_any_tag);
	TIME(unexpected);
	TIME(unexpected_any_source);
	TIME(unexpected_any_tag);
	TIME(unexpected_any_both);
	TIME(peek_in_vain);
	TIME(claim);
	TIME(cancel);
	TIME(cancel_in_vain);
	TIME(empty_poll);
	TIME(replace_address);
	TIME(region);
	TIME(cache_hit);
	TIME(cache_miss);
	fflush(stdout);
	_exit(0);
}
