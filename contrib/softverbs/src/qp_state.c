/* SPDX-License-Identifier: BSD-2-Clause */
/* A queue pair's state machine. A refused change changes nothing. */
#include "cq.h"
#include "fault.h"
#include "memory.h"
#include "node.h"
#include "qp.h"
#include "report.h"
#include "ring.h"

#define LATE_WRITE_DELAY (2 * SV_MILLISECOND)
#define LOW_24_BITS 0xffffff

enum {
	PLACE = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
	PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
	RETRIES = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
		  IBV_QP_MAX_QP_RD_ATOMIC,
	TUNING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
	UNSUPPORTED = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | IBV_QP_CAP | IBV_QP_RATE_LIMIT,
};

struct transition {
	enum ibv_qp_type type;
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	int required;
	int optional;
};

static const struct transition transitions[] = {
	{ IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_ACCESS_FLAGS, 0 },
	{ IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE | IBV_QP_ACCESS_FLAGS },
	{ IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, PATH, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX },
	{ IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RETRIES, TUNING },
	{ IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, TUNING },
	{ IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, PLACE | IBV_QP_QKEY, 0 },
	{ IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, PLACE | IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ IBV_QPT_UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
};

struct attribute {
	int bit;
	const char *name;
	size_t offset;
	size_t size;
	/* The range of a field of one or two bytes, or of an enumeration. */
	uint32_t least;
	uint32_t most;
};

#define ATTRIBUTE(bit, field, least, most) \
	{ \
		IBV_QP_##bit, #field, offsetof(struct ibv_qp_attr, field), \
			sizeof(((struct ibv_qp_attr *)NULL)->field), least, most \
	}

static const struct attribute attributes[] = {
	ATTRIBUTE(ACCESS_FLAGS, qp_access_flags, 0, UINT32_MAX),
	ATTRIBUTE(PKEY_INDEX, pkey_index, 0, 0),
	ATTRIBUTE(PORT, port_num, SV_PORT, SV_PORT),
	ATTRIBUTE(QKEY, qkey, 0, UINT32_MAX),
	ATTRIBUTE(AV, ah_attr.port_num, SV_PORT, SV_PORT),
	ATTRIBUTE(PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
	ATTRIBUTE(TIMEOUT, timeout, 0, 31),
	ATTRIBUTE(RETRY_CNT, retry_cnt, 0, 7),
	ATTRIBUTE(RNR_RETRY, rnr_retry, 0, 7),
	ATTRIBUTE(RQ_PSN, rq_psn, 0, UINT32_MAX),
	ATTRIBUTE(MAX_QP_RD_ATOMIC, max_rd_atomic, 0, SV_MAX_READS),
	ATTRIBUTE(MIN_RNR_TIMER, min_rnr_timer, 0, 31),
	ATTRIBUTE(SQ_PSN, sq_psn, 0, UINT32_MAX),
	ATTRIBUTE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, SV_MAX_READS),
	ATTRIBUTE(DEST_QPN, dest_qp_num, 0, LOW_24_BITS),
};

static const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (unsigned int)state < SV_COUNT(names) ? names[state] : "an unknown state";
}

void sv_qp_raise(struct sv_qp *qp, enum ibv_event_type type)
{
	struct ibv_async_event event = { .element.qp = &qp->verbs, .event_type = type };

	sv_async_raise(qp->verbs.context, &qp->events, event);
}

void sv_qp_fail(struct sv_qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp->state = IBV_QPS_ERR;
	sv_send_abandon(qp, true);
	sv_receive_stop(qp, IBV_QPS_ERR);
	if (qp->verbs.srq) {
		sv_cq_reveal(sv_cq(qp->verbs.recv_cq));
		sv_qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
	}
	/* There the connection goes with the queue pair, which takes the device lock to say. */
	if (sv_settings.profile->iwarp)
		sv_timer_set(&qp->attention_timer, 0);
}

