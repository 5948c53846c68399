// SPDX-License-Identifier: BSD-2-Clause
/*
 * The polling half of ibv_cq_ex, made from batches of ibv_poll_cq(), for drivers that lack it or
 * get it wrong. It has the readers for IBX_POLLER_FIELDS and the standard ones, and no other.
 */
#pragma once

#include <infiniband/verbs.h>

/* Release the result with free(). */
struct ibv_cq_ex *ibx_poll_adapter_create(struct ibv_cq *cq);

/* For whatever stands in for a driver's ibv_cq_ex: the fields that are read, and all its calls. */
#define IBX_COMPLETION_FIELDS(each) \
	each(enum ibv_wc_opcode, opcode) each(uint32_t, byte_len) each(__be32, imm_data) \
		each(uint32_t, qp_num) each(unsigned int, wc_flags)

#define IBX_POLL_INTERFACE \
	{ \
		.start_poll = start_poll, .next_poll = next_poll, .end_poll = end_poll, \
		.read_opcode = read_opcode, .read_byte_len = read_byte_len, \
		.read_imm_data = read_imm_data, .read_qp_num = read_qp_num, \
		.read_wc_flags = read_wc_flags, \
	}
