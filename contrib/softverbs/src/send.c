/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The requester. A request runs inside its post unless it, or one before it, has to wait; then the
 * service thread retries it. Either way it ends exactly once, in order, through finish().
 */
#include <inttypes.h>
#include <stdlib.h>

#include "cq.h"
#include "datagram.h"
#include "fault.h"
#include "memory.h"
#include "node.h"
#include "qp.h"
#include "rail.h"
#include "report.h"
#include "window.h"

/* The request has to wait, and the retry timer is set. */
enum { LATER = -1 };

enum { ENDLESS_RNR_RETRY = 7 };

#define SHORTEST_BACKOFF (20 * SV_MICROSECOND)
#define LONGEST_BACKOFF (5 * SV_MILLISECOND)
/* A NIC spends its whole timeout on a peer that cannot answer. This much shows the same states. */
#define HOPELESS_TIMEOUT (10 * SV_MILLISECOND)

struct send {
	const struct ibv_send_wr *wr;
	uint32_t length;
	uint32_t index;
	uint32_t reads;
	struct sv_bind_keys bind_keys;
	/* Planted faults are drawn at the post, so that timing cannot change them. */
	uint32_t broken;
	bool late;
	struct sv_datagram_faults datagram;
	/* 0, or when its last byte has passed a cable of limited rate. */
	uint64_t due;
};

struct sv_waiting_send {
	STAILQ_ENTRY(sv_waiting_send) entry;
	struct send send;
	struct ibv_send_wr wr;
	struct sv_ah ah;
	/* Inline data follows its one SGE. */
	struct ibv_sge sge[];
};

static const uint8_t completion_opcodes[] = {
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
	[IBV_WR_LOCAL_INV] = IBV_WC_LOCAL_INV,
	[IBV_WR_BIND_MW] = IBV_WC_BIND_MW,
};