void sv_qp_reset(struct sv_qp *qp)
{
	qp->state = IBV_QPS_RESET;
	sv_send_abandon(qp, false);
	sv_receive_stop(qp, IBV_QPS_RESET);
	qp->responder->events = 0;
	sv_cq_disown(sv_cq(qp->verbs.send_cq), qp->verbs.qp_num);
	if (qp->verbs.recv_cq != qp->verbs.send_cq)
		sv_cq_disown(sv_cq(qp->verbs.recv_cq), qp->verbs.qp_num);
	qp->sends_retired = qp->sends_posted;
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	sv_peer_put(qp->peer);
	qp->peer = NULL;
}

void sv_qp_catch_up(struct sv_qp *qp)
{
	uint32_t events = atomic_exchange(&qp->responder->events, 0);

	for (int type = 0; type <= IBV_EVENT_COMM_EST; type++) {
		if (events & 1 << type)
			sv_qp_raise(qp, type);
	}
	if (events & SV_RESPONDER_LATE)
		sv_timer_set(&qp->late_timer, LATE_WRITE_DELAY);
	if (events & SV_RESPONDER_FAILED)
		sv_qp_fail(qp);
}

int sv_qp_check_postable(struct sv_qp *qp, const char *call)
{
	if (!sv_has_quirk(SV_NO_POSTS_IN_ERROR) || sv_acquire(&qp->state) != IBV_QPS_ERR)
		return 0;
	/* Negative, against the manual, as the driver has it. */
	return sv_refuse(-EIO,
			 "%s: queue pair %#x is in the error state, where %s takes no request",
			 call, qp->verbs.qp_num, sv_settings.profile->name);
}

static uint32_t value_of(const struct ibv_qp_attr *attr, const struct attribute *attribute)
{
	const void *field = (const char *)attr + attribute->offset;

	if (attribute->size == sizeof(uint8_t))
		return *(const uint8_t *)field;
	return attribute->size == sizeof(uint16_t) ? *(const uint16_t *)field :
						     *(const uint32_t *)field;
}

static const struct transition *find_transition(const struct sv_qp *qp, enum ibv_qp_state to)
{
	static const struct transition bare;

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->state != IBV_QPS_RESET))
		return &bare;
	for (size_t i = 0; i < SV_COUNT(transitions); i++) {
		if (transitions[i].type == qp->verbs.qp_type && transitions[i].from == qp->state &&
		    transitions[i].to == to)
			return &transitions[i];
	}
	return NULL;
}

static int check_change(const struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask,
			enum ibv_qp_state to)
{
	const struct transition *transition = find_transition(qp, to);
	const char *from = state_name(qp->state);
	int extra;

	if (to == IBV_QPS_SQD || mask & UNSUPPORTED)
		return EOPNOTSUPP;
	if (!transition)
		return sv_refuse(EINVAL, "ibv_modify_qp: queue pair %#x cannot go from %s to %s",
				 qp->verbs.qp_num, from, state_name(to));
	for (size_t i = 0; i < SV_COUNT(attributes); i++) {
		const struct attribute *attribute = &attributes[i];

		if (transition->required & ~mask & attribute->bit)
			return sv_refuse(EINVAL, "ibv_modify_qp: going from %s to %s needs %s",
					 from, state_name(to), attribute->name);
		if (mask & attribute->bit && (value_of(attr, attribute) < attribute->least ||
					      value_of(attr, attribute) > attribute->most))
			return sv_refuse(EINVAL,
					 "ibv_modify_qp: %s is %u, and must be from %u to %u",
					 attribute->name, value_of(attr, attribute),
					 attribute->least, attribute->most);
	}
	extra = mask & ~(IBV_QP_STATE | transition->required | transition->optional);
	if (extra)
		return sv_refuse(EINVAL,
				 "ibv_modify_qp: going from %s to %s does not take mask bits %#x",
				 from, state_name(to), extra);
	if (mask & IBV_QP_AV && attr->ah_attr.is_global && attr->ah_attr.grh.sgid_index)
		return sv_refuse(EINVAL, "ibv_modify_qp: the port has only GID 0");
	return 0;
}

/* A peer that does not exist is no error: requests to it go unanswered. */
static int find_peer(struct sv_qp *qp, const struct ibv_qp_attr *attr)
{
	if (!sv_address_is_ours(&attr->ah_attr))
		return 0;
	qp->peer = sv_peer_get(attr->dest_qp_num >> SV_QP_SLOT_BITS);
	return qp->peer || errno == ESRCH || errno == ECONNREFUSED ? 0 : errno;
}

