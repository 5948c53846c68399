// SPDX-License-Identifier: BSD-2-Clause
/*
 * An endpoint sends itself a message, and asks ibx when it arrived and what has been carried.
 *
 *   cc -o extensions extensions.c -lfabric
 *   ./extensions ADDRESS    one of this host's; without an RDMA device, softverbs ./extensions
 * 127.0.0.1
 */
#include <err.h>
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_ibx.h>
#include <stdio.h>
#include <string.h>

static void must(ssize_t ret, const char *step)
{
	if (ret < 0)
		errx(1, "%s: %s", step, fi_strerror(-ret));
}

static void time_message(struct fi_ibx_timestamp_ops *clock, struct fid_domain *domain,
			 struct fid_ep *ep, struct fid_cq *cq, fi_addr_t self)
{
	struct fi_cq_entry entry;
	uint64_t sent, arrived;
	char text[6];
	ssize_t ret;

	must(fi_recv(ep, text, sizeof(text), NULL, FI_ADDR_UNSPEC, NULL), "fi_recv");
	/* The call is refused until the connection is there. */
	do
		must(clock->now(domain, &sent), "reading the clock");
	while ((ret = fi_inject(ep, "hello", sizeof(text), self)) == -FI_EAGAIN);
	must(ret, "fi_inject");
	/* The time is the device's own, however late the entry is read. */
	while ((ret = clock->read(cq, &entry, 1, &arrived)) == -FI_EAGAIN)
		;
	must(ret, "reading the queue");
	printf("the message took %" PRIu64 " ns\n", arrived - sent);
}

static void show_statistics(struct fid_ep *ep)
{
	struct fi_ibx_statistics_ops *ops;
	struct fi_ibx_statistics all;

	must(fi_open_ops(&ep->fid, FI_IBX_STATISTICS_OPS, 0, (void **)&ops, NULL), "statistics");
	must(ops->read(ep, &all, sizeof(all)), "reading the statistics");
	printf("%" PRIu64 " sent and %" PRIu64 " received, with %" PRIu64 " bytes\n",
	       all.sent.eager.count, all.received.eager.count, all.received.eager.bytes);
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_ibx_timestamp_ops *clock;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t self;
	char name[64];

	if (argc != 2 || !hints)
		errx(2, "usage: %s ADDRESS", argv[0]);
	hints->fabric_attr->prov_name = strdup("ibx");
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_MSG;
	must(fi_getinfo(FI_VERSION(1, 17), argv[1], NULL, FI_SOURCE, hints, &info), "fi_getinfo");
	must(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
	must(fi_domain(fabric, info, &domain, NULL), "fi_domain");
	/* Before the first endpoint. A device without a clock gives -FI_EOPNOTSUPP. */
	must(fi_open_ops(&domain->fid, FI_IBX_TIMESTAMP_OPS, 0, (void **)&clock, NULL),
	     "timestamps");

	must(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL), "fi_av_open");
	must(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &cq, NULL), "fi_cq_open");
	must(fi_endpoint(domain, info, &ep, NULL), "fi_endpoint");
	must(fi_ep_bind(ep, &av->fid, 0), "binding the vector");
	must(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV), "binding the queue");
	must(fi_enable(ep), "fi_enable");
	must(fi_getname(&ep->fid, name, &(size_t){ sizeof(name) }), "fi_getname");
	must(fi_av_insert(av, name, 1, &self, 0, NULL), "fi_av_insert");

	time_message(clock, domain, ep, cq, self);
	show_statistics(ep);

	fi_close(&ep->fid);
	fi_close(&cq->fid);
	fi_close(&av->fid);
	fi_close(&domain->fid);
	fi_close(&fabric->fid);
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return 0;
}
