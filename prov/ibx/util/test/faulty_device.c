// SPDX-License-Identifier: BSD-2-Clause
/*
 * Preloaded before softverbs: gives its device the faults that FAULTS lists. It counts on softverbs
 * to run a request inside its post.
 */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEXT(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

/* The checks of keys lend a small region. No other is that small. */
enum { RDM_HEADER_SIZE = 24, SMALL_REGION = 4096, LOOSE_REGION = 8192, SWALLOWED = 0x5a11 };

static struct ibv_context_ops sound;
static struct ibv_cq_ex *(*create_sound_cq)(struct ibv_context *, struct ibv_cq_init_attr_ex *);
static enum ibv_wc_opcode (*read_sound_opcode)(struct ibv_cq_ex *);

static bool has(const char *fault)
{
	const char *faults = getenv("FAULTS");

	return faults && strstr(faults, fault);
}

static uint8_t *last_byte(const struct ibv_send_wr *request, size_t *size)
{
	uint8_t *last = NULL;

	*size = 0;
	for (int i = 0; i < request->num_sge; i++) {
		*size += request->sg_list[i].length;
		if (request->sg_list[i].length)
			last = (uint8_t *)request->sg_list[i].addr + request->sg_list[i].length - 1;
	}
	return last;
}

static bool is_atomic(const struct ibv_send_wr *request)
{
	return request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
	       request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

static bool is_large_write(const struct ibv_send_wr *request)
{
	return request->opcode == IBV_WR_RDMA_WRITE && request->num_sge &&
	       request->sg_list->length > SMALL_REGION;
}

/* RDM's bare headers are spared, so that it is the data that goes wrong and not the connection. */
static void garble(const struct ibv_send_wr *request)
{
	size_t size;
	uint8_t *last = last_byte(request, &size);

	if (last && size != RDM_HEADER_SIZE)
		++*last;
}

static void change_request(struct ibv_send_wr *request, struct ibv_sge *spare)
{
	if (has("garbled-data") && request->opcode != IBV_WR_RDMA_READ && !is_atomic(request))
		garble(request);
	if (has("ignored-inline"))
		request->send_flags &= ~IBV_SEND_INLINE;
	if (has("wrong-immediate"))
		request->imm_data ^= 1;
	if (has("unsignaled-flush") && !(request->send_flags & IBV_SEND_SIGNALED))
		request->wr_id = SWALLOWED;
	if (has("long-write") && is_large_write(request) && request->num_sge == 1) {
		*spare = *request->sg_list;
		spare->length++;
		request->sg_list = spare;
	}
	if (has("lost-write") && is_large_write(request))
		request->num_sge = 0;
	/* With a byte to move, the request has its key checked. */
	if (has("empty-needs-key") && !request->num_sge &&
	    (request->opcode == IBV_WR_RDMA_WRITE || request->opcode == IBV_WR_RDMA_READ)) {
		*spare = (struct ibv_sge){ (uintptr_t)spare, 1, 0 };
		request->sg_list = spare;
		request->num_sge = 1;
	}
}

static void change_result(const struct ibv_send_wr *request)
{
	uint64_t *result = is_atomic(request) ? (uint64_t *)request->sg_list->addr : NULL;

	if (has("garbled-data") && (result || request->opcode == IBV_WR_RDMA_READ))
		garble(request);
	if (has("big-endian-atomics") && result)
		*result = __builtin_bswap64(*result);
}

static bool rebinds(const struct ibv_send_wr *request)
{
	static uint32_t last_key;
	bool again = request->opcode == IBV_WR_BIND_MW && request->bind_mw.rkey == last_key;

	if (request->opcode == IBV_WR_BIND_MW)
		last_key = request->bind_mw.rkey;
	return again;
}

static void do_nothing(struct ibv_send_wr *request)
{
	request->opcode = IBV_WR_RDMA_WRITE;
	request->num_sge = 0;
}

static int post_one(struct ibv_qp *qp, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;
	struct ibv_sge spare;
	int ret;

	request.next = NULL;
	if (has("late-posts") && qp->state == IBV_QPS_ERR)
		return 0;
	if ((has("fixed-windows") && rebinds(&request)) ||
	    (has("lasting-keys") && request.opcode == IBV_WR_LOCAL_INV))
		do_nothing(&request);
	else
		change_request(&request, &spare);
	ret = sound.post_send(qp, &request, &refused);
	if (!ret)
		change_result(&request);
	return ret;
}

/* A large write waits for the request behind it, and for long enough that a peer can tell. */
static int post_out_of_order(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
	static struct ibv_send_wr held;
	static struct ibv_sge buffer;
	int ret;

	if (is_large_write(request)) {
		held = *request;
		buffer = *request->sg_list;
		held.sg_list = &buffer;
		return 0;
	}
	ret = post_one(qp, *request);
	if (ret || !held.sg_list)
		return ret;
	usleep(100000);
	ret = post_one(qp, held);
	held.sg_list = NULL;
	return ret;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
	int ret = 0;

	if (has("crash") && request->opcode == IBV_WR_RDMA_READ)
		raise(SIGKILL);
	while (has("hang"))
		pause();
	for (; request && !ret; request = request->next) {
		*refused = request;
		ret = has("overtaking") ? post_out_of_order(qp, request) : post_one(qp, *request);
	}
	return ret;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused)
{
	if (has("dying-receiver") && request->num_sge)
		raise(SIGKILL);
	if (has("late-posts") && qp->state == IBV_QPS_ERR)
		return 0;
	return sound.post_recv(qp, request, refused);
}

static enum ibv_wc_opcode confuse(enum ibv_wc_opcode opcode)
{
	return has("confused-opcodes") && opcode == IBV_WC_RECV_RDMA_WITH_IMM ? IBV_WC_RECV :
										opcode;
}

static bool is_lost(const struct ibv_wc *completion)
{
	return has("lost-completions") || completion->wr_id == SWALLOWED ||
	       (has("silent-errors") && completion->status);
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	int count = sound.poll_cq(cq, most, completions), kept = 0;

	for (int i = 0; i < count; i++) {
		if (is_lost(&completions[i]))
			continue;
		completions[i].opcode = confuse(completions[i].opcode);
		completions[kept++] = completions[i];
	}
	return count < 0 ? count : kept;
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return confuse(read_sound_opcode(cq));
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq = has("silent-errors") ? NULL : create_sound_cq(context, attr);

	if (!cq)
		return NULL;
	read_sound_opcode = cq->read_opcode;
	cq->read_opcode = read_opcode;
	return cq;
}

/* Whoever uses a context calls this first. */
struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	if (context->ops.post_send != post_send) {
		sound = context->ops;
		create_sound_cq = verbs_get_ctx(context)->create_cq_ex;
		context->ops.post_send = post_send;
		context->ops.post_recv = post_recv;
		context->ops.poll_cq = poll_cq;
		verbs_get_ctx(context)->create_cq_ex = create_cq_ex;
	}
	return NEXT(ibv_alloc_pd)(context);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t size, uint64_t iova,
				unsigned int access)
{
	if (has("ignored-iova") && size == SMALL_REGION)
		iova = (uintptr_t)address;
	if (has("loose-keys") && size == SMALL_REGION) {
		size = LOOSE_REGION;
		access |= IBV_ACCESS_REMOTE_WRITE;
	}
	return NEXT(ibv_reg_mr_iova2)(pd, address, size, iova, access);
}

int ibv_dereg_mr(struct ibv_mr *region)
{
	return has("lasting-keys") && region->length <= LOOSE_REGION ? 0 :
								       NEXT(ibv_dereg_mr)(region);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (has("no-inline") && attr->cap.max_inline_data) {
		errno = EINVAL;
		return NULL;
	}
	return NEXT(ibv_create_qp)(pd, attr);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *terms)
{
	if (has("no-retry"))
		terms->rnr_retry_count = 0;
	return NEXT(rdma_accept)(id, terms);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	int ret;

	while (!(ret = NEXT(rdma_get_cm_event)(channel, event)) && has("silent-errors") &&
	       (*event)->event == RDMA_CM_EVENT_DISCONNECTED)
		rdma_ack_cm_event(*event);
	return ret;
}
