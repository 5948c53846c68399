// SPDX-License-Identifier: BSD-2-Clause
#include "msg/loan.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "log.h"

int ibx_loan_open(struct ibx_loan **opened, struct ibx_list *loans, struct ibx_registrar *registrar,
		  struct ibx_segments *segments, unsigned int access)
{
	struct ibx_loan *loan = calloc(1, sizeof(*loan));

	if (!loan)
		return -FI_ENOMEM;
	ibx_list_append(loans, &loan->list);
	for (; loan->pin_count < segments->count; loan->pin_count++) {
		struct ibx_segment *segment = &segments->at[loan->pin_count];
		struct ibx_pin *pin =
			ibx_pin_somehow(registrar, ibx_segment_bytes(segment), access);

		if (!pin) {
			ibx_loan_close(loan);
			return ibx_list_is_empty(loans) ?
				       ibx_fail(FI_ENOMEM, EP_DATA,
						"cannot register a buffer for this transfer") :
				       -FI_EAGAIN;
		}
		loan->pins[loan->pin_count] = pin;
		segment->key = pin->mr->lkey;
	}
	*opened = loan;
	return 0;
}

void ibx_loan_close(struct ibx_loan *loan)
{
	if (!loan)
		return;
	while (loan->pin_count)
		ibx_pin_release(loan->pins[--loan->pin_count]);
	ibx_list_remove(&loan->list);
	free(loan);
}

void ibx_loans_close(struct ibx_list *loans)
{
	IBX_LIST_FOREACH(at, loans)
		ibx_loan_close(ibx_container(at, struct ibx_loan, list));
}

void ibx_loan_stand_in(struct ibx_loan *loan, void **context, uint32_t *flags, uint32_t kept_flags)
{
	if (!loan)
		return;
	loan->context = *context;
	loan->flags = *flags;
	*context = loan;
	*flags = IBX_WORK_LOAN | (*flags & kept_flags);
}

void ibx_loan_end(void **context, uint32_t *flags)
{
	struct ibx_loan *loan = *context;

	if (!(*flags & IBX_WORK_LOAN))
		return;
	*context = loan->context;
	*flags = loan->flags;
	ibx_loan_close(loan);
}
