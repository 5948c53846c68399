// SPDX-License-Identifier: BSD-2-Clause
/*
 * Instructions per operation through any libfabric provider: the post and the completion, at both
 * ends. The two endpoints are in one thread. count-instructions runs this under callgrind.
 */
#include <rdma/fi_rma.h>

#include "bench/host.h"
#include "bench/meter.h"

enum { OTHER_RECEIVES = 512, PATIENCE_MS = 30000 };

/* Retries are part of the cost: a provider that refuses a post pays for the polls that free it. */
#define POST_WINDOW(call) \
	COUNTED(for (int i = 0; i < WINDOW; i++) { \
		long result; \
		for (int tries = 0; (result = (call)) == -FI_EAGAIN; tries++) \
			unblock(tries); \
		ft_check_result(result, #call); \
	})

struct side {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t address;
};

/* What an MPI asks for, and how it forms the tag of a plain message and of its receive. */
struct mpi {
	enum fi_av_type av_type;
	uint64_t caps, tx_flags, communicator, ignore;
	int mr_mode;
	size_t cq_size;
};

static const struct mpi open_mpi = {
	.av_type = FI_AV_MAP,
	.caps = FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM,
	.tx_flags = FI_COMPLETION,
	.communicator = 3ULL << 34,
	.ignore = 1ULL << 32,
	.mr_mode = FI_MR_ALLOCATED,
	.cq_size = 100,
};

static const struct mpi mpich = {
	.av_type = FI_AV_TABLE,
	.caps = FI_MSG | FI_MULTI_RECV | FI_RMA | FI_ATOMIC,
	.tx_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE,
	.communicator = 0xf8ULL << 32,
	.ignore = 3ULL << 54,
	.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT,
};

static const struct mpi *mpi;
static struct ft_host host;
static struct side near, far;
static struct payloads payloads;
static struct fi_context2 send_contexts[WINDOW], receive_contexts[WINDOW];
static void *desc;
static uint64_t key, remote_out, remote_in;

static long poll_once(struct side *side)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	long count = fi_cq_read(side->cq, entries, WINDOW);

	return count == -FI_EAGAIN ? 0 : ft_check_result(count, "fi_cq_read");
}

static void unblock(int tries)
{
	fi_cq_read(near.cq, NULL, 0);
	fi_cq_read(far.cq, NULL, 0);
	settle(tries);
}

static void reap(struct side *side, long wanted)
{
	for (int tries = 0;; tries++) {
		long count;

		COUNTED(count = poll_once(side));
		wanted -= count;
		if (wanted <= 0)
			return;
		if (!count)
			settle(tries);
	}
}

/* The sender polls once even when it expects nothing, since that is what frees its queue. */
static void finish(int near_completions, int far_completions)
{
	settle(0);
	reap(&near, near_completions);
	if (far_completions)
		reap(&far, far_completions);
	verify(&payloads);
	renew(&payloads);
}

static void write_round(void)
{
	POST_WINDOW(fi_write(near.ep, payloads.out[i], SIZE, desc, far.address,
			     remote_in + i * SIZE, key, &send_contexts[i]));
	finish(WINDOW, 0);
}

static void inject_write_round(void)
{
	POST_WINDOW(fi_inject_write(near.ep, payloads.out[i], SIZE, far.address,
				    remote_in + i * SIZE, key));
	finish(0, 0);
}

static void read_round(void)
{
	POST_WINDOW(fi_read(near.ep, payloads.in[i], SIZE, desc, far.address, remote_out + i * SIZE,
			    key, &send_contexts[i]));
	finish(WINDOW, 0);
}

static void send_round(void)
{
	POST_WINDOW(
		fi_recv(far.ep, payloads.in[i], SIZE, desc, FI_ADDR_UNSPEC, &receive_contexts[i]));
	POST_WINDOW(fi_send(near.ep, payloads.out[i], SIZE, desc, far.address, &send_contexts[i]));
	finish(WINDOW, WINDOW);
}

static void tagged_round(void)
{
	POST_WINDOW(fi_trecv(far.ep, payloads.in[i], SIZE, desc, near.address, i, 0,
			     &receive_contexts[i]));
	POST_WINDOW(fi_tinject(near.ep, payloads.out[i], SIZE, far.address, i));
	finish(0, WINDOW);
}

/* Both MPIs send their rank as CQ data. */
static void mpi_round(void)
{
	uint64_t communicator = mpi->communicator, ignore = mpi->ignore;

	POST_WINDOW(fi_trecv(far.ep, payloads.in[i], SIZE, NULL, near.address, communicator | i,
			     ignore, &receive_contexts[i]));
	POST_WINDOW(
		fi_tinjectdata(near.ep, payloads.out[i], SIZE, 1, far.address, communicator | i));
	finish(0, WINDOW);
}

static void idle_round(void)
{
	COUNTED(for (int i = 0; i < WINDOW; i++) if (poll_once(&near))
			ft_fail("a stray completion"));
}

static void open_side(struct side *side, struct fi_info *info, struct fid *binding)
{
	side->cq = ft_host_cq(&host, mpi ? mpi->cq_size : 2048);
	side->ep =
		ft_host_endpoint(&host, info, binding, side->cq, mpi ? FI_SELECTIVE_COMPLETION : 0);
}

