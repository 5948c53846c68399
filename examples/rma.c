// SPDX-License-Identifier: BSD-2-Clause
/*
 * One process writes into another's memory, and reads it back.
 *
 *   cc -o rma rma.c -lfabric
 *   ./rma ADDRESS         the target, at one of its own addresses; it prints its port
 *   ./rma ADDRESS PORT    the initiator, on this host or another
 *
 * Without an RDMA device, put softverbs before both, and use 127.0.0.1.
 */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <string.h>

/* libfabric's calls return a negative code when they fail. */
#define MUST(call) \
	do { \
		ssize_t ret = (call); \
\
		if (ret < 0) \
			errx(1, "%s: %s", #call, fi_strerror(-ret)); \
	} while (0)

/* What an initiator has to know of the memory. */
struct window {
	uint64_t address, key;
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_cq *cq;
static struct fid_av *av;
static struct fid_ep *ep;

/* With FI_SOURCE the host and port are our own. Without it they are the peer's. */
static void open_endpoint(const char *host, const char *port, uint64_t flags)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo();

	if (!hints)
		errx(1, "out of memory");
	hints->fabric_attr->prov_name = strdup("ibx");
	/* Reliable, with no connection calls: the first transfer to a peer connects. */
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_MSG | FI_RMA;
	/* The rules of verbs that we can follow. FI_MR_LOCAL is not among them, nor needed. */
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	/* If this fails with "No data available", ibx_info says why. */
	MUST(fi_getinfo(FI_VERSION(1, 17), host, port, flags, hints, &info));
	fi_freeinfo(hints);

	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_cq_open(domain, &cq_attr, &cq, NULL));
	MUST(fi_av_open(domain, &av_attr, &av, NULL));
	MUST(fi_endpoint(domain, info, &ep, NULL));
	MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_ep_bind(ep, &av->fid, 0));
	MUST(fi_enable(ep));
}

static void close_endpoint(void)
{
	MUST(fi_close(&ep->fid));
	MUST(fi_close(&av->fid));
	MUST(fi_close(&cq->fid));
	MUST(fi_close(&domain->fid));
	MUST(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

/* Each operation ends in one entry. Reading the queue also makes the connections. */
static void await(int operations)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_entry entry;

	while (operations) {
		ssize_t count = fi_cq_sread(cq, &entry, 1, NULL, -1);

		if (count == 1)
			operations--;
		else if (count == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
			errx(1, "an operation failed: %s", fi_strerror(error.err));
		else if (count != -FI_EAGAIN && count != -FI_EINTR)
			errx(1, "fi_cq_sread: %s", fi_strerror(-count));
	}
}

static fi_addr_t insert(const void *name)
{
	fi_addr_t peer;

	if (fi_av_insert(av, name, 1, &peer, 0, NULL) != 1)
		errx(1, "the peer's name is no address");
	return peer;
}

static void be_target(void)
{
	/* An endpoint's name is a sockaddr_in or sockaddr_in6. Both have the port in one place. */
	struct sockaddr_in6 name;
	size_t size = sizeof(name);
	static char memory[64];
	struct window window;
	struct fid_mr *mr;

	MUST(fi_getname(&ep->fid, &name, &size));
	printf("port %d\n", ntohs(name.sin6_port));
	fflush(stdout);

	/* The key gives a peer these bytes, with this access, until the region is closed. */
	MUST(fi_mr_reg(domain, memory, sizeof(memory), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0,
		       &mr, NULL));
	window = (struct window){ (uintptr_t)memory, fi_mr_key(mr) };

	/* The initiator sends its name, and gets the window in return. */
	MUST(fi_recv(ep, &name, sizeof(name), NULL, FI_ADDR_UNSPEC, NULL));
	await(1);
	MUST(fi_send(ep, &window, sizeof(window), NULL, insert(&name), NULL));

	/*
	 * A write or a read gives no completion here, so an empty message says that they are over.
	 */
	MUST(fi_recv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	await(2);
	printf("my memory holds: %.*s\n", (int)sizeof(memory), memory);
	MUST(fi_close(&mr->fid));
}

static void be_initiator(void)
{
	char greeting[] = "written by RDMA", copy[sizeof(greeting)] = "";
	fi_addr_t target = insert(info->dest_addr);
	struct sockaddr_in6 name;
	size_t size = sizeof(name);
	struct window window;

	MUST(fi_getname(&ep->fid, &name, &size));
	MUST(fi_recv(ep, &window, sizeof(window), NULL, FI_ADDR_UNSPEC, NULL));
	MUST(fi_send(ep, &name, size, NULL, target, NULL));
	await(2);

	/* ibx keeps a read behind a write, so both can be under way. NULL is the descriptor. */
	MUST(fi_write(ep, greeting, sizeof(greeting), NULL, target, window.address, window.key,
		      NULL));
	MUST(fi_read(ep, copy, sizeof(copy), NULL, target, window.address, window.key, NULL));
	await(2);
	printf("read back: %.*s\n", (int)sizeof(copy), copy);

	MUST(fi_send(ep, NULL, 0, NULL, target, NULL));
	await(1);
}

int main(int argc, char **argv)
{
	if (argc == 2) {
		open_endpoint(argv[1], "0", FI_SOURCE);
		be_target();
	} else if (argc == 3) {
		open_endpoint(argv[1], argv[2], 0);
		be_initiator();
	} else {
		errx(2, "usage: rma ADDRESS for the target, then rma ADDRESS PORT");
	}
	close_endpoint();
	return 0;
}
