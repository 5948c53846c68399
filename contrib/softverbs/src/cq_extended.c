/* SPDX-License-Identifier: BSD-2-Clause */
/* The ibv_cq_ex calls. Misuse that would hang or corrupt a real driver is reported instead. */
#include "cq.h"
#include "report.h"
#include "settings.h"

#define JUNK UINT64_C(0xa5a5a5a5a5a5a5a5)

static struct sv_cq *cq_of(struct ibv_cq_ex *cq)
{
	return (struct sv_cq *)cq;
}

static bool in_session(struct sv_cq *cq)
{
	return pthread_equal(sv_acquire(&cq->session_thread), pthread_self());
}

static int advance(struct sv_cq *cq)
{
	int error = sv_cq_advance(cq);

	if (!error) {
		cq->extended.wr_id = cq->current.wr_id;
		cq->extended.status = cq->current.status;
	}
	return error;
}

static void leave(struct sv_cq *cq)
{
	sv_release(&cq->session_thread, 0);
	if (!cq->single_threaded)
		sv_unlock(&cq->session_lock);
}

static int start_poll(struct ibv_cq_ex *extended, struct ibv_poll_cq_attr *attr)
{
	struct sv_cq *cq = cq_of(extended);
	pthread_t other = sv_acquire(&cq->session_thread);
	int error;

	if (other && (cq->single_threaded || in_session(cq)))
		return sv_refuse(EDEADLK,
				 "ibv_start_poll: the last poll has not met its ibv_end_poll");
	if (attr && attr->comp_mask)
		return EINVAL;
	if (sv_cq_is_idle(cq))
		return ENOENT;
	if (!cq->single_threaded)
		sv_lock(&cq->session_lock);
	sv_release(&cq->session_thread, pthread_self());
	error = advance(cq);
	if (error)
		leave(cq);
	return error;
}

static int next_poll(struct ibv_cq_ex *extended)
{
	struct sv_cq *cq = cq_of(extended);

	if (!in_session(cq))
		return sv_refuse(EINVAL, "ibv_next_poll needs an ibv_start_poll that succeeded");
	return sv_cq_is_idle(cq) ? ENOENT : advance(cq);
}

static void end_poll(struct ibv_cq_ex *extended)
{
	if (in_session(cq_of(extended)))
		leave(cq_of(extended));
	else
		sv_report("ibv_end_poll needs an ibv_start_poll that succeeded");
}

static uint64_t if_requested(struct ibv_cq_ex *cq, uint64_t field, const char *name, uint64_t value)
{
	if (cq_of(cq)->fields & field)
		return value;
	return sv_refuse(
		JUNK, "a completion's field was read, but its queue was created without %s", name);
}

#define FIELD(cq, flag, value) \
	if_requested(cq, IBV_WC_EX_WITH_##flag, "IBV_WC_EX_WITH_" #flag, value)

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq)
{
	return cq_of(cq)->current.opcode;
}

static enum ibv_wc_opcode misread_opcode(struct ibv_cq_ex *cq)
{
	enum ibv_wc_opcode opcode = read_opcode(cq);

	return opcode & IBV_WC_RECV ?
		       sv_settings.profile->receive_opcode(cq_of(cq)->current.flags) :
		       opcode;
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cq)
{
	return 0;
}

static unsigned int read_wc_flags(struct ibv_cq_ex *cq)
{
	return cq_of(cq)->current.flags;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
	return FIELD(cq, BYTE_LEN, cq_of(cq)->current.length);
}

static __be32 read_imm_data(struct ibv_cq_ex *cq)
{
	return FIELD(cq, IMM, cq_of(cq)->current.immediate);
}

static uint32_t read_qp_num(struct ibv_cq_ex *cq)
{
	return FIELD(cq, QP_NUM, cq_of(cq)->current.qp_number);
}

static uint32_t read_src_qp(struct ibv_cq_ex *cq)
{
	return FIELD(cq, SRC_QP, cq_of(cq)->current.source_qp);
}

static uint32_t read_slid(struct ibv_cq_ex *cq)
{
	return FIELD(cq, SLID, sv_completion_slid(&cq_of(cq)->current));
}

static uint8_t read_sl(struct ibv_cq_ex *cq)
{
	return FIELD(cq, SL, 0);
}

static uint8_t read_dlid_path_bits(struct ibv_cq_ex *cq)
{
	return FIELD(cq, DLID_PATH_BITS, 0);
}

static uint64_t read_completion_ts(struct ibv_cq_ex *cq)
{
	return FIELD(cq, COMPLETION_TIMESTAMP, cq_of(cq)->current.timestamp);
}

static uint64_t read_completion_wallclock_ns(struct ibv_cq_ex *cq)
{
	uint64_t age = sv_now() - cq_of(cq)->current.timestamp;

	return FIELD(cq, COMPLETION_TIMESTAMP_WALLCLOCK, sv_clock(CLOCK_REALTIME) - age);
}

/* No queue can be created with the fields that remain. */
static uint16_t read_cvlan(struct ibv_cq_ex *cq)
{
	return FIELD(cq, CVLAN, 0);
}

static uint32_t read_flow_tag(struct ibv_cq_ex *cq)
{
	return FIELD(cq, FLOW_TAG, 0);
}

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *info)
{
	*info = (struct ibv_wc_tm_info){ .tag = FIELD(cq, TM_INFO, 0) };
}

void sv_cq_set_readers(struct ibv_cq_ex *cq)
{
	cq->start_poll = start_poll;
	cq->next_poll = next_poll;
	cq->end_poll = end_poll;
	cq->read_opcode = sv_settings.profile->receive_opcode ? misread_opcode : read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_wc_flags = read_wc_flags;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
	cq->read_completion_ts = read_completion_ts;
	cq->read_completion_wallclock_ns = read_completion_wallclock_ns;
	cq->read_cvlan = read_cvlan;
	cq->read_flow_tag = read_flow_tag;
	cq->read_tm_info = read_tm_info;
}