static void join_msg(struct fi_info *hints)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fi_eq_cm_entry entry;
	struct fid_pep *listener;
	struct fid_eq *eq;
	uint32_t event;

	FT_TRY(fi_eq_open(host.fabric, &attr, &eq, NULL));
	FT_TRY(fi_passive_ep(host.fabric, host.info, &listener, NULL));
	FT_TRY(fi_pep_bind(listener, &eq->fid, 0));
	FT_TRY(fi_listen(listener));
	hints->addr_format = host.info->addr_format;
	hints->dest_addr = ft_allocate(hints->dest_addrlen = FI_NAME_MAX);
	FT_TRY(fi_getname(&listener->fid, hints->dest_addr, &hints->dest_addrlen));
	open_side(&near, ft_find(hints, NULL, NULL, 0), &eq->fid);
	FT_TRY(fi_connect(near.ep, hints->dest_addr, NULL, 0));
	for (int connected = 0; connected < 2; connected += event == FI_CONNECTED) {
		FT_TRY(fi_eq_sread(eq, &event, &entry, sizeof(entry), PATIENCE_MS, 0));
		if (event == FI_CONNREQ) {
			open_side(&far, entry.info, &eq->fid);
			FT_TRY(fi_accept(far.ep, NULL, 0));
		}
	}
}

static void open_rdm_side(struct side *side)
{
	struct ft_name name;

	open_side(side, host.info, &host.av->fid);
	name = ft_name_of(side->ep);
	side->address = ft_host_insert(&host, &name);
}

/* The first message makes the connection. */
static void join_rdm(void)
{
	bool sent = false;

	open_rdm_side(&near);
	open_rdm_side(&far);
	FT_TRY(fi_trecv(far.ep, payloads.in, SIZE, desc, FI_ADDR_UNSPEC, 1, 0, receive_contexts));
	for (int tries = 0; !poll_once(&far); tries++) {
		sent = sent || !fi_tinject(near.ep, payloads.out, SIZE, far.address, 1);
		poll_once(&near);
		settle(tries);
	}
}

static void register_payloads(void)
{
	uint64_t access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct fid_mr *mr;

	FT_TRY(fi_mr_reg(host.domain, &payloads, sizeof(payloads), access, 0, 1, 0, &mr, NULL));
	desc = fi_mr_desc(mr);
	key = fi_mr_key(mr);
	remote_out = host.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)&payloads : 0;
	remote_in = remote_out + sizeof(payloads.out);
}

static void ask_as_mpi(struct fi_info *hints)
{
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | mpi->caps;
	hints->tx_attr->op_flags = mpi->tx_flags;
	hints->rx_attr->op_flags = FI_COMPLETION;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->av_type = mpi->av_type;
	hints->domain_attr->mr_mode = mpi->mr_mode;
	hints->domain_attr->cq_data_size = 4;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	/* Open MPI leaves the choice to the provider. */
	if (mpi == &open_mpi)
		hints->domain_attr->data_progress = FI_PROGRESS_UNSPEC;
}

static void measure_untagged(void)
{
	measure("write", write_round, ROUNDS);
	measure("read", read_round, ROUNDS);
	measure("inject_write", inject_write_round, ROUNDS);
	measure("send_recv", send_round, ROUNDS);
	measure("empty_poll", idle_round, ROUNDS);
	measure("empty_poll_long", idle_round, LONG_ROUNDS);
}

static void measure_tagged(void)
{
	static struct fi_context2 contexts[OTHER_RECEIVES];

	measure("tagged", tagged_round, ROUNDS);
	for (int i = 0; i < OTHER_RECEIVES; i++)
		FT_TRY(fi_trecv(far.ep, payloads.in, SIZE, desc, near.address, WINDOW + i, 0,
				&contexts[i]));
	measure("tagged_deep", tagged_round, ROUNDS);
}

int main(int argc, char **argv)
{
	enum { MSG, RDM, THREAD_SAFE, OPEN_MPI, MPICH, USES };
	static const char *const uses[] = { "msg", "rdm", "thread_safe", "openmpi", "mpich" };
	struct fi_info *hints;
	char name[32];
	int use = 0;

	while (argc == 4 && use < USES && strcmp(argv[2], uses[use]) != 0)
		use++;
	if (argc != 4 || use == USES)
		ft_exit(FT_BAD_USAGE,
			"expected PROVIDER msg|rdm|thread_safe|openmpi|mpich ADDRESS");

	hints = use == MSG ? ft_hints(argv[1], FI_EP_MSG, FI_MSG | FI_RMA) :
			     ft_hints(argv[1], FI_EP_RDM,
				      FI_MSG | FI_RMA | FI_TAGGED | FI_DIRECTED_RECV);
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	if (use == THREAD_SAFE)
		hints->domain_attr->threading = FI_THREAD_SAFE;
	if (use >= OPEN_MPI) {
		mpi = use == MPICH ? &mpich : &open_mpi;
		ask_as_mpi(hints);
	}
	ft_host_open(&host, hints, argv[3]);
	if (!mpi)
		register_payloads();
	if (use == MSG)
		join_msg(hints);
	else
		join_rdm();
	renew(&payloads);

	snprintf(name, sizeof(name), "tagged_%s", uses[use]);
	if (use <= RDM)
		measure_untagged();
	else
		measure(name, mpi ? mpi_round : tagged_round, ROUNDS);
	if (use == RDM)
		measure_tagged();
	_exit(0);
}