static void apply(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask, enum ibv_qp_state to)
{
	struct sv_responder *responder = qp->responder;

	for (size_t i = 0; i < SV_COUNT(attributes); i++) {
		if (mask & attributes[i].bit)
			memcpy((char *)&qp->attr + attributes[i].offset,
			       (const char *)attr + attributes[i].offset, attributes[i].size);
	}
	if (mask & IBV_QP_AV)
		qp->attr.ah_attr = attr->ah_attr;
	qp->attr.rq_psn &= LOW_24_BITS;
	qp->attr.sq_psn &= LOW_24_BITS;
	qp->state = to;

	sv_responder_lock(&sv_self, responder, SV_WAIT);
	responder->access = qp->attr.qp_access_flags;
	responder->peer_number = qp->attr.dest_qp_num;
	responder->psn = qp->attr.rq_psn;
	responder->qkey = qp->attr.qkey;
	responder->min_rnr_timer = qp->attr.min_rnr_timer;
	responder->max_reads = qp->attr.max_dest_rd_atomic;
	responder->heard_from = false;
	/* A requester may have failed it meanwhile. */
	if (responder->state != IBV_QPS_ERR)
		responder->state = to;
	sv_unlock(&responder->lock);
}

int sv_qp_modify(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	enum ibv_qp_state to;
	int error;

	sv_lock(&qp->send_lock);
	sv_qp_catch_up(qp);
	to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
	error = check_change(qp, attr, mask, to);
	if (!error && mask & IBV_QP_DEST_QPN)
		error = find_peer(qp, attr);
	if (!error) {
		if (to == IBV_QPS_RESET)
			sv_qp_reset(qp);
		else if (to == IBV_QPS_ERR)
			sv_qp_fail(qp);
		else
			apply(qp, attr, mask, to);
		qp->verbs.state = to;
	}
	sv_unlock(&qp->send_lock);
	return error;
}

/* Only rdma_cm can connect an iWARP queue pair, and InfiniBand's attributes mean nothing to it. */
static int modify_iwarp(struct sv_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr plain = { .qp_state = attr->qp_state, .port_num = SV_PORT };

	if (!(mask & IBV_QP_STATE))
		return 0;
	if (plain.qp_state == IBV_QPS_INIT && qp->state == IBV_QPS_RESET)
		return sv_qp_modify(qp, &plain, IBV_QP_STATE | PLACE | IBV_QP_ACCESS_FLAGS);
	if (plain.qp_state >= IBV_QPS_INIT && plain.qp_state <= IBV_QPS_RTS)
		return 0;
	return sv_qp_modify(qp, &plain, IBV_QP_STATE);
}

int ibv_modify_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask)
{
	struct sv_qp *qp = sv_qp(verbs);

	if (qp->epoch != sv_epoch)
		return sv_errno(sv_inherited(__func__));
	if (sv_fault(SV_FAIL_CALL, __func__))
		return sv_errno(EIO);
	return sv_errno(sv_settings.profile->iwarp ? modify_iwarp(qp, attr, mask) :
						     sv_qp_modify(qp, attr, mask));
}

int ibv_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attr, int mask,
		 struct ibv_qp_init_attr *init)
{
	struct sv_qp *qp = sv_qp(verbs);

	if (qp->epoch != sv_epoch)
		return sv_errno(sv_inherited(__func__));
	if (sv_fault(SV_FAIL_CALL, __func__))
		return sv_errno(EIO);
	sv_lock(&qp->send_lock);
	sv_qp_catch_up(qp);
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp->state;
	if (mask & IBV_QP_STATE)
		verbs->state = attr->qp_state;
	sv_unlock(&qp->send_lock);
	*init = (struct ibv_qp_init_attr){
		.qp_context = verbs->qp_context,
		.send_cq = verbs->send_cq,
		.recv_cq = verbs->recv_cq,
		.srq = verbs->srq,
		.cap = attr->cap,
		.qp_type = verbs->qp_type,
		.sq_sig_all = qp->signal_all,
	};
	return 0;
}