/* A read or an atomic. */
static bool fetches(const struct ibv_send_wr *wr)
{
	return wr->opcode >= IBV_WR_RDMA_READ && wr->opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/* Such a request sends nothing. */
static bool changes_window(const struct ibv_send_wr *wr)
{
	return wr->opcode == IBV_WR_BIND_MW || wr->opcode == IBV_WR_LOCAL_INV;
}

/* Codes 2 to 31 alternate between 20 and 30 us times a power of two. Code 0 acts as 32. */
static uint64_t rnr_delay(unsigned int code)
{
	if (code == 1)
		return 10 * SV_MICROSECOND;
	code = code ? code : 32;
	return (code % 2 ? 30 : 20) * SV_MICROSECOND << (code / 2 - 1);
}

/* Retries grow rarer, so that a peer that stays away does not keep the service thread busy. */
static int retry_later(struct sv_qp *qp, uint64_t at_least)
{
	uint64_t backoff = SHORTEST_BACKOFF << sv_min(qp->attempts++ / 2, 10);

	sv_timer_set(&qp->retry_timer, sv_max(at_least, sv_min(backoff, LONGEST_BACKOFF)));
	return LATER;
}

static int receiver_not_ready(struct sv_qp *qp, const struct sv_request *request)
{
	qp->silent_since = 0;
	if (qp->attr.rnr_retry == ENDLESS_RNR_RETRY || qp->rnr_count++ < qp->attr.rnr_retry)
		return retry_later(qp, rnr_delay(request->min_rnr_timer));
	return sv_refuse(IBV_WC_RNR_RETRY_EXC_ERR,
			 "queue pair %#x to %#x: no receive was posted, and rnr_retry is %u",
			 request->source, request->target, qp->attr.rnr_retry);
}

static int unanswered(struct sv_qp *qp, const struct sv_request *request, bool hopeless)
{
	uint64_t limit = (UINT64_C(4096) << qp->attr.timeout) * (qp->attr.retry_cnt + 1);
	uint64_t now = sv_now();

	if (hopeless)
		limit = sv_min(limit, HOPELESS_TIMEOUT);
	if (!qp->silent_since)
		qp->silent_since = now;
	/* A timeout of 0 is endless. */
	if (!qp->attr.timeout || now - qp->silent_since < limit)
		return retry_later(qp, hopeless ? limit : 0);
	return sv_refuse(IBV_WC_RETRY_EXC_ERR, "queue pair %#x: %#x does not answer: %s",
			 request->source, request->target, request->reason);
}

static unsigned int rail_of(const struct sv_qp *qp)
{
	return sv_rail_of(qp->verbs.context->device);
}

/* Returns whether the request has ended or has to wait, with *status. */
static __attribute__((noinline)) bool meets_cable(struct sv_qp *qp, const struct send *send,
						  struct sv_request *request, int *status)
{
	uint64_t now = sv_now();

	if (now < send->due) {
		sv_timer_set(&qp->retry_timer, send->due - now);
		*status = LATER;
		return true;
	}
	if (!sv_rail_is_cut(rail_of(qp)))
		return false;
	request->reason = "its cable is cut";
	*status = qp->verbs.qp_type == IBV_QPT_UD ? IBV_WC_SUCCESS : unanswered(qp, request, false);
	return true;
}

static int send_connected(struct sv_qp *qp, const struct send *send, struct sv_request *request)
{
	int outcome = SV_GONE;

	if (fetches(send->wr) && !qp->attr.max_rd_atomic)
		return sv_refuse(IBV_WC_LOC_QP_OP_ERR,
				 "queue pair %#x: a read or an atomic needs max_rd_atomic above 0",
				 request->source);
	request->target = qp->attr.dest_qp_num;
	request->password = qp->attr.sq_psn;
	request->reason = "no process has it at that address";
	/* The seed decides whether a broken link lost the request or only its acknowledgement. */
	if (qp->peer && send->broken % 2 == 0)
		outcome = sv_respond(qp->peer, request);
	if (qp->peer && send->broken)
		sv_responder_settle(qp->peer, request->target);
	if (send->broken)
		return IBV_WC_RETRY_EXC_ERR;

	switch (outcome) {
	case SV_BLOCKED:
		return retry_later(qp, 0);
	case SV_NO_RECEIVE:
		return receiver_not_ready(qp, request);
	case SV_GONE:
		return unanswered(qp, request, true);
	case SV_NOT_READY:
		request->reason = "it has not reached RTR";
		return unanswered(qp, request, false);
	default:
		return outcome;
	}
}

/* Checks the local keys, and lists the memory behind them. Returns a completion status. */
static inline __attribute__((always_inline)) int
gather(struct sv_qp *qp, const struct ibv_send_wr *wr, struct iovec *parts, int *count)
{
	struct sv_access access = { .domain = sv_pd(qp->verbs.pd)->domain };

	/* On iWARP, the answer to a read arrives as a write. */
	if (fetches(wr))
		access.rights = sv_settings.profile->iwarp && wr->opcode == IBV_WR_RDMA_READ ?
					IBV_ACCESS_REMOTE_WRITE :
					IBV_ACCESS_LOCAL_WRITE;
	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];
		uint64_t address = sge->addr;
		const char *rule = NULL;

		if (!sge->length)
			continue;
		if (!(wr->send_flags & IBV_SEND_INLINE)) {
			access.key = sge->lkey;
			access.iova = sge->addr;
			access.length = sge->length;
			rule = sv_region_check(sv_region_of(sv_segment, sge->lkey), access,
					       &address);
		}
		if (rule)
			return sv_refuse(
				IBV_WC_LOC_PROT_ERR,
				"queue pair %#x: %u bytes at %#" PRIx64 ": lkey %#x %s%s",
				qp->verbs.qp_num, sge->length, sge->addr, sge->lkey, rule,
				access.rights == IBV_ACCESS_REMOTE_WRITE ?
					" (on iWARP, a read's buffer needs IBV_ACCESS_REMOTE_WRITE)" :
					"");
		parts[(*count)++] = (struct iovec){ (void *)address, sge->length };
	}
	return IBV_WC_SUCCESS;
}

static int change_window(struct sv_qp *qp, const struct send *send)
{
	int outcome = send->wr->opcode == IBV_WR_BIND_MW ?
			      sv_window_bind(&qp->verbs, send->wr, send->bind_keys) :
			      sv_window_invalidate(&qp->verbs, send->wr->invalidate_rkey);

	return outcome == SV_BLOCKED ? retry_later(qp, 0) : outcome;
}

