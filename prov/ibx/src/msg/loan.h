// SPDX-License-Identifier: BSD-2-Clause
/*
 * A *loan*: what an operation borrows because its descriptors will not do. That is a registration
 * for the buffers of a stale region (cache/region.h) or of a read on iWARP, or on rxe a place for
 * an atomic's result (verbs/replay.h). The loan stands in for the operation in its queue.
 */
#pragma once

#include "cache/pin.h"
#include "hash.h"
#include "verbs/rma_map.h"

/* In the flags of work whose context is a loan. Such work lacks FI_COMPLETION. */
#define IBX_WORK_LOAN (1U << 0)

struct ibx_loan {
	/* Among its owner's. */
	struct ibx_list list;
	/* The operation's own. */
	void *context;
	uint32_t flags;
	/* NULL, or where the result belongs that has gone to the endpoint's landing place. */
	void *result;
	uint32_t pin_count;
	struct ibx_pin *pins[IBX_SGE_LIMIT];
};

/*
 * Gives each segment a key with that access. Returns 0, -FI_EAGAIN if the end of another loan may
 * free enough locked memory, or -FI_ENOMEM.
 */
int ibx_loan_open(struct ibx_loan **loan, struct ibx_list *loans, struct ibx_registrar *registrar,
		  struct ibx_segments *segments, unsigned int access);

/* Takes NULL. */
void ibx_loan_close(struct ibx_loan *loan);
void ibx_loans_close(struct ibx_list *loans);

/* If there is a loan, has it stand in for the operation with this context and these flags. */
void ibx_loan_stand_in(struct ibx_loan *loan, void **context, uint32_t *flags, uint32_t kept_flags);

/* Undoes that, and closes the loan. */
void ibx_loan_end(void **context, uint32_t *flags);
