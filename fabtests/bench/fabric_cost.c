// SPDX-License-Identifier: BSD-2-Clause
/*
 * Instructions per operation through any libfabric provider: the post and the completion, at both
 * ends. The two endpoints are in one thread. count-instructions runs this under callgrind.
 */
#include <rdma/fi_rma.h>

#include "bench/host.h"
#include "bench/meter.h"
#include "bench/mpi_use.h"
#include "bench/words.h"

enum { OTHER_RECEIVES = 512, CONTEXTS = 2, LONGEST_PREFIX = 64 };

/* Retries are part of the cost: a provider that refuses a post pays for the polls that free it. */
#define POST_WINDOW(call) \
	COUNTED(for (int i = 0; i < WINDOW; i++) { \
		long result; \
		for (int tries = 0; (result = (call)) == -FI_EAGAIN; tries++) \
			unblock(tries); \
		ft_check_result(result, #call); \
	})

struct side {
	/* They differ in a scalable endpoint. */
	struct fid_ep *ep, *receiver;
	struct fid_cq *cq;
	/* If there is one, it counts all operations, and the queue has none. */
	struct fid_cntr *counter;
	uint64_t counted;
	fi_addr_t address;
};

static const struct ft_mpi *mpi;
static struct ft_host host;
static struct side near, far;
static struct payloads payloads;
static struct fi_context2 send_contexts[WINDOW], receive_contexts[WINDOW];
static void *desc;
static uint64_t key, remote_out, remote_in;

static long poll_once(struct side *side)
{
	struct fi_cq_tagged_entry entries[WINDOW];

	return ft_poll(side->cq, entries, WINDOW);
}

static long count_once(struct side *side)
{
	uint64_t before = side->counted;

	side->counted = fi_cntr_read(side->counter);
	return side->counted - before;
}

void poll_queues(void)
{
	fi_cq_read(near.cq, NULL, 0);
	fi_cq_read(far.cq, NULL, 0);
}

static void unblock(int tries)
{
	poll_queues();
	settle(tries);
}

static void reap(struct side *side, long wanted)
{
	for (int tries = 0;; tries++) {
		long count;

		COUNTED(count = side->counter ? count_once(side) : poll_once(side));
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
	reap(&near, near.counter ? WINDOW : near_completions);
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
	POST_WINDOW(fi_recv(far.receiver, payloads.in[i], SIZE, desc, FI_ADDR_UNSPEC,
			    &receive_contexts[i]));
	POST_WINDOW(fi_send(near.ep, payloads.out[i], SIZE, desc, far.address, &send_contexts[i]));
	finish(WINDOW, WINDOW);
}

/* The whole array is one message, which is too long to go inline behind a header. */
static void long_send_round(void)
{
	POST_WINDOW(fi_recv(far.receiver, payloads.in, sizeof(payloads.in), desc, FI_ADDR_UNSPEC,
			    &receive_contexts[i]));
	POST_WINDOW(fi_send(near.ep, payloads.out, sizeof(payloads.out), desc, far.address,
			    &send_contexts[i]));
	finish(WINDOW, WINDOW);
}

static void unexpected_round(void)
{
	POST_WINDOW(fi_tinject(near.ep, payloads.out[i], SIZE, far.address, i));
	settle(0);
	COUNTED(poll_once(&far));
	POST_WINDOW(fi_trecv(far.receiver, payloads.in[i], SIZE, desc, near.address, i, 0,
			     &receive_contexts[i]));
	finish(0, WINDOW);
}

static void tagged_round(void)
{
	POST_WINDOW(fi_trecv(far.receiver, payloads.in[i], SIZE, desc, near.address, i, 0,
			     &receive_contexts[i]));
	POST_WINDOW(fi_tinject(near.ep, payloads.out[i], SIZE, far.address, i));
	finish(0, WINDOW);
}

/* Both MPIs send their rank as CQ data. */
static void mpi_round(void)
{
	uint64_t communicator = mpi->communicator, ignore = mpi->ignore;

	POST_WINDOW(fi_trecv(far.receiver, payloads.in[i], SIZE, NULL, near.address,
			     communicator | i, ignore, &receive_contexts[i]));
	POST_WINDOW(
		fi_tinjectdata(near.ep, payloads.out[i], SIZE, 1, far.address, communicator | i));
	finish(0, WINDOW);
}

/* The calls that take flags. Their arguments are made beforehand, as those of plain verbs are. */

static struct call {
	struct iovec out, in;
	struct fi_rma_iov target, source;
	struct fi_msg_rma write, read;
	struct fi_msg_tagged send, receive;
	uint64_t flags, inject_flags;
} calls[WINDOW];

static void prepare_calls(uint64_t more)
{
	for (int i = 0; i < WINDOW; i++) {
		struct call *call = &calls[i];
		uint64_t flags = i + 1 < WINDOW ? more : 0;

		*call = (struct call){
			{ payloads.out[i], SIZE },
			{ payloads.in[i], SIZE },
			{ remote_in + i * SIZE, SIZE, key },
			{ remote_out + i * SIZE, SIZE, key },
			{ &call->out, &desc, 1, far.address, &call->target, 1, &send_contexts[i],
			  0 },
			{ &call->in, &desc, 1, far.address, &call->source, 1, &send_contexts[i],
			  0 },
			{ &call->out, &desc, 1, far.address, i, 0, &send_contexts[i], 0 },
			{ &call->in, &desc, 1, near.address, i, 0, &receive_contexts[i], 0 },
			flags | FI_COMPLETION,
			flags | FI_INJECT,
		};
	}
}

static void flagged_write_round(void)
{
	POST_WINDOW(fi_writemsg(near.ep, &calls[i].write, calls[i].flags));
	finish(WINDOW, 0);
}

static void flagged_read_round(void)
{
	POST_WINDOW(fi_readmsg(near.ep, &calls[i].read, calls[i].flags));
	finish(WINDOW, 0);
}

static void flagged_inject_write_round(void)
{
	POST_WINDOW(fi_writemsg(near.ep, &calls[i].write, calls[i].inject_flags));
	finish(0, 0);
}

static void flagged_tagged_round(void)
{
	POST_WINDOW(fi_trecvmsg(far.receiver, &calls[i].receive, FI_COMPLETION));
	POST_WINDOW(fi_tsendmsg(near.ep, &calls[i].send, calls[i].inject_flags));
	finish(0, WINDOW);
}

/* libfabric's verbs provider needs room before each datagram that it receives. */

static char cells[WINDOW][LONGEST_PREFIX + SIZE];
static void *cells_desc;

static void datagram_round(void)
{
	size_t prefix = host.info->ep_attr->msg_prefix_size;

	POST_WINDOW(fi_recv(far.receiver, cells[i], prefix + SIZE, cells_desc, FI_ADDR_UNSPEC,
			    &receive_contexts[i]));
	POST_WINDOW(fi_send(near.ep, payloads.out[i], SIZE, desc, far.address, &send_contexts[i]));
	settle(0);
	reap(&near, WINDOW);
	reap(&far, WINDOW);
	for (int i = 0; i < WINDOW; i++)
		memcpy(payloads.in[i], cells[i] + prefix, SIZE);
	verify(&payloads);
	renew(&payloads);
}

static void idle_round(void)
{
	COUNTED(for (int i = 0; i < WINDOW; i++) if (poll_once(&near))
			ft_fail("a stray completion"));
}

/* Setting up */

enum use {
	MSG,
	DGRAM,
	RDM,
	THREAD_SAFE,
	CHOSEN_KEYS,
	OFFSETS,
	COUNTERS,
	SCALABLE,
	DELIVERY,
	FLAGS,
	MORE,
	OPEN_MPI,
	MPICH
};

static const char *const uses[] = { "msg",     "dgram",	   "rdm",      "thread_safe", "chosen_keys",
				    "offsets", "counters", "scalable", "delivery",    "flags",
				    "more",    "openmpi",  "mpich",    NULL };
static enum use use;

static void open_side(struct side *side, struct fi_info *info, struct fid *binding)
{
	side->cq = ft_host_cq(&host, mpi ? mpi->cq_size : 2048);
	side->ep = side->receiver =
		ft_host_endpoint(&host, info, binding, side->cq,
				 use >= FLAGS || use == COUNTERS ? FI_SELECTIVE_COMPLETION : 0);
}

/* Its last pair of contexts is the one in use. */
static struct fid_ep *open_scalable_side(struct side *side)
{
	struct fid_ep *scalable;

	side->cq = ft_host_cq(&host, 2048);
	FT_TRY(fi_scalable_ep(host.domain, host.info, &scalable, NULL));
	FT_TRY(fi_scalable_ep_bind(scalable, &host.av->fid, 0));
	FT_TRY(fi_tx_context(scalable, CONTEXTS - 1, NULL, &side->ep, NULL));
	FT_TRY(fi_rx_context(scalable, CONTEXTS - 1, NULL, &side->receiver, NULL));
	FT_TRY(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT));
	FT_TRY(fi_ep_bind(side->receiver, &side->cq->fid, FI_RECV));
	FT_TRY(fi_enable(side->ep));
	FT_TRY(fi_enable(side->receiver));
	return scalable;
}

static void join_msg(struct fi_info *hints)
{
	struct fid_eq *eq = ft_host_eq(&host);
	struct ft_name listener = ft_host_listen(&host, eq);

	open_side(&near, ft_host_route(&host, hints, &listener), &eq->fid);
	FT_TRY(fi_connect(near.ep, &listener, NULL, 0));
	open_side(&far, ft_next_event(eq), &eq->fid);
	FT_TRY(fi_accept(far.ep, NULL, 0));
	/* Each end hears that it is connected. */
	ft_next_event(eq);
	ft_next_event(eq);
}

static void open_named_side(struct side *side)
{
	struct ft_name name;

	if (use != SCALABLE)
		open_side(side, host.info, &host.av->fid);
	name = ft_name_of(use == SCALABLE ? open_scalable_side(side) : side->ep);
	side->address = ft_host_insert(&host, &name);
	if (use == SCALABLE)
		side->address = fi_rx_addr(side->address, CONTEXTS - 1, FT_CONTEXT_BITS);
	if (use != COUNTERS)
		return;
	FT_TRY(fi_cntr_open(host.domain, &(struct fi_cntr_attr){ 0 }, &side->counter, NULL));
	FT_TRY(fi_ep_bind(side->ep, &side->counter->fid, FI_SEND | FI_RECV | FI_READ | FI_WRITE));
}

/* The first message makes the connection, or finds the route. */
static void join_by_name(void)
{
	struct fi_msg greeting = { &(struct iovec){ cells, sizeof(*cells) },
				   &cells_desc,
				   1,
				   FI_ADDR_UNSPEC,
				   receive_contexts,
				   0 };
	bool sent = false;

	open_named_side(&near);
	open_named_side(&far);
	FT_TRY(fi_recvmsg(far.receiver, &greeting, FI_COMPLETION));
	for (int tries = 0; !poll_once(&far); tries++) {
		sent = sent || !fi_inject(near.ep, payloads.out, SIZE, far.address);
		poll_once(&near);
		settle(tries);
	}
}

/* Beside shared memory, the first read makes a connection of its own. */
static void join_devices(void)
{
	prepare_calls(0);
	FT_TRY(fi_readmsg(near.ep, &calls->read, FI_COMPLETION));
	for (int tries = 0; !poll_once(&near); tries++) {
		poll_once(&far);
		settle(tries);
	}
}

static void register_payloads(void)
{
	struct fid_mr *mr = ft_host_register(&host, &payloads, sizeof(payloads));

	desc = fi_mr_desc(mr);
	key = fi_mr_key(mr);
	if (use == OFFSETS && key <= UINT32_MAX)
		ft_fail("the region starts a page, so its key is the device's own");
	remote_out = ft_host_base(&host, &payloads);
	remote_in = remote_out + sizeof(payloads.out);
	cells_desc = use == CHOSEN_KEYS ? NULL :
					  fi_mr_desc(ft_host_register(&host, cells, sizeof(cells)));
}

static struct fi_info *make_hints(const char *provider)
{
	struct fi_info *hints =
		use == MSG   ? ft_hints(provider, FI_EP_MSG, FI_MSG | FI_RMA) :
		use == DGRAM ? ft_hints(provider, FI_EP_DGRAM, FI_MSG) :
			       ft_hints(provider, FI_EP_RDM,
					FI_MSG | FI_RMA | FI_TAGGED | FI_DIRECTED_RECV);

	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	if (use == DGRAM)
		hints->mode |= FI_MSG_PREFIX;
	if (use == THREAD_SAFE)
		hints->domain_attr->threading = FI_THREAD_SAFE;
	if (use == CHOSEN_KEYS)
		hints->domain_attr->mr_mode = 0;
	if (use == OFFSETS)
		hints->domain_attr->mr_mode &= ~FI_MR_VIRT_ADDR;
	if (use == SCALABLE) {
		hints->caps |= FI_NAMED_RX_CTX;
		hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = CONTEXTS;
	}
	if (use == DELIVERY)
		hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	if (mpi)
		ft_ask_as_mpi(hints, mpi);
	return hints;
}

/* Counting */

static void measure_transfers(void)
{
	measure("write", write_round, ROUNDS);
	measure("read", read_round, ROUNDS);
	measure("inject_write", inject_write_round, ROUNDS);
}

static void measure_untagged(void)
{
	measure("send_recv", use == DGRAM ? datagram_round : send_round, ROUNDS);
	measure("empty_poll", idle_round, ROUNDS);
	measure("empty_poll_long", idle_round, LONG_ROUNDS);
}

static void measure_matching(void)
{
	static struct fi_context2 contexts[OTHER_RECEIVES];

	measure("send_recv_256", long_send_round, ROUNDS);
	measure("tagged_unexpected", unexpected_round, ROUNDS);
	for (int i = 0; i < OTHER_RECEIVES; i++)
		FT_TRY(fi_trecv(far.receiver, payloads.in, SIZE, desc, near.address, WINDOW + i, 0,
				&contexts[i]));
	measure("tagged_deep", tagged_round, ROUNDS);
}

static void measure_flagged(void)
{
	prepare_calls(use == MORE ? FI_MORE : 0);
	measure("write", flagged_write_round, ROUNDS);
	measure("read", flagged_read_round, ROUNDS);
	measure("inject_write", flagged_inject_write_round, ROUNDS);
	measure("tagged", flagged_tagged_round, ROUNDS);
}

static void measure_use(void)
{
	switch (use) {
	case MSG:
		measure_transfers();
		measure_untagged();
		break;
	case DGRAM:
		measure_untagged();
		break;
	case RDM:
		measure_transfers();
		measure_untagged();
		measure("tagged", tagged_round, ROUNDS);
		measure_matching();
		break;
	case THREAD_SAFE:
		measure("empty_poll", idle_round, ROUNDS);
		/* fall through */
	case COUNTERS:
	case SCALABLE:
		measure("tagged", tagged_round, ROUNDS);
		/* fall through */
	case CHOSEN_KEYS:
	case OFFSETS:
		measure_transfers();
		break;
	case DELIVERY:
		measure("write", write_round, ROUNDS);
		break;
	case FLAGS:
	case MORE:
		measure_flagged();
		break;
	default:
		measure("tagged", mpi_round, ROUNDS);
	}
}

/* A subject is PROVIDER:USE. Those before it stay open, and are no longer driven. */
static void count_subject(const char *address, char *subject)
{
	const char *provider;
	struct fi_info *hints;

	/* A dump without operations names the subject of those that follow. */
	stop_count(subject, 0);
	provider = strsep(&subject, ":");
	use = ft_choice(subject, uses);
	host = (struct ft_host){ 0 };
	near = far = (struct side){ 0 };
	mpi = use == MPICH ? &ft_mpich : use == OPEN_MPI ? &ft_open_mpi : NULL;
	desc = cells_desc = NULL;
	hints = make_hints(provider);
	ft_host_open(&host, hints, address);
	if (!mpi)
		register_payloads();
	if (use == MSG)
		join_msg(hints);
	else
		join_by_name();
	if (use >= RDM && !mpi)
		join_devices();
	if (use == COUNTERS) {
		count_once(&near);
		count_once(&far);
	}
	renew(&payloads);
	measure_use();
}

int main(int argc, char **argv)
{
	if (argc < 3)
		ft_exit(FT_BAD_USAGE, "expected ADDRESS PROVIDER:USE...");
	for (int i = 2; i < argc; i++)
		count_subject(argv[1], argv[i]);
	_exit(0);
}
