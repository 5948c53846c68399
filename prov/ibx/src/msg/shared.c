// SPDX-License-Identifier: BSD-2-Clause
#include "msg/shared.h"

#include "log.h"
#include "msg/msg.h"
#include "unsupported.h"

static ssize_t receive(struct ibx_msg_shared *srx, const struct fi_msg *msg, uint64_t flags)
{
	struct ibx_shared_slot *slot = srx->unused;
	struct ibv_sge sge[IBX_SGE_LIMIT];
	struct ibx_loan *loan;
	struct ibv_recv_wr *refused, request = { (uintptr_t)slot | IBX_SHARED_MARKS, NULL, sge,
						 ibx_msg_gather_receive(&srx->base, msg, flags, sge,
									&srx->loans, &loan) };
	int ret;

	if (request.num_sge < 0)
		return request.num_sge;
	ret = slot ? ibx_result("ibv_post_srq_recv",
				ibv_post_srq_recv(srx->srq, &request, &refused)) :
		     -FI_EAGAIN;
	if (ret) {
		ibx_loan_close(loan);
		return ret;
	}
	slot->receive = (struct ibx_recv_slot){ msg->context, flags };
	ibx_loan_stand_in(loan, &slot->receive.context, &slot->receive.flags, 0);
	srx->unused = slot->next_unused;
	srx->posted++;
	return 0;
}

static ssize_t shared_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	IBX_HOLD(ibx_lock_of(fid));
	return receive((struct ibx_msg_shared *)fid, msg, flags);
}

static int shared_close(struct fid *fid)
{
	struct ibx_msg_shared *srx = (struct ibx_msg_shared *)fid;
	int ret = ibx_srx_check_unused(&srx->base);

	if (ret)
		return ret;
	if (srx->srq)
		ibx_destroy(IBX_OBJECT_SRQ, srx->srq);
	ibx_loans_close(&srx->loans);
	ibx_hash_close(&srx->by_qp);
	ibx_endpoint_release(&srx->base);
	free(srx->slots);
	free(srx);
	return 0;
}

static struct fi_ops fid_ops = IBX_FID_OPS(shared_close, IBX_ENOSYS, ibx_srx_control);

static int open_queue(struct ibx_msg_shared *srx)
{
	const struct ibx_domain *domain = srx->base.domain;
	struct ibx_direction *rx = &srx->base.rx;
	struct ibv_srq_init_attr attr;

	/* Some devices take fewer pieces here than in a queue pair. */
	rx->iov_limit = ibx_min(rx->iov_limit, domain->device->attr.max_srq_sge);
	attr = (struct ibv_srq_init_attr){ .attr = { .max_wr = rx->size,
						     .max_sge = rx->iov_limit } };
	srx->slots = calloc(rx->size, sizeof(*srx->slots));
	if (!srx->slots)
		return -FI_ENOMEM;
	for (size_t i = 0; i < rx->size; i++) {
		srx->slots[i].owner = srx;
		ibx_shared_slot_free(&srx->slots[i]);
	}
	srx->srq = ibv_create_srq(domain->pd, &attr);
	return srx->srq ? ibx_hash_open(&srx->by_qp, IBX_HASH_SMALL) : ibx_errno("ibv_create_srq");
}

int ibx_msg_open_shared(struct ibx_domain *domain, struct fi_rx_attr *attr, struct fid_ep **opened,
			void *context)
{
	struct ibx_msg_shared *srx = calloc(1, sizeof(*srx));
	int ret = srx ? ibx_srx_init(&srx->base, domain, attr, &fid_ops, context) : -FI_ENOMEM;

	if (ret) {
		free(srx);
		return ret;
	}
	ibx_list_init(&srx->loans);
	srx->base.msg_ops.recvmsg = shared_recvmsg;
	ret = open_queue(srx);
	if (ret)
		shared_close(&srx->base.fid.fid);
	else
		*opened = &srx->base.fid;
	return ret;
}