/* Returns a completion status, or LATER. */
static int attempt(struct sv_qp *qp, const struct send *send)
{
	bool datagram = qp->verbs.qp_type == IBV_QPT_UD;
	struct iovec parts[SV_MAX_PARTS];
	struct sv_request request = {
		.wr = send->wr,
		.buffer.parts = parts + 1,
		.length = send->length,
		.type = qp->verbs.qp_type,
		.source = qp->verbs.qp_num,
		.reads = send->reads,
		.late = send->late,
		.staged = &qp->staged,
	};
	int status;

	if (sv_acquire(&qp->state) != IBV_QPS_RTS)
		return IBV_WC_WR_FLUSH_ERR;
	if (changes_window(send->wr))
		return change_window(qp, send);
	if (send->length > qp->max_message)
		return sv_refuse(IBV_WC_LOC_LEN_ERR,
				 "queue pair %#x: a message holds at most %u bytes", request.source,
				 qp->max_message);
	status = gather(qp, send->wr, parts + 1, &request.buffer.count);
	if (status ||
	    ((send->due || *sv_settings.cut_cables) && meets_cable(qp, send, &request, &status)))
		return status;
	if (!datagram)
		return send_connected(qp, send, &request);
	status = sv_datagram_send(qp, &request, parts, send->datagram);
	return status == SV_BLOCKED ? retry_later(qp, 0) : status;
}

static void complete(struct sv_qp *qp, const struct send *send, int status)
{
	struct sv_departure departure = {
		.completion = { .wr_id = send->wr->wr_id,
				.length = send->length,
				.qp_number = qp->verbs.qp_num,
				.status = status,
				.opcode = completion_opcodes[send->wr->opcode] },
		.retired = &qp->sends_retired,
		.send_index = send->index,
	};

	sv_cq_add(sv_cq(qp->verbs.send_cq), &departure);
}

static void reset_retries(struct sv_qp *qp)
{
	qp->rnr_count = 0;
	qp->attempts = 0;
	qp->silent_since = 0;
}

void sv_send_abandon(struct sv_qp *qp, bool flush)
{
	struct sv_waiting_send *waiting;

	while ((waiting = STAILQ_FIRST(&qp->waiting))) {
		STAILQ_REMOVE_HEAD(&qp->waiting, entry);
		if (flush)
			complete(qp, &waiting->send, IBV_WC_WR_FLUSH_ERR);
		free(waiting);
	}
	sv_datagram_abandon(qp);
	reset_retries(qp);
}

static void finish(struct sv_qp *qp, const struct send *send, int status)
{
	if (status || send->wr->send_flags & IBV_SEND_SIGNALED || qp->signal_all)
		complete(qp, send, status);
	if (!status || status == IBV_WC_WR_FLUSH_ERR)
		return;
	/* A datagram queue pair goes on receiving. */
	if (qp->verbs.qp_type == IBV_QPT_UD)
		qp->state = IBV_QPS_SQE;
	else
		sv_qp_fail(qp);
}

void sv_send_retry(struct sv_timer *timer)
{
	struct sv_qp *qp = SV_CONTAINER(timer, struct sv_qp, retry_timer);
	struct sv_waiting_send *waiting;
	int status;

	sv_lock(&qp->send_lock);
	while ((waiting = STAILQ_FIRST(&qp->waiting)) &&
	       (status = attempt(qp, &waiting->send)) != LATER) {
		STAILQ_REMOVE_HEAD(&qp->waiting, entry);
		reset_retries(qp);
		finish(qp, &waiting->send, status);
		free(waiting);
	}
	sv_unlock(&qp->send_lock);
}

static int store(struct sv_qp *qp, const struct send *send)
{
	const struct ibv_send_wr *wr = send->wr;
	bool is_inline = wr->send_flags & IBV_SEND_INLINE;
	size_t extra = is_inline ? sizeof(struct ibv_sge) + send->length :
				   wr->num_sge * sizeof(struct ibv_sge);
	struct sv_waiting_send *waiting = malloc(sizeof(*waiting) + extra);
	char *data;

	if (!waiting)
		return ENOMEM;
	waiting->send = *send;
	waiting->send.wr = &waiting->wr;
	waiting->wr = *wr;
	waiting->wr.sg_list = waiting->sge;
	if (qp->verbs.qp_type == IBV_QPT_UD) {
		waiting->ah = *(struct sv_ah *)wr->wr.ud.ah;
		waiting->wr.wr.ud.ah = &waiting->ah.verbs;
	}
	data = (char *)&waiting->sge[is_inline];
	if (is_inline) {
		waiting->wr.num_sge = 1;
		waiting->sge[0] =
			(struct ibv_sge){ .addr = (uintptr_t)data, .length = send->length };
	}
	for (int i = 0; i < wr->num_sge; i++) {
		const struct ibv_sge *sge = &wr->sg_list[i];

		if (!is_inline)
			waiting->sge[i] = *sge;
		else if (sge->length)
			data = mempcpy(data, (void *)sge->addr, sge->length);
	}
	STAILQ_INSERT_TAIL(&qp->waiting, waiting, entry);
	return 0;
}

