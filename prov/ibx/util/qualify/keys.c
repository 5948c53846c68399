// SPDX-License-Identifier: BSD-2-Clause
#include "keys.h"

#include "outcome.h"
#include "verbs_link.h"

enum { READ_WRITE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE };

static uint8_t *const lent = &arena.bytes[LENT_OFFSET];

static bool lend_region(uint64_t iova, unsigned int access, struct target *target)
{
	if (plain.lent_region)
		return fail("a region is lent already");
	if (!MAKE(plain.lent_region, ibv_reg_mr_iova2, plain.pd, lent, LENT_SIZE, iova,
		  IBV_ACCESS_LOCAL_WRITE | access))
		return false;
	*target = (struct target){ iova - LENT_OFFSET, plain.lent_region->rkey };
	return true;
}

static bool post_and_wait(struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;

	request.send_flags = IBV_SEND_SIGNALED;
	tested.pending++;
	return TRY(ibv_post_send, plain.id->qp, &request, &refused) && link_wait(0);
}

/* As in ibx, a window of type 1 keeps its key, which ibv_bind_mw() would change. */
static bool bind_window(size_t offset, struct target *target)
{
	struct ibv_mw_bind_info to = { plain.lent_region, (uintptr_t)lent + offset, LENT_SIZE / 2,
				       READ_WRITE };
	struct ibv_mw *window = plain.window;
	uint32_t key = window->type == IBV_MW_TYPE_1 ? window->rkey : ibv_inc_rkey(window->rkey);

	if (!post_and_wait((struct ibv_send_wr){ .opcode = IBV_WR_BIND_MW,
						 .bind_mw = { window, key, to } }))
		return false;
	window->rkey = key;
	*target = (struct target){ (uintptr_t)&arena, key };
	return true;
}

static bool lend_window(enum ibv_mw_type type, unsigned int capability, struct target *target)
{
	if (plain.window)
		return fail("a window is lent already");
	if (plain.device.device_cap_flags & capability)
		plain.window = ibv_alloc_mw(plain.pd, type);
	if (!plain.window)
		return not_offered("no such memory windows");
	return lend_region((uintptr_t)lent, IBV_ACCESS_MW_BIND, target) && bind_window(0, target);
}

static bool end_loan(void)
{
	struct ibv_mr *region = plain.lent_region;

	if (plain.window)
		return post_and_wait((struct ibv_send_wr){ .opcode = IBV_WR_LOCAL_INV,
							   .invalidate_rkey = plain.window->rkey });
	plain.lent_region = NULL;
	return !region || TRY(ibv_dereg_mr, region);
}

bool keys_lend(enum loan loan, struct target *target)
{
	switch (loan) {
	case LOAN_REGION:
		return lend_region((uintptr_t)lent, READ_WRITE, target);
	case LOAN_READ_ONLY_REGION:
		return lend_region((uintptr_t)lent, IBV_ACCESS_REMOTE_READ, target);
	case LOAN_REGION_AT_ZERO:
		/* A device that gets this wrong may reach other memory, so nothing is written. */
		return lend_region(0, IBV_ACCESS_REMOTE_READ, target);
	case LOAN_WINDOW_1:
		return lend_window(IBV_MW_TYPE_1, IBV_DEVICE_MEM_WINDOW, target);
	case LOAN_WINDOW_2:
		return lend_window(IBV_MW_TYPE_2, IBV_DEVICE_MEM_WINDOW_TYPE_2B, target);
	case LOAN_MOVE_WINDOW:
		return plain.window ? bind_window(LENT_SIZE / 2, target) :
				      fail("no window is lent");
	default:
		return end_loan();
	}
}