uint16_t sv_send_opcodes(enum ibv_qp_type type)
{
	uint16_t opcodes = 1 << IBV_WR_SEND | 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_READ;

	if (type == IBV_QPT_UD)
		return 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_IMM;
	if (sv_has(SV_IMMEDIATE_DATA))
		opcodes |= 1 << IBV_WR_SEND_WITH_IMM | 1 << IBV_WR_RDMA_WRITE_WITH_IMM;
	if (sv_has(SV_ATOMICS))
		opcodes |= 1 << IBV_WR_ATOMIC_CMP_AND_SWP | 1 << IBV_WR_ATOMIC_FETCH_AND_ADD;
	if (sv_has(SV_WINDOWS_1))
		opcodes |= 1 << IBV_WR_BIND_MW;
	if (sv_has(SV_WINDOWS_2))
		opcodes |= 1 << IBV_WR_LOCAL_INV;
	return opcodes;
}

static bool is_supported(const struct sv_qp *qp, enum ibv_wr_opcode opcode)
{
	return (unsigned int)opcode < SV_COUNT(completion_opcodes) && qp->opcodes >> opcode & 1;
}

/* Returns the rule for which a driver would refuse the request, or NULL and its length. */
static const char *check_request(const struct sv_qp *qp, const struct ibv_send_wr *wr,
				 uint32_t *length)
{
	uint64_t total = 0;

	if (sv_acquire(&qp->state) < IBV_QPS_RTS)
		return "it has not reached RTS";
	if ((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge)
		return "the request has more SGEs than max_send_sge";
	for (int i = 0; i < wr->num_sge; i++)
		total += wr->sg_list[i].length;
	*length = sv_min(total, UINT32_MAX);
	if (wr->send_flags & IBV_SEND_INLINE && total > qp->attr.cap.max_inline_data)
		return "the inline data is longer than max_inline_data";
	if (qp->verbs.qp_type == IBV_QPT_UD &&
	    (!wr->wr.ud.ah || sv_pd(wr->wr.ud.ah->pd)->domain != sv_pd(qp->verbs.pd)->domain))
		return "a datagram needs an address handle of the same protection domain";
	if (changes_window(wr) && wr->num_sge)
		return "a bind or an invalidation takes no SGEs";
	if (wr->opcode == IBV_WR_BIND_MW &&
	    (!wr->bind_mw.mw || (wr->bind_mw.bind_info.length && !wr->bind_mw.bind_info.mr)))
		return "a bind needs a window, and a region unless its length is 0";
	if (!fetches(wr))
		return NULL;
	if (wr->send_flags & IBV_SEND_INLINE)
		return "a read or an atomic cannot be inline";
	if ((uint32_t)wr->num_sge > sv_settings.profile->max_read_sge)
		return "the read has more SGEs than max_sge_rd";
	return wr->opcode != IBV_WR_RDMA_READ && total != sizeof(uint64_t) ?
		       "an atomic's buffer must be 8 bytes long" :
		       NULL;
}

/* A NIC could have every read in flight that the application has not seen complete. */
static uint32_t count_read(struct sv_qp *qp, uint32_t index)
{
	if ((int32_t)(sv_acquire(&qp->sends_retired) - qp->last_read) >= 0)
		qp->reads = 0;
	qp->last_read = index;
	qp->reads = sv_min(qp->reads + 1, qp->attr.max_rd_atomic);
	return qp->reads;
}

static void draw_faults(struct sv_qp *qp, struct send *send)
{
	if (qp->verbs.qp_type == IBV_QPT_RC && !changes_window(send->wr))
		send->broken = sv_fault(SV_BREAK_CONNECTION, "ibv_post_send");
	if (qp->verbs.qp_type == IBV_QPT_UD)
		send->datagram = sv_datagram_draw_faults();
	if (send->wr->opcode == IBV_WR_RDMA_WRITE && send->length)
		send->late = sv_fault(SV_LATE_WRITES, NULL);
	if (*sv_settings.rates)
		send->due = sv_rail_carry(rail_of(qp), send->length);
	if (sv_fault(SV_FLAP_PORT, "ibv_post_send"))
		sv_async_flap_port(qp->verbs.context);
}

static bool has_bad_key(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	struct iovec parts[SV_MAX_SGE];
	int count = 0;

	/* Too many SGEs are refused later. */
	return wr->num_sge <= SV_MAX_SGE && gather(qp, wr, parts, &count) != IBV_WC_SUCCESS;
}

/* Does to a request what the profile's driver would, and returns the error if that refuses it. */
static int __attribute__((noinline)) pass_through_driver(struct sv_qp *qp, struct ibv_send_wr *wr)
{
	const struct sv_profile *profile = sv_settings.profile;
	const char *rule = profile->check_send ? profile->check_send(wr) : NULL;

	if (rule)
		return sv_refuse(EINVAL, "ibv_post_send: queue pair %#x: %s", qp->verbs.qp_num,
				 rule);
	if (sv_has_quirk(SV_IGNORES_INLINE))
		wr->send_flags &= ~IBV_SEND_INLINE;
	if (sv_has_quirk(SV_POST_CHECKS_KEYS) && has_bad_key(qp, wr))
		return EINVAL;
	return sv_qp_check_postable(qp, "ibv_post_send");
}

static int post_one(struct sv_qp *qp, const struct ibv_send_wr *wr)
{
	struct send send = { .wr = wr, .index = qp->sends_posted + 1 };
	struct ibv_send_wr copy;
	const char *rule;
	int status;

	if (!is_supported(qp, wr->opcode))
		return sv_refuse(EOPNOTSUPP,
				 "ibv_post_send: queue pair %#x does not support opcode %d",
				 qp->verbs.qp_num, wr->opcode);
	if (sv_follows_driver()) {
		copy = *wr;
		send.wr = wr = &copy;
		status = pass_through_driver(qp, &copy);
		if (status)
			return status;
	}
	rule = check_request(qp, wr, &send.length);
	if (rule)
		return sv_refuse(EINVAL, "ibv_post_send: queue pair %#x: %s", qp->verbs.qp_num,
				 rule);
	if (qp->sends_posted - sv_acquire(&qp->sends_retired) >= qp->attr.cap.max_send_wr)
		return sv_refuse(
			ENOMEM,
			"ibv_post_send: queue pair %#x: all %u slots are in use until a signaled completion is polled",
			qp->verbs.qp_num, qp->attr.cap.max_send_wr);
	if (sv_fault(SV_FAIL_POST, "ibv_post_send"))
		return ENOMEM;
	draw_faults(qp, &send);
	if (fetches(wr))
		send.reads = count_read(qp, send.index);
	if (wr->opcode == IBV_WR_BIND_MW) {
		const struct ibv_mw_bind_info *info = &wr->bind_mw.bind_info;

		send.bind_keys.window = wr->bind_mw.mw->rkey;
		send.bind_keys.region = info->length ? info->mr->lkey : 0;
	}

	status = STAILQ_EMPTY(&qp->waiting) ? attempt(qp, &send) : LATER;
	if (status != LATER)
		finish(qp, &send, status);
	else if (store(qp, &send))
		return ENOMEM;
	qp->sends_posted++;
	return 0;
}

int sv_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct sv_qp *qp = sv_qp(verbs);
	int error = 0;

	if (sv_settings.doorbell_ns)
		sv_spin_until(sv_now() + sv_settings.doorbell_ns);
	if (qp->epoch == sv_epoch) {
		sv_lock(&qp->send_lock);
		while (wr && !(error = post_one(qp, wr)))
			wr = wr->next;
		sv_unlock(&qp->send_lock);
	} else {
		error = sv_inherited("ibv_post_send");
	}
	if (error)
		*bad_wr = wr;
	return error;
}
